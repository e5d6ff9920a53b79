"""The faults that `adapt` found in the data, as the report lists them."""

from dataclasses import dataclass

import numpy as np

from grada_mm.artifacts.assessment import Assessment
from grada_mm.visualization.galleries import thumbnail
from grada_mm.visualization.record import Record

_LISTED, _PICTURED = 1000, 100


@dataclass(frozen=True)
class Finding:
    pictures: list[bytes]
    cells: list[str]


@dataclass(frozen=True)
class Findings:
    name: str
    title: str
    caption: str
    columns: tuple[str, ...]
    total: int
    rows: list[Finding]


def findings(record: Record) -> list[Findings]:
    if not record.folder.assessment.is_file():
        return []
    found = Assessment.read(record.folder.assessment)

    def listed(table: np.ndarray, images: int) -> list[Finding]:
        """The first cells of a row are its images' paths."""
        rows = []
        for number, cells in enumerate(table[:_LISTED].tolist()):
            pictures = [thumbnail(path, record) for path in cells[:images]] if number < _PICTURED else []
            rows.append(Finding([jpeg for jpeg in pictures if jpeg], cells))
        return rows

    return [
        Findings(
            'suspects',
            "Likely mistakes in the source's labels",
            'A model of all the other source images puts these in another class. The clearest come first.',
            ('Image', 'Its label', 'Looks like'),
            len(found.suspects),
            listed(found.suspects, images=1),
        ),
        Findings(
            'duplicates',
            'Duplicates between source and target',
            'The same picture, perhaps resized or saved again. It flatters any score on the target.',
            ('In the source', 'In the target'),
            len(found.duplicates),
            listed(found.duplicates, images=2),
        ),
    ]

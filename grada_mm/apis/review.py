"""Choosing the images that are most worth labelling, and writing a table and a page to label them in."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from grada_mm.artifacts.assessment import Assessment
from grada_mm.artifacts.files import PathLike, atomic_write, write_csv
from grada_mm.artifacts.outputs import REVIEW_FILES
from grada_mm.artifacts.runs import RunFolder
from grada_mm.errors import GradaError, require_whole
from grada_mm.evaluation.selection import to_label
from grada_mm.visualization.review_page import COLUMNS, ReviewItem, render_review, review_rows

LABELS_PER_CLASS = 5


@dataclass(frozen=True)
class Review:
    page: Path
    table: Path
    images: int

    def __str__(self) -> str:
        return (
            f'Label these {self.images:,} images in {self.page}, or fill in {self.table}. Then run\n'
            f'  grada-mm adapt --from {shlex.quote(str(self.page.parent))} --labelled to_label.csv --out NEW'
        )


def review(run: PathLike, count: int | None = None) -> Review:
    """Half of the images are the most useful. The rest are random, which keeps the estimate of accuracy honest."""
    folder = RunFolder(run)
    result = folder.result()
    if not folder.assessment.is_file():
        raise GradaError(
            f'{folder.path} has no {folder.assessment.name}, which `adapt` writes. '
            'Run `grada-mm adapt --from RUN --out NEW` on it, and review NEW.'
        )
    found = Assessment.read(folder.assessment)
    count = LABELS_PER_CLASS * len(found.classes) if count is None else count
    require_whole('--count', count, 1)
    useful, random = to_label(found.useful, found.is_settled, count, result.seed, int(found.is_settled.sum()))
    items = [_item(found, row, 'unfamiliar' if found.is_unfamiliar[row] else 'unsure') for row in useful]
    items += [_item(found, row, 'random') for row in random]
    if not items:
        raise GradaError(f'Every target image of {folder.path} has a label already.')
    folder.check(REVIEW_FILES)
    examples: dict[str, list[str]] = {name: [] for name in found.classes.tolist()}
    for name, path in found.examples.tolist():
        examples[name].append(path)
    content = render_review(items, examples, result.pixel_range)
    page, table = (folder.path / name for name in REVIEW_FILES)
    with folder.writing(page, table):
        write_csv(table, COLUMNS, review_rows(items))
        with atomic_write(page) as file:
            file.write(content)
    return Review(page, table, len(items))


def _item(found: Assessment, row: int, reason: str) -> ReviewItem:
    suggestion, *alternatives = found.classes[found.likeliest[row]].tolist()
    return ReviewItem(str(found.paths[row]), suggestion, reason, tuple(alternatives))

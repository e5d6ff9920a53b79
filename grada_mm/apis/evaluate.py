"""Scoring any stored model on any labelled images."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from grada_mm.artifacts.files import PathLike, stamp, write_json
from grada_mm.artifacts.outputs import check_file
from grada_mm.artifacts.runs import RunFolder
from grada_mm.datasets.classes import match
from grada_mm.datasets.listing import Listing
from grada_mm.datasets.readers.text import read_table
from grada_mm.evaluation.scorecard import Scorecard, score
from grada_mm.evaluation.scorecard_text import describe
from grada_mm.inference.inferencer import Inferencer, Input
from grada_mm.inference.labelled import read_labelled
from grada_mm.utils.console import track


@dataclass(frozen=True)
class Evaluation(Scorecard):
    """A scorecard, and what was scored. `result['accuracy']` reads it as the JSON file has it."""

    model: str
    unlabelled_images: int
    trained_on_images: int  # those that the run beside the model lists as its labelled target images
    flagged_known: float  # the percentage of the known classes' images that are flagged as unfamiliar
    flagged_unknown: float | None
    notes: list[str]  # how the input was understood

    def to_dict(self) -> dict[str, Any]:
        return stamp('scorecard') | asdict(self)

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def __str__(self) -> str:
        sections, notes = [describe(self)], list(self.notes)
        if self.trained_on_images:
            sections.insert(
                0, f'The model trained on {self.trained_on_images:,} of these labels, so it scores too high.'
            )
        if self.flagged_known or self.flagged_unknown:
            others = '' if self.flagged_unknown is None else f', and {self.flagged_unknown:.1f}% of the unknown ones'
            notes.append(f"Flagged as unfamiliar: {self.flagged_known:.1f}% of the known classes' images{others}.")
        if self.unlabelled_images:
            notes.append(f'Images left out for want of a label: {self.unlabelled_images:,}.')
        return '\n\n'.join([*sections, '\n'.join(notes)]).rstrip()


def evaluate(
    model: PathLike,
    images: Input,
    out: PathLike | None = None,
    pixel_range: Sequence[float] | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
) -> Evaluation:
    """Score the images that have a label. Labels that the model does not know are scored as unknown classes."""
    if out:
        check_file(out, [model])
    inferencer = Inferencer(model, pixel_range=pixel_range)
    listing = read_labelled(images, inferencer.classes, path_column, label_column)
    if out:
        check_file(out, listing.tables)
    labelled = listing.take([row for row, label in enumerate(listing.labels) if label])
    unknown, labels = _numbered(labelled, inferencer.classes)
    predictions, confidences, is_flagged = _predict(inferencer, labelled.paths)
    card = score(inferencer.classes, unknown, labels, predictions, confidences)
    is_known = labels < len(inferencer.classes)
    result = Evaluation(
        **vars(card),
        model=os.path.abspath(model),
        unlabelled_images=len(listing.paths) - len(labelled.paths),
        trained_on_images=_count_shots(model, labelled.paths),
        flagged_known=100 * float(is_flagged[is_known].mean()),
        flagged_unknown=None if is_known.all() else 100 * float(is_flagged[~is_known].mean()),
        notes=listing.notes,
    )
    if out:
        write_json(out, result.to_dict())
    return result


def _numbered(listing: Listing, classes: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The unknown labels, and each image's label as a number. The unknown ones follow the model's classes."""
    found = match(set(listing.labels), classes)
    numbers = {label: number for label, number in found.items() if number is not None}
    unknown = sorted(found.keys() - numbers.keys())
    numbers |= {label: number for number, label in enumerate(unknown, len(classes))}
    return unknown, np.array([numbers[label] for label in listing.labels])


def _predict(inferencer: Inferencer, paths: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each image's likeliest class, its confidence and whether it is unfamiliar. The probabilities are not kept."""
    predictions, confidences, is_flagged = (np.empty(len(paths), kind) for kind in (np.int64, float, bool))
    for row, (_, found) in enumerate(track(inferencer.predictions(paths), 'Evaluating', len(paths))):
        assert found is not None
        predictions[row], confidences[row], is_flagged[row] = found.label, found.confidence, found.is_unfamiliar
    return predictions, confidences, is_flagged


def _count_shots(model: PathLike, paths: list[str]) -> int:
    shots = RunFolder(model if os.path.isdir(model) else os.path.dirname(model)).shots
    table = read_table(shots) if shots.is_file() else None
    known = set(map(os.path.realpath, table.column(0))) if table else set()
    return sum(os.path.realpath(path) in known for path in paths) if known else 0

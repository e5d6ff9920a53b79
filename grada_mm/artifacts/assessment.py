"""The content of assessment.npz: what `adapt` found out about each image, for `review` and the report."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from grada_mm.artifacts.runs import read_arrays, write_arrays
from grada_mm.errors import GradaError


@dataclass(frozen=True)
class Assessment:
    classes: np.ndarray
    examples: np.ndarray  # rows of a class and the path of one of its source images
    paths: np.ndarray  # this and the next five have a row for each image of the target
    digests: np.ndarray
    likeliest: np.ndarray  # the numbers of its likeliest classes, in order
    confidence: np.ndarray
    is_unfamiliar: np.ndarray
    is_settled: np.ndarray  # it has a label, or is a copy of an earlier row
    useful: np.ndarray  # the rows that are most worth labelling, in order
    suspects: np.ndarray  # rows of a source image's path, its label and a likelier one
    duplicates: np.ndarray  # rows of a source image's path and a target image's

    @classmethod
    def read(cls, path: Path) -> Assessment:
        content = read_arrays(path, 'assessment')
        try:
            return cls(**{field.name: content[field.name] for field in fields(cls)})
        except KeyError as error:
            raise GradaError(f'{path} is damaged: it lacks {error}.') from error

    def write(self, path: Path) -> None:
        write_arrays(path, 'assessment', **vars(self))

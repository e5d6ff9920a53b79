"""What a finished run recorded, as a report needs it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from grada_mm.artifacts.files import read_json
from grada_mm.artifacts.runs import RunFolder, read_arrays
from grada_mm.datasets.task import title_of
from grada_mm.evaluation.evaluator import marks
from grada_mm.evaluation.verdict import VerdictText
from grada_mm.structures import NO_LABEL


@dataclass(frozen=True)
class Record:
    folder: RunFolder
    metrics: dict[str, Any]
    history: list[dict[str, Any]]
    classes: list[str]
    paths: np.ndarray  # this and the next four describe the test split
    labels: np.ndarray
    student: np.ndarray
    confidence: np.ndarray
    teacher: np.ndarray | None
    target_labels: np.ndarray
    pseudo_labels: np.ndarray | None  # the last that were given

    @classmethod
    def read(cls, folder: RunFolder) -> Record:
        metrics, arrays = folder.results(), read_arrays(folder.evaluation, 'evaluation')
        last = folder.pseudo_labels(metrics['episodes'])
        return cls(
            folder,
            metrics,
            read_json(folder.history, 'history')['episodes'],
            arrays['classes'].tolist(),
            **{key: arrays[key] for key in ('paths', 'labels', 'student', 'confidence', 'target_labels')},
            teacher=arrays.get('teacher'),
            pseudo_labels=read_arrays(last, 'pseudo-labels')['labels'] if last.is_file() else None,
        )

    @property
    def task(self) -> str:
        return title_of(self.metrics['task']['source'], self.metrics['task']['target'])

    @property
    def mark(self) -> str:
        return ' '.join(marks(self.metrics))

    @property
    def has_labels(self) -> bool:
        return bool((self.labels != NO_LABEL).any())

    @property
    def is_source_only(self) -> bool:
        return self.pseudo_labels is None and list(self.history[-1]['losses']) == ['student_ce']

    @property
    def networks(self) -> dict[str, np.ndarray]:
        """Each network's predicted classes."""
        return {'student': self.student} | ({} if self.teacher is None else {'teacher': self.teacher})

    @property
    def verdict(self) -> VerdictText | None:
        return VerdictText.of(self.metrics)

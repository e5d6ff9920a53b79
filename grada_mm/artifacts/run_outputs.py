"""The result files of a finished run, held in memory so that they are written once."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from grada_mm.artifacts.assessment import Assessment
from grada_mm.artifacts.files import stamp, write_csv, write_json, write_predictions
from grada_mm.artifacts.models import StoredStudent
from grada_mm.artifacts.results import RunResult
from grada_mm.artifacts.runs import RunFolder, write_arrays

LabelRows = list[tuple[str, str]]  # an image's path and its class name


@dataclass(frozen=True)
class RunOutputs:
    student: StoredStudent
    result: RunResult
    history: list[dict[str, Any]]
    evaluation: dict[str, Any]  # the arrays of evaluation.npz
    is_unfamiliar: np.ndarray  # for each of its paths
    shots: LabelRows
    assessment: Assessment | None = None  # this and the next are `adapt`'s
    labels: LabelRows = field(default_factory=list)

    def write(self, run: RunFolder) -> None:
        """metrics.json is written last, because it marks a finished run."""
        tables = {path: rows for path, rows in ((run.shots, self.shots), (run.labels, self.labels)) if rows}
        paths = [run.student, run.predictions, run.evaluation, run.history, run.metrics, *tables]
        if self.assessment:
            paths.append(run.assessment)
        with run.writing(*paths):
            self.student.write(run.student)
            write_predictions(run.predictions, self._list_predictions())
            write_arrays(run.evaluation, 'evaluation', **self.evaluation)
            write_json(run.history, stamp('history') | {'episodes': self.history})
            for path, rows in tables.items():
                write_csv(path, ('path', 'label'), sorted(rows))
            if self.assessment:
                self.assessment.write(run.assessment)
            self.result.write(run.metrics)

    def _list_predictions(self) -> list[tuple[Any, ...]]:
        arrays = self.evaluation
        labels = [arrays['classes'][index] for index in arrays['student']]
        return sorted(zip(arrays['paths'].tolist(), labels, arrays['confidence'], self.is_unfamiliar, strict=True))

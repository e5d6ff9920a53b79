"""Accuracies and the H-score, in percent."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric

from grada_mm.registry import METRICS
from grada_mm.structures import NO_LABEL

OPEN_SET_SCORES = ('h_score', 'known_accuracy', 'unknown_accuracy')


@METRICS.register_module()
class Accuracy(BaseMetric):
    """The share of images whose likeliest class is their label."""

    default_prefix = ''
    name = 'accuracy'

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        self.results += [(int(sample['pred_label']), int(sample['gt_label'])) for sample in data_samples]

    def compute_metrics(self, results: list[tuple[int, int]]) -> dict[str, float]:
        predictions, labels = np.array(results).T
        return {self.name: 100 * self.fraction(predictions == labels, labels)}

    def fraction(self, correct: np.ndarray, labels: np.ndarray) -> float:
        return float(correct.mean())


@METRICS.register_module()
class MeanClassAccuracy(Accuracy):
    """The mean over the classes that occur among the labels."""

    name = 'mean_class_accuracy'

    def fraction(self, correct: np.ndarray, labels: np.ndarray) -> float:
        return _mean_by_class(correct, labels)


def open_set_scores(predictions: np.ndarray, labels: np.ndarray) -> dict[str, float | None]:
    """In both arrays NO_LABEL stands for unknown. The H-score is the harmonic mean of the two accuracies.

    As in the literature, the known accuracy is a mean over classes, and a known image called unknown is a mistake.
    """
    correct, is_known = predictions == labels, labels != NO_LABEL
    if is_known.all() or not is_known.any():
        return dict.fromkeys(OPEN_SET_SCORES)
    known = 100 * _mean_by_class(correct[is_known], labels[is_known])
    unknown = 100 * float(correct[~is_known].mean())
    h_score = 2 * known * unknown / (known + unknown) if known + unknown else 0.0
    return dict(zip(OPEN_SET_SCORES, (h_score, known, unknown), strict=True))


def _mean_by_class(correct: np.ndarray, labels: np.ndarray) -> float:
    totals = np.bincount(labels)
    return float((np.bincount(labels, correct)[totals > 0] / totals[totals > 0]).mean())

"""Every score of a model's predictions on labelled images. Scores are in percent, but for the AUROC."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from grada_mm.evaluation.intervals import Interval, accuracy_interval, mean_class_interval
from grada_mm.evaluation.reliability import CoveragePoint, Reliability, coverage_curve, reliability

MAX_MATRIX_CLASSES = 1_000  # beyond this, the list of confusions stands in for the matrix


@dataclass(frozen=True)
class ClassScores:
    """A score is None where it would be 0 / 0."""

    precision: float | None
    recall: float | None
    f1: float | None
    support: int


@dataclass(frozen=True)
class Confusion:
    label: str
    predicted: str
    images: int


@dataclass(frozen=True)
class UnknownScores:
    """The images whose label is none of the model's classes."""

    images: int
    labels: dict[str, int]
    mean_confidence: float
    auroc: float  # the chance that an image of a known class has the higher confidence
    overall_accuracy: float  # over all images, with these as errors


@dataclass(frozen=True)
class Scorecard:
    """Unknown images count as errors in precision, F1, `confusions` and `coverage`. The rest is of the known ones."""

    accuracy: float
    accuracy_interval: Interval
    mean_class_accuracy: float
    mean_class_accuracy_interval: Interval
    scored_images: int
    classes: list[str]
    per_class: dict[str, ClassScores]
    confusion_matrix: list[list[int]] | None  # a row for each true class, and a column for each predicted one
    confusions: list[Confusion]  # the commonest first
    calibration: Reliability
    coverage: list[CoveragePoint]
    unknown: UnknownScores | None


def score(
    classes: Sequence[str], unknown: Sequence[str], labels: np.ndarray, predictions: np.ndarray, confidences: np.ndarray
) -> Scorecard:
    """`labels` number the model's `classes` and, after them, the `unknown` labels. At least one must be known."""
    names = [*classes, *unknown]
    is_known, correct = labels < len(classes), labels == predictions
    support = np.bincount(labels[is_known], minlength=len(classes))
    hits = np.bincount(labels[correct], minlength=len(classes))
    present = support > 0
    pairs = Counter(zip(labels.tolist(), predictions.tolist(), strict=True))
    return Scorecard(
        accuracy=100 * float(correct[is_known].mean()),
        accuracy_interval=accuracy_interval(int(hits.sum()), int(support.sum())),
        mean_class_accuracy=100 * float((hits[present] / support[present]).mean()),
        mean_class_accuracy_interval=mean_class_interval(hits[present], support[present]),
        scored_images=int(support.sum()),
        classes=list(classes),
        per_class=_per_class(classes, labels, predictions),
        confusion_matrix=_matrix(pairs, len(classes)) if len(classes) <= MAX_MATRIX_CLASSES else None,
        confusions=_confusions(pairs, names),
        calibration=reliability(confidences[is_known], correct[is_known]),
        coverage=coverage_curve(confidences, correct),
        unknown=None if is_known.all() else _unknown(names, labels, is_known, correct, confidences),
    )


def _per_class(classes: Sequence[str], labels: np.ndarray, predictions: np.ndarray) -> dict[str, ClassScores]:
    columns = precision_recall_fscore_support(
        labels, predictions, labels=range(len(classes)), average=None, zero_division=np.nan
    )
    per_class = {}
    for name, *shares, support in zip(classes, *columns, strict=True):
        precision, recall, f1 = (None if np.isnan(share) else 100 * float(share) for share in shares)
        per_class[name] = ClassScores(precision, recall, f1, int(support))
    return per_class


def _matrix(pairs: Counter[tuple[int, int]], size: int) -> list[list[int]]:
    return [[pairs[label, predicted] for predicted in range(size)] for label in range(size)]


def _confusions(pairs: Counter[tuple[int, int]], names: Sequence[str]) -> list[Confusion]:
    errors = sorted((label, predicted) for label, predicted in pairs if label != predicted)
    errors.sort(key=lambda pair: -pairs[pair])
    return [Confusion(names[label], names[predicted], pairs[label, predicted]) for label, predicted in errors]


def _unknown(
    names: Sequence[str], labels: np.ndarray, is_known: np.ndarray, correct: np.ndarray, confidences: np.ndarray
) -> UnknownScores:
    counts = Counter(sorted(names[label] for label in labels[~is_known]))
    return UnknownScores(
        images=counts.total(),
        labels=dict(counts.most_common()),
        mean_confidence=100 * float(confidences[~is_known].mean()),
        auroc=float(roc_auc_score(is_known, confidences)),
        overall_accuracy=100 * float(correct.mean()),
    )

"""A model's accuracy on its target, from signs that need no labels and from a few labels that it was not given."""

from dataclasses import replace

import numpy as np

from grada_mm.artifacts.results import EstimatedAccuracy
from grada_mm.evaluation.intervals import wilson_interval

STRATA = 3  # of equal size, by confidence. `review` takes its most useful images from the first
_PRIOR_LABELS = 8.0  # what the estimate without labels is worth


def strata_of(confidence: np.ndarray) -> np.ndarray:
    """Each image's stratum, from 0 for the least confident."""
    return np.argsort(np.argsort(confidence, kind='stable')) * STRATA // len(confidence)


def estimate_accuracy(
    sizes: np.ndarray, expected: np.ndarray | None, strata: np.ndarray, correct: np.ndarray
) -> EstimatedAccuracy:
    """A stratified estimate, so that labelling the doubtful images first does not bias it.

    Each stratum has a size and, if there are signs of it, an `expected` accuracy. Each label has its stratum, and
    whether a model that had not seen it was `correct`. The interval is Wilson's, at Kish's effective sample size.
    """
    shares = sizes / sizes.sum()
    hits = np.bincount(strata, correct, len(sizes)).astype(float)
    counts = np.bincount(strata, minlength=len(sizes)).astype(float)
    if expected is not None:
        worth = _PRIOR_LABELS * shares * _plausibility(expected, hits, counts)
        hits, counts = hits + worth * expected, counts + worth
    if not counts.all():
        return EstimatedAccuracy(None, 0.0, 100.0, len(correct))
    value = float(shares @ (hits / counts))
    interval = wilson_interval(value, 1 / float(shares**2 @ (1 / counts)))
    return EstimatedAccuracy(100 * value, interval.low, interval.high, len(correct))


def subtract_accuracy_gap(estimate: EstimatedAccuracy, relative_gap: float) -> EstimatedAccuracy:
    """The student's estimate on new images, where it loses the fraction `relative_gap` of its teacher's accuracy."""
    if estimate.value is None:
        return estimate
    return replace(estimate, value=(1 - relative_gap) * estimate.value, low=(1 - relative_gap) * estimate.low)


def _plausibility(expected: np.ndarray, hits: np.ndarray, counts: np.ndarray) -> float:
    """From 1 down toward 0, as the labels contradict what was expected."""
    surprise = (hits.sum() - counts @ expected) ** 2 / max(counts @ (expected * (1 - expected)), 1)
    return float(1 / (1 + (surprise / 3) ** 2))

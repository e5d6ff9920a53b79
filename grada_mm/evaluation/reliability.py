"""What a model's confidence is worth, measured against true labels.

Accuracies, shares and mean confidences are in percent. Thresholds and bin edges are confidences, from 0 to 1.
"""

from dataclasses import dataclass

import numpy as np

BINS = 10
COVERAGES = range(10, 101, 10)


@dataclass(frozen=True)
class ConfidenceBin:
    """The images with a confidence above `low`, up to and including `high`."""

    low: float
    high: float
    images: int
    mean_confidence: float
    accuracy: float


@dataclass(frozen=True)
class Reliability:
    mean_confidence: float
    ece: float  # the expected calibration error, in points
    bins: list[ConfidenceBin]  # those that hold images


@dataclass(frozen=True)
class CoveragePoint:
    """The outcome of accepting only predictions with a confidence of at least `threshold`."""

    threshold: float
    coverage: float
    accuracy: float


def reliability(confidences: np.ndarray, correct: np.ndarray) -> Reliability:
    """ECE = Σ (a bin's share of the images) |its accuracy - its mean confidence|, over bins of equal width."""
    edges = np.arange(BINS + 1) / BINS
    numbers = np.searchsorted(edges[1:-1], confidences)
    bins = []
    for number in np.unique(numbers):
        inside = numbers == number
        low, high = edges[number : number + 2].tolist()
        bins.append(ConfidenceBin(low, high, int(inside.sum()), _mean(confidences[inside]), _mean(correct[inside])))
    gaps = sum(part.images * abs(part.accuracy - part.mean_confidence) for part in bins)
    return Reliability(_mean(confidences), gaps / len(confidences), bins)


def coverage_curve(confidences: np.ndarray, correct: np.ndarray) -> list[CoveragePoint]:
    """Accuracy on the surest tenth, fifth and so on. No threshold parts equal confidences, so ties stay together."""
    surest_first = np.sort(confidences)[::-1]
    counts = np.ceil(np.array(COVERAGES) * len(confidences) / 100).astype(int)
    points = []
    for threshold in np.unique(surest_first[counts - 1])[::-1]:
        accepted = confidences >= threshold
        points.append(CoveragePoint(float(threshold), _mean(accepted), _mean(correct[accepted])))
    return points


def _mean(values: np.ndarray) -> float:
    return 100 * float(values.mean())

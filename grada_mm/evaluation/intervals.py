"""95% intervals for accuracies, in percent."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import norm

LEVEL = 0.95


@dataclass(frozen=True)
class Interval:
    low: float
    high: float

    def __str__(self) -> str:
        return f'{LEVEL:.0%} interval {self.low:.1f} to {self.high:.1f}'


def wilson_interval(share: float, images: float) -> Interval:
    """Wilson's score interval. An effective number of `images` need not be whole."""
    pseudo_images = float(norm.ppf((1 + LEVEL) / 2)) ** 2
    centre = (images * share + pseudo_images / 2) / (images + pseudo_images)
    margin = math.sqrt(pseudo_images * (images * share * (1 - share) + pseudo_images / 4)) / (images + pseudo_images)
    return Interval(100 * min(share, max(0.0, centre - margin)), 100 * max(share, min(1.0, centre + margin)))


def accuracy_interval(correct: int, images: int) -> Interval:
    return wilson_interval(correct / images, images)


def mean_class_interval(correct: np.ndarray, images: np.ndarray) -> Interval:
    """A normal interval for the mean of independent recalls, from each class's counts.

    Each variance is taken at Agresti and Coull's shrunken recall, so a small class without errors still adds doubt.
    """
    z = norm.ppf((1 + LEVEL) / 2)
    shrunken = (correct + z**2 / 2) / (images + z**2)
    variances = shrunken * (1 - shrunken) / images
    margin = z * np.sqrt(variances.sum()) / len(images)
    mean = (correct / images).mean()
    return Interval(100 * max(0.0, float(mean - margin)), 100 * min(1.0, float(mean + margin)))

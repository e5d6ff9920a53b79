"""Calling an image unknown, from any method's class probabilities and no labels."""

import numpy as np
from scipy.special import entr


def is_unknown(probabilities: np.ndarray, threshold: float | None = None) -> np.ndarray:
    """Whether each image's entropy, over that of a uniform guess, is above `threshold`.

    By default the entropies are split into a low and a high group by 2-means, as in SHOT (Liang et al., 2020).
    """
    entropy = entr(probabilities.astype(np.float64)).sum(1) / np.log(probabilities.shape[1])
    return entropy > (two_means_boundary(entropy) if threshold is None else threshold)


def two_means_boundary(values: np.ndarray) -> float:
    """The largest value of the lower group. In one dimension every split can be tried, so nothing is random."""
    ordered = np.sort(values)
    if len(ordered) < 2:
        return np.inf
    lower = np.arange(1, len(ordered))
    centred_sums = np.cumsum(ordered - ordered.mean())[:-1]
    between_groups = centred_sums**2 / (lower * lower[::-1])
    return float(ordered[between_groups.argmax()])

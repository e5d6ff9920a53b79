"""Principal axes, and regularized whitening."""

import torch
import torch.nn.functional as F
from torch import Tensor

_MAX_SAMPLES = 2048  # that estimate a covariance. Samples are sorted by digest, so the first are unbiased
_MAX_AXES = 256  # later ones have negligible variance


def compute_principal_axes(centered: Tensor) -> tuple[Tensor, Tensor]:
    """The largest sums of squares, and their directions as columns, from the smaller of the two Gram matrices."""
    sample = centered[:_MAX_SAMPLES]
    is_dual = len(sample) < sample.shape[1]
    variances, vectors = torch.linalg.eigh(sample @ sample.T if is_dual else sample.T @ sample)
    variances, vectors = variances[-_MAX_AXES:].clamp_min(0), vectors[:, -_MAX_AXES:]
    return variances, F.normalize(sample.T @ vectors, dim=0) if is_dual else vectors


class Whitening:
    """A symmetric linear map that attenuates the directions in which `features` vary most.

    A direction of variance v is scaled by √(r / (v + r)), where r is `shrinkage` times the total variance.
    """

    def __init__(self, features: Tensor, shrinkage: float) -> None:
        sample = features[:_MAX_SAMPLES] - features.mean(0)
        variances, self._axes = compute_principal_axes(sample)
        floor = (shrinkage * sample.square().sum()).clamp_min(1e-6)
        self._changes = (floor / (variances + floor)).sqrt() - 1

    def __call__(self, features: Tensor) -> Tensor:
        return features + (features @ self._axes * self._changes) @ self._axes.T

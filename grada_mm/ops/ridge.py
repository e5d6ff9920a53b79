"""Weighted ridge regression with exact cross-validation."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

Solver = Callable[[Tensor], tuple[Tensor, Tensor]]  # from probabilities to coefficients and cross-validated scores


def compute_class_means(features: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    """A class without samples gets the mean of the other classes."""
    counts = labels.bincount(minlength=num_classes)
    means = features.new_zeros(num_classes, features.shape[1]).index_add_(0, labels, features)
    means /= counts.clamp_min(1)[:, None]
    means[counts == 0] = means[counts > 0].mean(0)
    return means


def compute_balanced_weights(labels: Tensor) -> Tensor:
    """Sample weights of mean 1 whose sum is equal for every class."""
    weights = 1 / labels.bincount()[labels]
    return weights / weights.mean()


def stack_domains(source: Tensor, target: Tensor) -> Tensor:
    """Concatenate the domains, and append an intercept column for each: the source's, then the target's.

    Without intercepts, centered samples sum to zero, which leaks a held-out sample's label.
    """
    domains = (torch.arange(len(source) + len(target)) >= len(source)).long()
    return torch.cat([torch.cat([source, target]), F.one_hot(domains, 2)], 1)


def compute_rms(scores: Tensor) -> Tensor:
    """The root mean square of all entries, which is never 0."""
    return (scores.norm(dim=1).norm() / scores.numel() ** 0.5).clamp_min(1e-9)


class Ridge:
    """Regression of class probabilities Y on features X: W = (XᵀDX + λI)⁻¹ XᵀD (Y − 1/C).

    Args:
        features: X, with one row for each sample.
        weights: The diagonal of D.
        penalty: λ.
    """

    def __init__(self, features: Tensor, weights: Tensor, penalty: float) -> None:
        self._features, roots = features, weights[:, None].sqrt()
        scaled, self._is_dual = features * roots, len(features) < features.shape[1]
        gram = scaled @ scaled.T if self._is_dual else scaled.T @ scaled  # both give W; invert the smaller
        self._inverse = torch.linalg.inv(gram + penalty * torch.eye(len(gram)))
        self._weighted = (self._inverse @ scaled if self._is_dual else scaled) * roots

    def fit(self, probabilities: Tensor) -> Tensor:
        """W, shaped (features, classes)."""
        return self._apply_inverse(_center(probabilities).T @ self._weighted).T

    def cross_validate(self, probabilities: Tensor, groups: Tensor | None = None) -> Tensor:
        """Each sample's scores from a fit without its group, or by default without the sample alone."""
        return self.make_solver(probabilities[:0], groups)(probabilities)[1]

    def make_solver(self, fixed: Tensor, groups: Tensor | None = None) -> Solver:
        """Precompute repeated fits in which the first samples keep the probabilities `fixed`.

        The solver maps the remaining samples' probabilities to W and to their cross-validated scores. `groups` has a
        group index for each remaining sample. With hat matrix H, a group g scores Y_g − (I − H_gg)⁻¹ (Y_g − X_g W).
        """
        features, influence = self._features[len(fixed) :], self._apply_inverse(self._weighted[len(fixed) :])
        fixed_part = self._apply_inverse(_center(fixed).T @ self._weighted[: len(fixed)]).T
        blocks = []
        for indices in _batch_groups(torch.arange(len(features)) if groups is None else groups):
            hat = features[indices] @ influence[indices].mT
            blocks.append((indices, torch.linalg.inv(torch.eye(indices.shape[1]) - hat)))

        def solve(probabilities: Tensor) -> tuple[Tensor, Tensor]:
            scores = _center(probabilities)
            coefficients = fixed_part + influence.T @ scores
            residuals = scores - features @ coefficients
            for indices, inverse in blocks:
                scores[indices] -= inverse @ residuals[indices]
            return coefficients, scores

        return solve

    def _apply_inverse(self, rows: Tensor) -> Tensor:
        """Multiply `rows` by the inverse regularized Gram matrix, which the dual form has already applied."""
        return rows if self._is_dual else rows @ self._inverse


def _center(probabilities: Tensor) -> Tensor:
    return probabilities - 1 / probabilities.shape[1]


def _batch_groups(groups: Tensor) -> Iterator[Tensor]:
    """For each group size, the sample indices of all groups of that size, shaped (groups, size)."""
    order = groups.argsort(stable=True)
    sizes = groups.bincount()[groups[order]]
    for size in sizes.unique().tolist():
        yield order[sizes == size].view(-1, size)

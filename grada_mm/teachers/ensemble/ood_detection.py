"""Out-of-distribution (OOD) detection: which target images belong to none of the classes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from grada_mm.ops.neighbors import Neighbors
from grada_mm.teachers.ensemble.config import EnsembleConfig

_SMOOTHING_STEPS = 2


def compute_familiarity(
    evidence: Sequence[tuple[float, Tensor]],
    labels: Tensor,
    neighbors: Neighbors,
    given: Tensor,
    config: EnsembleConfig,
) -> Tensor:
    """One minus the OOD score: 1 for an image whose evidence is typical of its class, and 0 for one without any.

    Args:
        evidence: For each scorer, its weight and each image's largest class score.
        labels: Each image's predicted class.
        neighbors: Each image's neighbors. Images of an unknown class resemble each other, so they pool their evidence.
        given: 1 or 0 where the user has labelled an image with a class or with none, and NaN elsewhere.
        config: The teacher's settings.
    """
    total_weight, is_unlabelled = sum(weight for weight, _ in evidence), given.isnan()
    relative = [weight * scores / scores.quantile(config.ood_quantile).clamp_min(1e-6) for weight, scores in evidence]
    pooled = own = torch.where(is_unlabelled, torch.stack(relative).sum(0) / total_weight, given)
    for _ in range(_SMOOTHING_STEPS):
        pooled = torch.where(is_unlabelled, own.lerp(neighbors.average(pooled), config.ood_smoothing), given)
    overall, normalizer = pooled.quantile(config.ood_quantile).clamp_min(1e-6), torch.empty_like(pooled)
    for label in labels.unique():
        of_class = pooled[labels == label].quantile(config.ood_quantile).clamp(overall / 100, overall)
        normalizer[labels == label] = of_class**config.ood_class_weight * overall ** (1 - config.ood_class_weight)
    return torch.where(is_unlabelled, (pooled / normalizer).clamp(0, 1), given)

"""Aligning the two domains in one extractor's feature space, and the scores that the source alone gives."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from grada_mm.ops.ridge import Ridge, compute_balanced_weights, compute_class_means, compute_rms
from grada_mm.ops.whitening import Whitening
from grada_mm.teachers.ensemble.config import EnsembleConfig


@dataclass(frozen=True)
class DomainFeatures:
    """One extractor's features of both domains."""

    source: Tensor
    target: Tensor
    text_embeddings: Tensor | None = None  # of the class names, in the same space
    is_fine_tuned: bool = False  # whether the extractor was trained on the source

    def select_target(self, indices: Tensor) -> DomainFeatures:
        return replace(self, target=self.target[indices])


class AlignedFeatures:
    """Centered, whitened and scaled features. The target has the source's statistics until `center_target`.

    The target's map is affine, so every classifier of it is a linear classifier of the original features.
    """

    def __init__(self, features: DomainFeatures, labels: Tensor, num_classes: int, config: EnsembleConfig) -> None:
        self._features, self._shrinkage = features.target, config.shrinkage
        center = compute_class_means(features.source, labels, num_classes).mean(0)
        whitening = Whitening(features.source, config.shrinkage)
        self.source = F.normalize(whitening(features.source - center))
        ridge = Ridge(self.source, compute_balanced_weights(labels), config.ridge / 2)
        self._probe = ridge.fit(F.one_hot(labels, num_classes))
        self.text_weights, self.text_reliability = torch.zeros(len(center), num_classes), 0.0
        if features.text_embeddings is not None:
            directions = (features.text_embeddings - features.text_embeddings.mean(0)).T
            scores = (features.source - center) @ directions
            self.text_reliability = _compute_reliability(scores.argmax(1), labels, num_classes)
            self.text_weights = directions * self.text_reliability / compute_rms(scores)
        self._align_target(center, whitening)

    def center_target(self) -> None:
        """Align the target by its own mean and covariance."""
        self._align_target(self._features.mean(0), Whitening(self._features, self._shrinkage))

    def _align_target(self, center: Tensor, whitening: Whitening) -> None:
        whitened = whitening(self._features - center)
        self._center, self._whitening = center, whitening
        self._radius = whitened.square().sum(1).mean().sqrt().clamp_min(1e-6)
        self.target = whitened / self._radius
        self.source_scores = self.target @ self._probe
        self.text_bias = -center @ self.text_weights
        self.text_scores = self._features @ self.text_weights + self.text_bias

    def fold_alignment(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """The weights and bias that give `self.target @ coefficients` from the original features."""
        weights = self._whitening(coefficients.T).T / self._radius
        return weights, -self._center @ weights


def _compute_reliability(predicted: Tensor, labels: Tensor, num_classes: int) -> float:
    """Macro F1, from 0 for chance to 1."""
    hits, *counts = (
        values.bincount(minlength=num_classes) for values in (labels[predicted == labels], predicted, labels)
    )
    f1 = 2 * hits / torch.add(*counts).clamp_min(1)
    return float(((f1 - 1 / num_classes) / (1 - 1 / num_classes)).clamp_min(0).mean())

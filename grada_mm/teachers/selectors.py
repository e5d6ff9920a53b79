"""Which of a teacher's answers become pseudo-labels."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from grada_mm.errors import GradaError
from grada_mm.registry import MODELS
from grada_mm.structures import NO_LABEL, Progress


class Selector(ABC):
    @abstractmethod
    def __call__(self, probabilities: Tensor, progress: Progress) -> Tensor:
        """Each image's pseudo-label, or NO_LABEL."""


@MODELS.register_module()
@dataclass
class ThresholdSelector(Selector):
    """The images whose confidence reaches `threshold` (GraDA's Eq. 7)."""

    threshold: float

    def __call__(self, probabilities: Tensor, progress: Progress) -> Tensor:
        confidence, labels = probabilities.max(1)
        return torch.where(confidence >= self.threshold, labels, NO_LABEL)


@MODELS.register_module()
@dataclass
class ClassShareSelector(Selector):
    """The most confident `share` of each predicted class, so that no class is left out.

    With a `final_share`, the share moves linearly to it over the run.
    """

    share: float
    final_share: float | None = None

    def __post_init__(self) -> None:
        for name in ('share', 'final_share'):
            if getattr(self, name) is not None and not 0 <= getattr(self, name) <= 1:
                raise GradaError(f'model.selector.{name} must be from 0 to 1, not {getattr(self, name)!r}.')

    def __call__(self, probabilities: Tensor, progress: Progress) -> Tensor:
        final = self.share if self.final_share is None else self.final_share
        share = self.share + (final - self.share) * progress.fraction
        confidence, labels = probabilities.max(1)
        surest_first = confidence.argsort(descending=True, stable=True)
        selected = torch.full_like(labels, NO_LABEL)
        for label in labels.unique():
            rows = surest_first[labels[surest_first] == label]
            selected[rows[: math.ceil(share * len(rows))]] = label
        return selected

"""FixMatch (Sohn et al., 2020), with the target as its unlabelled set."""

from typing import Any

import torch

from grada_mm.algorithms.base import Algorithm, Losses
from grada_mm.datasets.loader import Batches
from grada_mm.errors import require_number
from grada_mm.registry import MODELS
from grada_mm.structures import Progress, Stream


@MODELS.register_module()
class FixMatch(Algorithm):
    """A target image's strong view learns the class of its weak view, where that is at least `threshold` sure."""

    unused = ('selector',)  # labels are made at every step, not between episodes

    def __init__(self, threshold: float = 0.95, weight: float = 1.0, **common: Any) -> None:
        super().__init__(**common)
        require_number('model.weight', weight)
        require_number('model.threshold', threshold, most=1)
        self.min_confidence, self.weight = threshold, weight

    def streams(self, batch_size: int, episode: int) -> dict[str, Stream]:
        return super().streams(batch_size, episode) | {'target': Stream('target', batch_size, (self.view, 'strong'))}

    def forward(self, phase: str, batches: Batches, progress: Progress) -> Losses:
        labelled, (weak, strong) = batches['labelled'], batches['target'].views
        with torch.no_grad():
            confidence, guesses = self.student(weak).softmax(1).max(1)
        torch.clear_autocast_cache()  # PyTorch 2.9 would reuse that pass's 16-bit weights, which take no gradient
        is_sure = confidence >= self.min_confidence
        on_labelled, on_strong = self.student(torch.cat([labelled.images, strong])).chunk(2)
        # The mean is over the whole batch, so the term grows as more images pass.
        consistency = self.student.loss(on_strong, guesses, is_sure) * is_sure.float().mean()
        return {
            'student_ce': self.student.loss(on_labelled, labelled.labels),
            'student_consistency': self.weight * consistency,
        }

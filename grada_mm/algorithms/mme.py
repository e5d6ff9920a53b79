"""Minimax entropy (Saito et al., 2019)."""

from typing import Any

from grada_mm.algorithms.base import Losses
from grada_mm.algorithms.source_only import SourceOnly
from grada_mm.datasets.loader import Batches
from grada_mm.errors import GradaError, require_number
from grada_mm.models.heads import MLPHead
from grada_mm.models.losses import entropy, reverse_gradient
from grada_mm.registry import MODELS
from grada_mm.structures import Progress, Stream


@MODELS.register_module()
class MME(SourceOnly):
    """Cross-entropy; then an update in which the last layer raises the target's entropy and the rest lowers it."""

    phases = ('supervised', 'minimax')

    def __init__(self, weight: float = 0.1, **common: Any) -> None:
        super().__init__(**common)
        require_number('model.weight', weight)
        if not isinstance(self.student.head, MLPHead):
            raise GradaError("MME's student needs an MLPHead.")
        self.weight = weight

    def streams(self, batch_size: int, episode: int) -> dict[str, Stream]:
        return super().streams(batch_size, episode) | {'target': Stream('target', batch_size, (self.view,))}

    def forward(self, phase: str, batches: Batches, progress: Progress) -> Losses:
        if phase == 'supervised':
            return super().forward(phase, batches, progress)
        head = self.student.head
        embeddings = head.embed(self.student.features(batches['target'].images))
        return {'student_minimax': -self.weight * entropy(head.score(reverse_gradient(embeddings))).mean()}

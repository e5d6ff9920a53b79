"""Minimum class confusion (Jin et al., 2020)."""

from typing import Any

import torch

from grada_mm.algorithms.base import Losses
from grada_mm.algorithms.source_only import SourceOnly
from grada_mm.datasets.loader import Batches
from grada_mm.registry import MODELS
from grada_mm.structures import Progress, Stream


@MODELS.register_module()
class MCC(SourceOnly):
    """Cross-entropy on the labelled images, and class confusion on the target from episode `mcc_from` (from 0) on."""

    def __init__(self, mcc_loss: dict[str, Any], mcc_from: int = 0, **common: Any) -> None:
        super().__init__(**common)
        self.mcc_loss, self.mcc_from = MODELS.build(mcc_loss), mcc_from

    def streams(self, batch_size: int, episode: int) -> dict[str, Stream]:
        target = {'target': Stream('target', batch_size, (self.view,))} if episode >= self.mcc_from else {}
        return super().streams(batch_size, episode) | target

    def forward(self, phase: str, batches: Batches, progress: Progress) -> Losses:
        if 'target' not in batches:
            return super().forward(phase, batches, progress)
        labelled, target = batches['labelled'], batches['target']
        on_labelled, on_target = self.student(torch.cat([labelled.images, target.images])).chunk(2)
        return {'student_ce': self.student.loss(on_labelled, labelled.labels), 'student_mcc': self.mcc_loss(on_target)}

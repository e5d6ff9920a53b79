"""GraDA's teacher, with a student that learns from its logits in place of its labels (the paper's Figure 1)."""

from typing import Any

import torch

from grada_mm.algorithms.base import Losses
from grada_mm.algorithms.grada import GraDA
from grada_mm.datasets.batch_inference import BatchInference, evaluating
from grada_mm.datasets.loader import Batches
from grada_mm.datasets.splits import TrainingData
from grada_mm.errors import GradaError
from grada_mm.registry import MODELS
from grada_mm.structures import Progress


@MODELS.register_module()
class KD(GraDA):
    """The student sees GraDA's batches, with cross-entropy on the true labels only and `kd_loss` on every image."""

    def __init__(self, kd_loss: dict[str, Any], **grada: Any) -> None:
        super().__init__(**grada)
        if not self.self_enhanced:
            raise GradaError('KD needs self_enhanced=True: teacher and student must see the same batch.')
        self.kd_loss = MODELS.build(kd_loss)

    def prepare(self, data: TrainingData, inference: BatchInference, seed: int, is_resumed: bool) -> None:
        """A teacher that no longer learns is asked once about every image."""
        super().prepare(data, inference, seed, is_resumed)
        if not self.trains_teacher:
            with evaluating(self):
                probabilities = torch.cat([self.teacher.predict(images, inference) for images in data.numbered_parts])
            self._teacher_logits = probabilities.clamp_min(1e-12).log().to(inference.hardware.device)

    def forward(self, phase: str, batches: Batches, progress: Progress) -> Losses:
        batch = batches['labelled']
        if self.trains_teacher:
            losses, teacher = self.teacher_step(batches)
        else:
            losses, teacher = {}, self._teacher_logits[batch.numbers]
        student = self.student(batch.images)
        return losses | {
            'student_ce': self.student.loss(student, batch.labels, ~batch.from_target),
            'student_kd': self.kd_loss(student, teacher.detach(), batch.labels),
        }

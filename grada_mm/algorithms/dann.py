"""Domain-adversarial training (Ganin and Lempitsky, 2015)."""

import math
from typing import Any

import torch
from torch import Tensor

from grada_mm.algorithms.base import Algorithm, Losses
from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.loader import Batches
from grada_mm.datasets.splits import TrainingData
from grada_mm.errors import GradaError, require_number, require_whole, unknown
from grada_mm.models.heads import DomainDiscriminator
from grada_mm.models.losses import domain_loss, reverse_gradient
from grada_mm.registry import MODELS
from grada_mm.structures import Progress, Stream
from grada_mm.teachers.fine_tuning import has_trainable_batch_norm, update_batch_norm_statistics


@MODELS.register_module()
class DANN(Algorithm):
    """A discriminator learns to tell the labelled batch from the target's, and the backbone learns to defeat it.

    The backbone gets its gradient reversed, and scaled by `weight` × (2 / (1 + exp(-10 t)) - 1). With
    `split_batch_norm`, each domain has statistics of its own, and the student keeps the target's. 'auto' does
    so if the student has any.
    """

    def __init__(
        self, weight: float = 1.0, hidden: int = 1024, split_batch_norm: bool | str = False, **common: Any
    ) -> None:
        super().__init__(**common)
        require_number('model.weight', weight)
        require_whole('model.hidden', hidden, 1)
        if split_batch_norm not in ('auto', True, False):
            raise unknown('model.split_batch_norm', split_batch_norm, ('auto', 'True', 'False'))
        self.weight, self.split_batch_norm = weight, bool(split_batch_norm) and has_trainable_batch_norm(self.student)
        if split_batch_norm is True and not self.split_batch_norm:
            raise GradaError("model.split_batch_norm needs a student whose BatchNorm learns. Set it to 'auto'.")
        self.discriminator = DomainDiscriminator(self.evidence_width, hidden)

    @property
    def evidence_width(self) -> int:
        return self.student.width

    def evidence(self, features: Tensor, logits: Tensor) -> Tensor:
        """What the discriminator reads."""
        return features

    def image_weights(self, logits: Tensor) -> Tensor | None:
        """Each image's say in the domain loss, if they differ."""
        return None

    def streams(self, batch_size: int, episode: int) -> dict[str, Stream]:
        return super().streams(batch_size, episode) | {'target': Stream('target', batch_size, (self.view,))}

    def forward(self, phase: str, batches: Batches, progress: Progress) -> Losses:
        labelled, target = batches['labelled'], batches['target']
        extract = self.student.separate_features if self.split_batch_norm else self.student.joint_features
        features = torch.cat(extract(labelled.images, target.images))
        logits = self.student.head(features)
        strength = self.weight * (2 / (1 + math.exp(-10 * progress.fraction)) - 1)
        domain_logits = self.discriminator(self.evidence(reverse_gradient(features, strength), logits))
        return {
            'student_ce': self.student.loss(logits[: len(labelled.labels)], labelled.labels),
            'domain': domain_loss(domain_logits, self.image_weights(logits)),
        }

    def finish_episode(self, data: TrainingData, inference: BatchInference) -> None:
        if self.split_batch_norm:
            update_batch_norm_statistics(self.student, data.target, inference)

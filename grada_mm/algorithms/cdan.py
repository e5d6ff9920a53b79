"""Conditional adversarial adaptation with entropy weights (Long et al., 2018)."""

import math
from typing import Any

import torch
from torch import Tensor

from grada_mm.algorithms.dann import DANN
from grada_mm.errors import require_whole
from grada_mm.models.losses import certainty
from grada_mm.models.precision import in_fp32
from grada_mm.registry import MODELS

RANDOM_WIDTH = 1024


@MODELS.register_module()
class CDAN(DANN):
    """DANN whose discriminator reads features ⊗ probabilities, and favours the images that the student is sure of.

    An outer product wider than `max_width` gives way to a random multilinear map, (R z) ⊙ (R' p) / √1024.
    """

    feature_map: Tensor
    class_map: Tensor

    def __init__(self, max_width: int = 4096, **dann: Any) -> None:
        require_whole('model.max_width', max_width, 1)
        self.max_width = max_width
        super().__init__(**dann)
        if self.is_random:
            self.register_buffer('feature_map', torch.randn(self.student.width, RANDOM_WIDTH))
            self.register_buffer('class_map', torch.randn(self.num_classes, RANDOM_WIDTH))

    @property
    def is_random(self) -> bool:
        return self.student.width * self.num_classes > self.max_width

    @property
    def evidence_width(self) -> int:
        return RANDOM_WIDTH if self.is_random else self.student.width * self.num_classes

    @in_fp32
    def evidence(self, features: Tensor, logits: Tensor) -> Tensor:
        probabilities = logits.detach().softmax(1)
        if self.is_random:
            return (features @ self.feature_map) * (probabilities @ self.class_map) / math.sqrt(RANDOM_WIDTH)
        return (probabilities[:, :, None] * features[:, None]).flatten(1)

    def image_weights(self, logits: Tensor) -> Tensor:
        return certainty(logits)

"""From a student's features and logits to a confidence that means what it says, and a score for unfamiliar images."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from grada_mm.errors import GradaError

THRESHOLD = 0.6  # the familiarity below which an image is flagged
_SOFTNESS = 0.1  # of the step from unfamiliar to familiar
_LEAST_SHARE = 0.02  # of the probabilities that stay the student's, so that the likeliest class is still the label


class Calibration(nn.Module):
    """Familiarity is the lower of two scores. A linear one knows the unfamiliar images that the target had; the
    similarity to the nearest of the `anchors` knows of any others.

    The probabilities are the student's at a `temperature`, evened out as familiarity falls below the `midpoint`.
    """

    anchors: Tensor
    similarity_scale: Tensor
    similarity_bias: Tensor
    midpoint: Tensor
    temperature: Tensor

    def __init__(self, anchors: Tensor) -> None:
        super().__init__()
        self.linear = nn.Linear(anchors.shape[1], 1, device='meta').to_empty(device='cpu').requires_grad_(False)
        self.register_buffer('anchors', anchors)
        for name in ('similarity_scale', 'similarity_bias', 'midpoint', 'temperature'):
            self.register_buffer(name, torch.ones(()))

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> Calibration:
        try:
            calibration = cls(state['anchors'])
            calibration.load_state_dict(state)
        except (KeyError, IndexError, RuntimeError) as error:
            raise GradaError(f"The student's calibration is damaged: {error}") from error
        return calibration

    def familiarity(self, features: Tensor) -> Tensor:
        similarity = F.linear(F.normalize(features), self.anchors).amax(1)
        return self.lower_of(self.linear(features)[:, 0], similarity)

    def lower_of(self, linear: Tensor, similarity: Tensor) -> Tensor:
        return torch.minimum(linear, self.similarity_scale * similarity + self.similarity_bias).clamp(0, 1)

    def known_share(self, familiarity: Tensor) -> Tensor:
        return _LEAST_SHARE + (1 - _LEAST_SHARE) * ((familiarity - self.midpoint) / _SOFTNESS).sigmoid()

    def probabilities(self, logits: Tensor, familiarity: Tensor) -> Tensor:
        share = self.known_share(familiarity)[:, None]
        return share * (logits / self.temperature).softmax(1) + (1 - share) / logits.shape[1]

    def forward(self, features: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        familiarity = self.familiarity(features)
        return self.probabilities(logits, familiarity), familiarity

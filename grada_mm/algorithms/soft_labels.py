"""The probabilities that a student is taught for the shots and the target, which it may revise as it learns."""

import torch
import torch.nn.functional as F
import xxhash
from mmengine.dist import all_gather
from torch import Tensor, nn

from grada_mm.datasets.splits import TrainingData
from grada_mm.teachers.ensemble.label_shift import compute_prior_logit_bias

_MAX_PRIOR_SAMPLES = 2048  # from which the class prior is measured
_SINKHORN_ITERATIONS = 3


class SoftLabels(nn.Module):
    """A running mean of the student's predictions for each image, starting from the teacher's (temporal ensembling).

    The class prior stays the teacher's, so that no class absorbs the others. A checkpoint holds the means.
    """

    key: Tensor  # a digest of the data that the means are for

    def __init__(self, sharpening: float) -> None:
        super().__init__()
        self.sharpening = sharpening  # a power, since a mean over many views is blurred
        self.register_buffer('key', torch.zeros(16, dtype=torch.uint8))
        self._means = torch.empty(0)

    def is_for_other(self, data: TrainingData) -> bool:
        return bool(self.key.any()) and not torch.equal(self.key.cpu(), _key(data))

    def reset(self) -> None:
        """Discard the means, so that `start` takes the teacher's probabilities."""
        self._means = torch.empty(0)

    def start(self, data: TrainingData, probabilities: Tensor, is_used: Tensor, ema_rate: float) -> None:
        """`ema_rate` is the fraction of a mean that each prediction replaces. A shot's label is never revised."""
        shots = F.one_hot(torch.from_numpy(data.shots.labels), probabilities.shape[1]).to(probabilities)
        self._first, self._ema_rate, self._initial = len(data.source), ema_rate, torch.cat([shots, probabilities])
        self._rates = ema_rate * (self._initial.amax(1, keepdim=True) < 1)
        self._sample = len(shots) + is_used.nonzero()[:_MAX_PRIOR_SAMPLES, 0].to(probabilities.device)
        self._class_prior = self._initial[self._sample].mean(0)
        if not len(self._means):
            self._means = self._initial.clone() if ema_rate else torch.empty(0)
        self._means = self._means.to(probabilities.device)
        self.key.copy_(_key(data))

    @torch.no_grad()
    def forward(self, numbers: Tensor, logits: Tensor) -> Tensor:
        """The labels of a batch's images, after the student's predictions for them are taken in."""
        rows = numbers - self._first
        if not self._ema_rate:
            return self._initial[rows]
        for seen, predictions in zip(all_gather(rows), all_gather(logits.float().softmax(1)), strict=True):
            revised = self._means[seen].lerp(predictions, self._rates[seen])
            self._means[seen] = torch.where(revised.isfinite(), revised, self._means[seen])  # fp16 may overflow
        bias = compute_prior_logit_bias(self._logits(self._sample), self._class_prior, _SINKHORN_ITERATIONS)
        return (self._logits(rows) + bias).softmax(1)

    def _logits(self, rows: Tensor) -> Tensor:
        return self.sharpening * self._means[rows].clamp_min(1e-9).log()

    def get_extra_state(self) -> Tensor:
        return self._means

    def set_extra_state(self, state: Tensor) -> None:
        self._means = state.clone()


def _key(data: TrainingData) -> Tensor:
    return torch.tensor(list(xxhash.xxh3_128_digest(str(data.digests()).encode())), dtype=torch.uint8)

"""Losses, each a short function of tensors."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from grada_mm.errors import unknown
from grada_mm.models.precision import in_fp32
from grada_mm.registry import MODELS

_TINY = 1e-12


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def diversity(logits: Tensor) -> Tensor:
    """The entropy of the batch's mean prediction."""
    mean = logits.softmax(1).mean(0)
    return -(mean * mean.clamp_min(_TINY).log()).sum()


def certainty(logits: Tensor) -> Tensor:
    """1 + exp(-entropy), detached: how MCC and CDAN weigh an image."""
    return 1 + torch.exp(-entropy(logits.detach()))


def margin(logits: Tensor) -> Tensor:
    """DARK's sample-wise weight (SDWR): the top probability less the second, detached."""
    top = logits.detach().softmax(1).topk(2, dim=1).values
    return top[:, 0] - top[:, 1]


def reverse_gradient(tensor: Tensor, strength: float = 1.0) -> Tensor:
    """The same values, with the gradient times -`strength`."""
    return tensor.detach() - strength * (tensor - tensor.detach())


def domain_loss(logits: Tensor, weights: Tensor | None = None) -> Tensor:
    """The source half's weighted mean BCE against 0, plus the target half's against 1."""
    source, target = logits.chunk(2)
    losses = F.softplus(torch.stack([source, -target]))
    weights = torch.ones_like(losses) if weights is None else weights.view_as(losses)
    return ((losses * weights).sum(1) / weights.sum(1)).sum()


def _kl(teacher_log: Tensor, student_log: Tensor) -> Tensor:
    return (teacher_log.exp() * (teacher_log - student_log)).sum(1).mean()


@MODELS.register_module()
@dataclass
class EdgeLoss:
    """GraDA's Eq. 4: the mean BCE of all B² edges against [y_i = y_j].

    `on='logits'` scores Ŝ. `on='adjacency'` scores S̃ as the equation is written, whose entries cannot approach 1.
    """

    on: str = 'logits'
    weight: float = 1.0

    def __post_init__(self) -> None:
        if self.on not in ('logits', 'adjacency'):
            raise unknown('edge loss input', self.on, ('logits', 'adjacency'))

    @in_fp32
    def __call__(self, edge_logits: Tensor, adjacency: Tensor, labels: Tensor) -> Tensor:
        same = (labels[:, None] == labels[None]).float()
        if self.on == 'adjacency':
            edge_logits = adjacency.logit(eps=1e-6)
        return self.weight * F.binary_cross_entropy_with_logits(edge_logits, same)


@MODELS.register_module()
@dataclass
class MCCLoss:
    """Minimum class confusion (Jin et al., 2020).

    p = softmax(logits / T),  w ∝ 1 + exp(-H(p)) with sum B, times any sample weights,
    M = pᵀ diag(w) p with each row divided by its sum,  loss = (ΣM - trace M) / C
    """

    temperature: float = 2.5
    weight: float = 1.0

    @in_fp32
    def __call__(self, logits: Tensor, sample_weights: Tensor | float = 1.0) -> Tensor:
        logits = logits / self.temperature
        probabilities = logits.softmax(1)
        weights = certainty(logits)
        weights = weights / weights.mean() * sample_weights
        confusion = (probabilities * weights[:, None]).T @ probabilities
        confusion = confusion / confusion.sum(1, keepdim=True).clamp_min(_TINY)
        return self.weight * (confusion.sum() - confusion.diagonal().sum()) / logits.shape[1]


@MODELS.register_module()
@dataclass
class DistillingLoss:
    """DARK's Distilling: the mean of w' CE(student, (p' + α/C) / (1 + α)), with p' the guide's detached softmax.

    `sdwr=False` drops w'. With `hard_threshold`, the target is the guide's class, where p' reaches the threshold.
    """

    smoothing: float = 0.1
    sdwr: bool = True
    hard_threshold: float | None = None

    @in_fp32
    def __call__(self, logits: Tensor, guide: Tensor) -> Tensor:
        probabilities = guide.detach().softmax(1)
        if self.hard_threshold is not None:
            confidence, labels = probabilities.max(1)
            return (F.cross_entropy(logits, labels, reduction='none') * (confidence >= self.hard_threshold)).mean()
        targets = (probabilities + self.smoothing / logits.shape[1]) / (1 + self.smoothing)
        return (F.cross_entropy(logits, targets, reduction='none') * (margin(guide) if self.sdwr else 1)).mean()


@MODELS.register_module()
@dataclass
class RefiningLoss:
    """DARK's Refining, in three terms: L_wcc, λ L_scc, and the bridge, the mean of w' w'' ‖p' - p''‖².

    λ = exp(-3 L_wcc), or 0 once L_wcc ≥ 1. With `linear_cap` β, λ = clamp(1 - L_wcc, 0, β).
    With `ramp_up`, the bridge's weight is exp(-5 (1 - t)²) in place of w' w''.
    """

    temperature: float = 2.5
    linear_cap: float | None = None
    ramp_up: bool = False

    @in_fp32
    def __call__(self, weak: Tensor, strong: Tensor, fraction: float) -> dict[str, Tensor]:
        confusion, weak_margin, strong_margin = MCCLoss(self.temperature), margin(weak), margin(strong)
        weak_confusion = confusion(weak, weak_margin)
        level = weak_confusion.detach()
        dynamic = (
            torch.exp(-3 * level) * (level < 1) if self.linear_cap is None else (1 - level).clamp(0, self.linear_cap)
        )
        bridge = math.exp(-5 * (1 - fraction) ** 2) if self.ramp_up else weak_margin * strong_margin
        return {
            'wcc': weak_confusion,
            'scc': dynamic * confusion(strong, strong_margin),
            'bridge': (bridge * (weak.softmax(1) - strong.softmax(1)).square().sum(1)).mean(),
        }


@MODELS.register_module()
@dataclass
class KDLoss:
    """Hinton et al. (2015): T² KL(softmax(teacher / T) ‖ softmax(student / T))."""

    temperature: float = 4.0

    @in_fp32
    def __call__(self, student: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
        teacher, student = ((logits / self.temperature).log_softmax(1) for logits in (teacher, student))
        return self.temperature**2 * _kl(teacher, student)


@MODELS.register_module()
@dataclass
class DKDLoss:
    """Decoupled KD (Zhao et al., 2022): T² (α KL over {label, rest} + β KL among the other classes)."""

    temperature: float = 4.0
    alpha: float = 1.0
    beta: float = 0.5

    @in_fp32
    def __call__(self, student: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
        others = torch.arange(student.shape[1] - 1, device=labels.device)
        others = others + (others >= labels[:, None])

        def parts(logits: Tensor) -> tuple[Tensor, Tensor]:
            logits = logits / self.temperature
            rest = logits.gather(1, others)
            binary = torch.cat([logits.gather(1, labels[:, None]), rest.logsumexp(1, keepdim=True)], 1)
            return binary.log_softmax(1), rest.log_softmax(1)

        binary, among_rest = map(_kl, parts(teacher), parts(student), strict=True)
        return self.temperature**2 * (self.alpha * binary + self.beta * among_rest)


@MODELS.register_module()
@dataclass
class DISTLoss:
    """DIST (Huang et al., 2022): T² (β (1 - ρ across classes) + γ (1 - ρ across the batch)), ρ being Pearson's."""

    temperature: float = 1.0
    beta: float = 2.0
    gamma: float = 2.0

    @in_fp32
    def __call__(self, student: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
        student, teacher = ((logits / self.temperature).softmax(1) for logits in (student, teacher))

        def distance(dim: int) -> Tensor:
            centred = (values - values.mean(dim, keepdim=True) for values in (student, teacher))
            return 1 - F.cosine_similarity(next(centred), next(centred), dim).mean()

        return self.temperature**2 * (self.beta * distance(1) + self.gamma * distance(0))

"""Corrections for a target whose class prior is not uniform."""

from collections.abc import Sequence

import torch
from torch import Tensor

from grada_mm.ops.agreement import compute_margins
from grada_mm.ops.ridge import compute_rms
from grada_mm.teachers.ensemble.alignment import AlignedFeatures


def compute_margin_ratio(uncentered: Sequence[AlignedFeatures]) -> float:
    """The mean margin of the source's scores, over that after centering the target.

    It is large where the target has very few classes, so that its mean is class information and not domain shift.
    """
    scores = torch.zeros_like(uncentered[0].source_scores)
    for features in uncentered:
        scores += features.source_scores / compute_rms(features.source_scores)
        scores += features.text_reliability * features.text_scores / compute_rms(features.text_scores)
    return float(compute_margins(scores).mean() / compute_margins(scores - scores.mean(0)).mean().clamp_min(1e-9))


def compute_centering_offset(scores: Tensor, probabilities: Tensor, prior: Tensor) -> Tensor:
    """What centering subtracted from `scores` because the classes are imbalanced: g · (prior − 1/C).

    g is the slope of the scores on the predicted class, with the soft labels `probabilities` as the instrument.
    """
    centered = probabilities - probabilities.mean(0)
    slope = (scores * centered).sum() / centered.gather(1, probabilities.argmax(1, keepdim=True)).sum().clamp_min(1)
    return slope.clamp_min(0) * (prior - 1 / len(prior))


def compute_prior_logit_bias(logits: Tensor, prior: Tensor, iterations: int) -> Tensor:
    """A bias for each class that moves the mean softmax of `logits` to `prior` (Sinkhorn's iteration)."""
    probabilities, scales = logits.softmax(1).clamp_min(1e-12), torch.ones_like(prior)
    for _ in range(iterations):
        scales = prior.clamp_min(1e-12) / ((probabilities @ scales).reciprocal() @ probabilities)
        scales /= scales.max()
    return scales.clamp_min(1e-30).log()

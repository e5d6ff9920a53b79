"""Fitting a student's Calibration to the target, without the target's labels."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from scipy.optimize import brentq
from torch import Tensor

from grada_mm.models.calibration import THRESHOLD, Calibration
from grada_mm.ops.ridge import Ridge

_MOST_ROWS = 8192  # that are fitted to. Rows are sorted by digest, so the first are a fair sample
_ANCHORS, _LEAST_ANCHORS_PER_CLASS = 1024, 4
_PENALTY = 0.3
_INTERCEPT = 3.0  # the constant feature, large enough to go all but unpenalised
_OUTLYING = 0.02  # the share of familiar images that the nearest anchor's similarity flags
_LEAST_ROWS = 20  # below which nothing can be called outlying
_FAMILIARITYS_PART = 0.7  # of the expected errors; the temperature accounts for the rest
_MIDPOINTS, _TEMPERATURES = (0.45, 0.9), (0.2, 20.0)


@torch.no_grad()
def calibrate(features: Tensor, logits: Tensor, familiarity: Tensor, accuracy: float | None) -> Calibration:
    """`familiarity` is the teacher's. The mean confidence for familiar images becomes `accuracy`, if that is known."""
    features, logits, familiarity = features[:_MOST_ROWS], logits[:_MOST_ROWS], familiarity[:_MOST_ROWS]
    is_familiar = familiarity >= min(THRESHOLD, float(familiarity.max()))
    known, logits = F.normalize(features[is_familiar]), logits[is_familiar]
    rows = _anchor_rows(logits)
    calibration = Calibration(known[rows])
    linear = _fit_linear(calibration, features, familiarity)[is_familiar]
    similarities = known @ calibration.anchors.T
    similarities[similarities > 1 - 1e-5] = -1  # no image is the anchor of itself or of its copies
    _fit_similarity(calibration, similarities.amax(1))
    held_out = calibration.lower_of(linear, similarities.amax(1))
    calibration.midpoint.fill_(_MIDPOINTS[0])
    if accuracy is not None:
        _fit_confidence(calibration, logits, held_out, accuracy)
    return calibration


def _anchor_rows(logits: Tensor) -> Tensor:
    """As many of each predicted class, so that a rare one is not unfamiliar."""
    labels, per_class = logits.argmax(1), max(_ANCHORS // logits.shape[1], _LEAST_ANCHORS_PER_CLASS)
    return torch.cat([(labels == label).nonzero()[:per_class, 0] for label in labels.unique()])


def _fit_linear(calibration: Calibration, features: Tensor, familiarity: Tensor) -> Tensor:
    """Returns each image's score from the regression on all the others."""
    centre = features.mean(0)
    radius = (features - centre).norm(dim=1).mean().clamp_min(1e-6)
    ridge = Ridge(F.pad((features - centre) / radius, (0, 1), value=_INTERCEPT), torch.ones(len(features)), _PENALTY)
    fitted = ridge.fit(familiarity[:, None])[:, 0]  # of the distance from 1
    calibration.linear.weight.copy_(fitted[:-1] / radius)
    calibration.linear.bias.copy_(1 + _INTERCEPT * fitted[-1] - fitted[:-1] @ centre / radius)
    return 1 + ridge.cross_validate(familiarity[:, None])[:, 0]


def _fit_similarity(calibration: Calibration, nearest: Tensor) -> None:
    """A line that takes an outlying image to the threshold, and reaches 1 halfway from there to a typical one."""
    outlying, typical = nearest.quantile(_OUTLYING), nearest.median()
    scale = 2 * (1 - THRESHOLD) / (typical - outlying).clamp_min(1e-3)
    is_enough = len(nearest) >= _LEAST_ROWS
    calibration.similarity_scale.fill_(scale if is_enough else 0)
    calibration.similarity_bias.fill_(THRESHOLD - scale * outlying if is_enough else 1)


def _fit_confidence(calibration: Calibration, logits: Tensor, familiarity: Tensor, accuracy: float) -> None:
    chance = 1 / logits.shape[1]
    above_chance = max(accuracy - chance, 0.01) / max(1 - chance, 0.01)

    def known_share(midpoint: float) -> float:
        calibration.midpoint.fill_(midpoint)
        return float(calibration.known_share(familiarity).mean())

    def confidence(log_temperature: float) -> float:
        calibration.temperature.fill_(math.exp(log_temperature))
        return float(calibration.probabilities(logits, familiarity).amax(1).mean())

    known_share(_solve(known_share, above_chance**_FAMILIARITYS_PART, *_MIDPOINTS))
    confidence(_solve(confidence, accuracy, *map(math.log, _TEMPERATURES)))


def _solve(falling: Callable[[float], float], wanted: float, low: float, high: float) -> float:
    """Where a falling function takes the wanted value, or the bound that comes closest."""
    if falling(low) <= wanted:
        return low
    if falling(high) >= wanted:
        return high
    return float(brentq(lambda value: falling(value) - wanted, low, high, xtol=1e-4))

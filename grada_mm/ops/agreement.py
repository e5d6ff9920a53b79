"""Agreement between predictions."""

import torch
from torch import Tensor


def compute_kappa(first: Tensor, second: Tensor) -> float:
    """Cohen's kappa of two label vectors: 0 for chance agreement, and 1 for equal labels."""
    num_classes = int(max(first.max(), second.max())) + 1
    frequencies = [labels.bincount(minlength=num_classes) / len(labels) for labels in (first, second)]
    return 1 - float((first != second).float().mean() / (1 - torch.dot(*frequencies)).clamp_min(1e-6))


def compute_margins(scores: Tensor) -> Tensor:
    """For each sample, the largest score minus the second largest."""
    first, second = scores.topk(2).values.T
    return first - second


def compute_accuracy_losses(scores: Tensor, probabilities: Tensor) -> Tensor:
    """For each sample, the points of expected accuracy that `scores` lose if `probabilities` are the true ones."""
    return 100 * (probabilities.amax(1) - probabilities.gather(1, scores.argmax(1, keepdim=True))[:, 0])

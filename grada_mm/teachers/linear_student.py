"""A linear head on a student's features, distilled from the teacher in closed form."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from grada_mm.ops.agreement import compute_accuracy_losses
from grada_mm.ops.ridge import Ridge, compute_balanced_weights, compute_class_means, compute_rms, stack_domains
from grada_mm.teachers.ensemble import DomainFeatures, TeacherOutput


@dataclass(frozen=True)
class LinearStudent:
    weight: Tensor
    bias: Tensor
    source_offset: Tensor  # moves the source's features into the target domain
    accuracy_gap: float  # points of expected accuracy below the teacher, on held-out groups of target images


def fit_linear_student(features: DomainFeatures, output: TeacherOutput) -> LinearStudent:
    """Ridge regression on the source's labels and the teacher's probabilities. `features` are of `output.subset`."""
    labels, probabilities, config = output.subset.source_labels, output.subset_probabilities, output.config
    num_classes = probabilities.shape[1]
    means = compute_class_means(features.source, labels, num_classes)
    offset = features.target.mean(0) - probabilities.mean(0) @ means
    center = means.mean(0) + offset
    centered = torch.cat([features.source + offset, features.target]) - center
    radius = centered.norm(dim=1).mean().clamp_min(1e-6)
    weights = torch.cat([compute_balanced_weights(labels), torch.ones(len(probabilities))])
    ridge = Ridge(
        stack_domains(*(centered / radius).split([len(labels), len(probabilities)])), weights, config.ridge / 2
    )
    coefficients, held_out = ridge.make_solver(F.one_hot(labels, num_classes).float(), output.groups)(probabilities)
    coefficients /= compute_rms(held_out) * config.temperature
    weight = coefficients[:-2].T / radius
    gap = float(compute_accuracy_losses(held_out, probabilities).mean())
    return LinearStudent(weight, coefficients[-1] - weight @ center, offset, gap)

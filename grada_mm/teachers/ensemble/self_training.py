"""Cross-validated self-training of one linear classifier on several extractors' features."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from grada_mm.ops.agreement import compute_accuracy_losses, compute_kappa
from grada_mm.ops.ridge import Ridge, Solver, compute_balanced_weights, compute_rms, stack_domains
from grada_mm.structures import NO_LABEL
from grada_mm.teachers.ensemble.alignment import AlignedFeatures, DomainFeatures
from grada_mm.teachers.ensemble.config import EnsembleConfig
from grada_mm.teachers.ensemble.label_shift import (
    compute_centering_offset,
    compute_margin_ratio,
    compute_prior_logit_bias,
)

_SINKHORN_ITERATIONS = 20
_KAPPA_FLOOR = 0.05  # keeps the ratio of two kappas finite

Features = Mapping[str, Tensor]  # by the extractor's name


@dataclass(frozen=True)
class LinearClassifier:
    weights: dict[str, Tensor]  # by the extractor's name
    bias: Tensor

    def predict(self, features: Features) -> Tensor:
        return sum((features[name] @ weights for name, weights in self.weights.items()), self.bias).softmax(1)


@dataclass(frozen=True)
class SelfTrainingResult:
    classifier: LinearClassifier
    probabilities: Tensor  # of the target, each from a fit without the image and its near duplicates
    extractor_weights: dict[str, float]
    source_scores: dict[str, Tensor]  # of the target, by each extractor's probe of the source alone
    evidence: list[tuple[float, Tensor]]  # for OOD detection: each scorer's weight, and each image's largest score


class SelfTrainingClassifier:
    """Steps 1 to 6 of docs/teacher.md.

    Args:
        features: Each extractor's features.
        source_labels: The class of each source image.
        num_classes: The number of classes.
        config: The teacher's settings.
        prior: The target's class prior, if the user has stated it.
    """

    def __init__(
        self,
        features: Mapping[str, DomainFeatures],
        source_labels: Tensor,
        num_classes: int,
        config: EnsembleConfig,
        prior: Tensor | None = None,
    ) -> None:
        self._features, self._source_labels, self._num_classes = features, source_labels, num_classes
        self._config, self._known_prior = config, prior

    def fit(self, target_labels: Tensor, groups: Tensor) -> SelfTrainingResult:
        """`target_labels` has NO_LABEL for an unlabelled image. Images of one group are held out together."""
        self._target_labels, self._groups, self._is_labelled = target_labels, groups, target_labels != NO_LABEL
        self._one_hot = F.one_hot(target_labels[self._is_labelled], self._num_classes).float()
        self._aligned, self._is_centered = self._align()
        self._text_scores = torch.stack([each.text_scores for each in self._aligned.values()]).sum(0)
        self._equal_weights = dict.fromkeys(self._aligned, 1 / len(self._aligned))
        self._shot_scores, self._source_weight = self._weigh_source()
        self._text_weight = self._config.names_weight * self._source_weight**0.5
        self._weights, self._solve = self._equal_weights, self._make_solver(self._equal_weights)
        if len(self._aligned) > 1:
            self._weights = self._weigh_extractors(self._self_train(self._known_prior, restarts=1).probabilities)
            self._solve = self._make_solver(self._weights)

        result = self._self_train(self._known_prior, self._config.restarts)
        if self._known_prior is None and self._is_centered and self._config.min_confidence_gain is not None:
            uniform = self._self_train(torch.full((self._num_classes,), 1 / self._num_classes), restarts=1)
            error, uniform_error = (1 - float(each.probabilities.amax(1).mean()) for each in (result, uniform))
            min_gain = max(self._config.min_confidence_gain, self._config.min_error_reduction * uniform_error)
            return result if uniform_error - error >= min_gain else uniform
        return result

    def _self_train(self, prior: Tensor | None, restarts: int) -> SelfTrainingResult:
        """The soft labels are constrained to `prior`. With None, it is estimated from them."""
        config, weights = self._config, self._weights
        probabilities = torch.full_like(self._text_scores, 1 / self._num_classes)
        for _ in range(restarts):
            source_scores = {
                name: each.source_scores + self._compute_offset(each.source_scores, probabilities, prior)
                for name, each in self._aligned.items()
            }
            text_offset = self._compute_offset(self._text_scores, probabilities, prior)
            text_scores = self._text_scores + text_offset
            scores = self._shot_scores.lerp(mix_scores(source_scores, weights), self._source_weight)
            probabilities, bias = self._assign(scores, text_scores, probabilities, prior)
            for _ in range(config.rounds):
                coefficients, scores = self._solve(self._balance(probabilities))
                probabilities, bias = self._assign(scores, text_scores, probabilities, prior)

        bias = bias + self._text_weight * text_offset / config.temperature
        classifier = self._fold(weights, coefficients / compute_rms(scores), bias)
        evidence = [(len(weights) * weights[name], scores.amax(1)) for name, scores in source_scores.items()]
        for each in self._aligned.values():
            evidence.append((each.text_reliability**2, (each.text_scores - each.text_bias).amax(1)))
        return SelfTrainingResult(classifier, probabilities, weights, source_scores, evidence)

    def _align(self) -> tuple[dict[str, AlignedFeatures], bool]:
        """The aligned features, and whether the target is centered on its own mean."""
        arguments = (self._source_labels, self._num_classes, self._config)
        aligned = {name: AlignedFeatures(each, *arguments) for name, each in self._features.items()}
        frozen = {name: each for name, each in aligned.items() if not self._features[name].is_fine_tuned}
        if compute_margin_ratio(list(frozen.values())) >= self._config.concentration_ratio:
            return frozen, False  # BatchNorm has centered a fine-tuned extractor's features already
        for each in aligned.values():
            each.center_target()
        return aligned, True

    def _weigh_source(self) -> tuple[Tensor, float]:
        """The scores of a probe of the labelled target images alone, and the source's weight against them."""
        labels = self._target_labels[self._is_labelled]
        if len(labels.unique()) < 2:
            return torch.zeros_like(self._text_scores), 1.0
        source_scores = {name: each.source_scores for name, each in self._aligned.items()}
        by_source = mix_scores(source_scores, self._equal_weights) + self._config.names_weight * self._text_scores
        target = F.pad(self._concatenate(self._equal_weights)[1], (0, 1), value=1)
        ridge = Ridge(target[self._is_labelled], torch.ones(len(labels)), self._config.ridge / 2)
        by_shots = ridge.cross_validate(self._one_hot, self._groups[self._is_labelled])
        source_kappa, shot_kappa = (
            max(compute_kappa(scores.argmax(1), labels), 0) + _KAPPA_FLOOR
            for scores in (by_source[self._is_labelled], by_shots)
        )
        scores = target @ ridge.fit(self._one_hot)
        return scores / compute_rms(scores), min(1, source_kappa / shot_kappa) ** self._config.override_exponent

    def _concatenate(self, weights: Mapping[str, float]) -> tuple[Tensor, Tensor]:
        """The source's and the target's features, whose inner products are the weighted sums of the extractors'."""
        source = torch.cat([weight**0.5 * self._aligned[name].source for name, weight in weights.items()], 1)
        return source, torch.cat([weight**0.5 * self._aligned[name].target for name, weight in weights.items()], 1)

    def _make_solver(self, weights: Mapping[str, float]) -> Solver:
        of_source = self._source_weight * compute_balanced_weights(self._source_labels)
        sample_weights = torch.cat([of_source, torch.where(self._is_labelled, self._config.shot_weight, 1.0)])
        ridge = Ridge(stack_domains(*self._concatenate(weights)), sample_weights, self._config.ridge)
        return ridge.make_solver(F.one_hot(self._source_labels, self._num_classes).float(), self._groups)

    def _weigh_extractors(self, probabilities: Tensor) -> dict[str, float]:
        """An extractor loses weight by its accuracy gap to the median one. None gains, as it may confirm itself."""
        held_out = [self._make_solver({name: 1})(probabilities)[1] for name in self._aligned]
        gaps = torch.stack([compute_accuracy_losses(scores, probabilities).mean() for scores in held_out])
        weights = ((gaps.quantile(0.5) - gaps).clamp_max(0) / self._config.tolerance).softmax(0)
        return dict(zip(self._aligned, weights.tolist(), strict=True))

    def _compute_offset(self, scores: Tensor, probabilities: Tensor, prior: Tensor | None) -> Tensor:
        offset = compute_centering_offset(scores, probabilities, probabilities.mean(0) if prior is None else prior)
        return self._config.shift_gain * offset if self._is_centered else torch.zeros_like(offset)

    def _assign(
        self, scores: Tensor, text_scores: Tensor, previous: Tensor, prior: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The next soft labels, and the logit bias that stands for the class prior."""
        logits = (scores / compute_rms(scores) + self._text_weight * text_scores) / self._config.temperature
        if prior is None:
            bias = (previous.sum(0) + self._config.prior_count).log()
        else:
            bias = compute_prior_logit_bias(logits, prior, _SINKHORN_ITERATIONS)
        probabilities = (logits + bias).softmax(1)
        probabilities[self._is_labelled] = self._one_hot
        return probabilities, bias

    def _balance(self, probabilities: Tensor) -> Tensor:
        """Regression targets in which a class gains nothing from its size, so that it cannot absorb another."""
        source_count = len(self._source_labels) / self._num_classes
        counts = source_count + probabilities.sum(0)
        targets = probabilities * counts.mean() / counts
        return targets - targets.mean(1, keepdim=True) + 1 / self._num_classes

    def _fold(self, weights: Mapping[str, float], coefficients: Tensor, bias: Tensor) -> LinearClassifier:
        """The last round as one linear classifier of the original features."""
        temperature, matrices = self._config.temperature, {}
        blocks = coefficients[:-2].split([each.target.shape[1] for each in self._aligned.values()])
        bias = bias + coefficients[-1] / temperature
        for (name, each), block in zip(self._aligned.items(), blocks, strict=True):
            matrix, offset = each.fold_alignment(weights[name] ** 0.5 * block)
            matrices[name] = (matrix + self._text_weight * each.text_weights) / temperature
            bias += (offset + self._text_weight * each.text_bias) / temperature
        return LinearClassifier(matrices, bias)


def mix_scores(scores: Features, weights: Mapping[str, float]) -> Tensor:
    """The weighted sum of the extractors' scores. Each of them, and the sum, has a root mean square of 1."""
    mixed = torch.stack([weights[name] * each / compute_rms(each) for name, each in scores.items()]).sum(0)
    return mixed / compute_rms(mixed)

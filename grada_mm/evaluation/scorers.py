"""Scorers rate a finished student without the target's labels, so that one of several can be chosen fairly."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr, softmax

from grada_mm.errors import GradaError
from grada_mm.registry import SCORERS

_MOST_IMAGES = 10_000  # of the target, where the work grows faster than their number
_BLOCK = 1_000  # rows of a similarity matrix at a time


@dataclass(frozen=True)
class Outputs:
    """A student's answers. The rows are sorted by a digest of each image, so the first few are a fair sample."""

    features: np.ndarray  # (N, width), before the head
    probabilities: np.ndarray  # (N, classes)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.features).all() and np.isfinite(self.probabilities).all())


@dataclass(frozen=True)
class LabelledOutputs(Outputs):
    labels: np.ndarray

    @property
    def is_correct(self) -> np.ndarray:
        return self.probabilities.argmax(1) == self.labels


class Scorer:
    """Higher is better. With `needs_source`, it is given source images that training never saw."""

    needs_source = False

    def __call__(self, target: Outputs, source: LabelledOutputs | None) -> float:
        raise NotImplementedError


def _entropy(probabilities: np.ndarray) -> np.ndarray:
    return entr(probabilities).sum(-1)


def _held_out(source: LabelledOutputs | None) -> LabelledOutputs:
    if source is None:
        raise GradaError('This scorer needs source images that training never saw. Set task.source_holdout.')
    return source


@SCORERS.register_module('source_validation')
class SourceValidation(Scorer):
    """The accuracy on held-out source images, in percent."""

    needs_source = True

    def __call__(self, target: Outputs, source: LabelledOutputs | None) -> float:
        return 100 * float(_held_out(source).is_correct.mean())


@SCORERS.register_module('entropy')
class Entropy(Scorer):
    """-mean H(p) on the target (Morerio et al., 2018). A student that gives every image one class scores best."""

    def __call__(self, target: Outputs, source: LabelledOutputs | None) -> float:
        return -float(_entropy(target.probabilities).mean())


@SCORERS.register_module('information_maximisation')
class InformationMaximisation(Scorer):
    """H(mean p) - mean H(p) on the target (Musgrave et al., 2022): sure of each image, and diverse over all."""

    def __call__(self, target: Outputs, source: LabelledOutputs | None) -> float:
        return float(_entropy(target.probabilities.mean(0)) - _entropy(target.probabilities).mean())


@SCORERS.register_module('soft_neighbourhood_density')
class SoftNeighbourhoodDensity(Scorer):
    """mean_i H(softmax over j ≠ i of cos(p_i, p_j) / temperature) on the target (Saito et al., 2021)."""

    def __init__(self, temperature: float = 0.05) -> None:
        if not isinstance(temperature, int | float) or not temperature > 0:
            raise GradaError(f"The scorer's temperature must be above 0, not {temperature!r}.")
        self.temperature = temperature

    def __call__(self, target: Outputs, source: LabelledOutputs | None) -> float:
        probabilities = target.probabilities[:_MOST_IMAGES]
        if len(probabilities) < 2:
            return 0.0
        unit = probabilities / np.linalg.norm(probabilities, axis=1, keepdims=True)
        entropies = []
        for start in range(0, len(unit), _BLOCK):
            similarity = unit[start : start + _BLOCK] @ unit.T / self.temperature
            np.fill_diagonal(similarity[:, start:], -np.inf)
            entropies.append(_entropy(softmax(similarity, axis=1)))
        return float(np.concatenate(entropies).mean())


@SCORERS.register_module('importance_weighted_validation')
class ImportanceWeightedValidation(Scorer):
    """The accuracy on held-out source images, each weighted by p_target / p_source (Sugiyama et al., 2007).

    That ratio is the odds of a logistic regression that tells the domains apart by the student's features.
    """

    needs_source = True

    def __call__(self, target: Outputs, source: LabelledOutputs | None) -> float:
        source = _held_out(source)
        weights = importance_weights(source.features, target.features[:_MOST_IMAGES])
        return 100 * float(weights @ source.is_correct)


def importance_weights(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """A weight for each source row. They sum to 1."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    features = StandardScaler().fit_transform(np.concatenate([source, target], dtype=np.float64))
    is_target = np.arange(len(features)) >= len(source)
    # Wide features separate any two domains. The penalty grows with the width, or one image would get all the weight.
    classifier = LogisticRegression(alpha=features.shape[1], class_weight='balanced', max_iter=1000)
    classifier.fit(features, is_target)
    return softmax(classifier.decision_function(features[~is_target]))

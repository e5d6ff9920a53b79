"""The ensemble's fit to feature matrices, and its stored form. Nothing here knows images."""

import io
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import combinations
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor

from grada_mm.errors import GradaError
from grada_mm.ops.agreement import compute_kappa
from grada_mm.ops.neighbors import NearestNeighborIndex, Neighbors
from grada_mm.structures import NO_LABEL
from grada_mm.teachers.ensemble.alignment import DomainFeatures
from grada_mm.teachers.ensemble.config import EnsembleConfig
from grada_mm.teachers.ensemble.ood_detection import compute_familiarity
from grada_mm.teachers.ensemble.self_training import (
    Features,
    LinearClassifier,
    SelfTrainingClassifier,
    SelfTrainingResult,
    mix_scores,
)

_FOLDS = 5
_MIN_IMAGES_PER_CLASS = 3  # in a smaller target, no image is called unfamiliar


@dataclass(frozen=True)
class Diagnostics:
    """Fractions of the familiar, unlabelled target images, from which the accuracy is estimated."""

    agreement: float | None  # between the extractors' probes of the source alone; None for a single extractor
    consensus: float  # of those probes together with the teacher
    purity: float  # Cohen's kappa between an image's class and its neighbors'
    confidence: float  # the teacher's, before calibration


@dataclass(frozen=True)
class EnsembleFit:
    """The tensors have a row for each target image that was fitted to, but for `held_out_probabilities`."""

    classifier: LinearClassifier
    probabilities: Tensor
    familiarity: Tensor
    groups: Tensor  # of similar images, which student selection holds out together
    held_out_probabilities: Tensor  # of each labelled image, from a fit without its label
    extractor_weights: dict[str, float]
    diagnostics: Diagnostics

    def to_tensor(self) -> Tensor:
        """Its bytes, since a state dict holds tensors alone."""
        torch.save(asdict(self), buffer := io.BytesIO())
        return torch.frombuffer(bytearray(buffer.getbuffer()), dtype=torch.uint8)

    @classmethod
    def from_tensor(cls, content: Tensor) -> EnsembleFit:
        fields = torch.load(io.BytesIO(content.cpu().numpy().tobytes()), weights_only=True)
        fields['classifier'] = LinearClassifier(**fields['classifier'])
        return cls(**fields | {'diagnostics': Diagnostics(**fields['diagnostics'])})


def embed_for_search(features: Features, reference: Features, weights: Mapping[str, float]) -> Tensor:
    """Unit vectors for nearest-neighbor search: the extractors' features, centered on the mean of `reference`."""
    parts = [weight**0.5 * F.normalize(features[name] - reference[name].mean(0)) for name, weight in weights.items()]
    return torch.cat(parts, 1)


def fit_ensemble(
    features: Mapping[str, DomainFeatures],
    source_labels: Tensor,
    target_labels: Tensor,
    is_unknown_class: Tensor,
    num_classes: int,
    config: EnsembleConfig,
    prior: Tensor | None = None,
) -> EnsembleFit:
    """Self-train on the target, and again without its unfamiliar images if it has any.

    Args:
        features: Each extractor's features.
        source_labels: The class of each source image.
        target_labels: The class of each labelled target image, and NO_LABEL for the others.
        is_unknown_class: Which target images the user has labelled as none of the classes.
        num_classes: The number of classes.
        config: The teacher's settings.
        prior: The target's class prior, if the user has stated it.
    """
    if is_unknown_class.all():
        raise GradaError('Every target image is labelled as none of the classes.')
    target = {name: each.target for name, each in features.items()}
    equal_weights = dict.fromkeys(features, 1 / len(features))
    index = NearestNeighborIndex(embed_for_search(target, target, equal_weights), config.neighbor_count)
    max_group_size = max(2, len(target_labels) // (2 * num_classes))  # so that no class is held out whole
    duplicates, neighbors = index.find_groups(config.duplicate_similarity, max_group_size), index.search_indexed()

    def self_train(is_used: Tensor, labels: Tensor) -> SelfTrainingResult:
        subset = {name: each.select_target(is_used) for name, each in features.items()}
        return SelfTrainingClassifier(subset, source_labels, num_classes, config, prior).fit(
            labels[is_used], duplicates[is_used]
        )

    result = self_train(torch.ones_like(is_unknown_class), target_labels)
    probabilities = result.probabilities
    given = torch.where(target_labels == NO_LABEL, torch.nan, 1.0).masked_fill(is_unknown_class, 0)
    familiarity = given.nan_to_num(1)
    if len(given) >= _MIN_IMAGES_PER_CLASS * num_classes:
        familiarity = compute_familiarity(result.evidence, probabilities.argmax(1), neighbors, given, config)
    is_familiar = familiarity >= config.min_familiarity
    if not is_familiar.all():
        result = self_train(is_familiar, target_labels)
        probabilities = result.classifier.predict(target).index_put((is_familiar,), result.probabilities)

    labelled = (target_labels != NO_LABEL).nonzero()[:, 0]
    held_out = probabilities.clone()
    for fold in range(min(_FOLDS, len(labelled))):
        indices = labelled[fold::_FOLDS]
        refit = self_train(is_familiar, target_labels.index_fill(0, indices, NO_LABEL))
        held_out[indices] = probabilities.index_put((is_familiar,), refit.probabilities)[indices]
    groups = index.find_groups(config.duplicate_similarity, max_group_size, links_nearest=True)
    diagnostics = _build_diagnostics(
        result, target_labels[is_familiar], _compute_purity(probabilities.argmax(1), neighbors)
    )
    return EnsembleFit(
        result.classifier, probabilities, familiarity, groups, held_out[labelled], result.extractor_weights, diagnostics
    )


def _compute_purity(labels: Tensor, neighbors: Neighbors) -> float:
    return compute_kappa(labels[:, None].expand_as(neighbors.indices).flatten(), labels[neighbors.indices].flatten())


def _build_diagnostics(result: SelfTrainingResult, target_labels: Tensor, purity: float) -> Diagnostics:
    is_counted = (target_labels == NO_LABEL) | (target_labels != NO_LABEL).all()
    confidence, labels = result.probabilities[is_counted].max(1)
    predictions = [scores[is_counted].argmax(1) for scores in result.source_scores.values()]
    agreements = [float(torch.eq(*pair).float().mean()) for pair in combinations(predictions, 2)]
    consensus = mix_scores(result.source_scores, result.extractor_weights)[is_counted].argmax(1)
    return Diagnostics(
        agreement=fmean(agreements) if agreements else None,
        consensus=float((consensus == labels).float().mean()),
        purity=purity,
        confidence=float(confidence.mean()),
    )

"""The ensemble as a Teacher: it extracts the features, fits once, and keeps the fit in checkpoints."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor, nn

from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.cache import Images
from grada_mm.datasets.class_priors import resolve_class_prior
from grada_mm.datasets.splits import TrainingData
from grada_mm.datasets.views import Jitter
from grada_mm.errors import GradaError
from grada_mm.models.encoders import Encoder
from grada_mm.ops.agreement import compute_kappa
from grada_mm.registry import MODELS, build_dataclass
from grada_mm.teachers.base import Teacher
from grada_mm.teachers.ensemble.alignment import AlignedFeatures, DomainFeatures
from grada_mm.teachers.ensemble.cascade import Cascade
from grada_mm.teachers.ensemble.config import EnsembleConfig
from grada_mm.teachers.ensemble.fitting import EnsembleFit, fit_ensemble
from grada_mm.teachers.ensemble.output import TeacherOutput
from grada_mm.teachers.ensemble.subset import Extractor, TeacherTrainingSubset
from grada_mm.teachers.features import embed_class_names, extract_normalized_features
from grada_mm.teachers.fine_tuning import FineTunedEncoder, FineTunedNetwork
from grada_mm.utils import distributed
from grada_mm.utils.console import announce

PROMPTS = ('a photo of a {}.', '{}')
FINE_TUNED = 'tuned'  # the name of the fine-tuned network among the extractors
_BLOCK_SIZE = 4096  # images predicted at a time
_KEY_BYTES = 16


@MODELS.register_module()
class EnsembleTeacher(nn.Module, Teacher):
    """A linear classifier of several extractors' features, self-trained on the target. See docs/teacher.md.

    Args:
        num_classes: The number of classes.
        input_size: The input size of `tuned_network`, unless that names its own.
        encoders: The configs of the frozen encoders, by name. None removes one.
        prompts: Templates for the class names, each with `{}`.
        tuning: The fields of FineTuningConfig, or None for no fine-tuned network.
        tuned_network: The config of the Classifier to fine-tune on the source.
        jitter: The fields of the Jitter that fine-tuning starts with.
        **config: The fields of EnsembleConfig.
    """

    config_class = EnsembleConfig

    def __init__(
        self,
        num_classes: int,
        input_size: int,
        encoders: dict[str, dict[str, Any] | None],
        prompts: Sequence[str] = PROMPTS,
        tuning: dict[str, Any] | None = None,
        tuned_network: dict[str, Any] | None = None,
        jitter: dict[str, float] | None = None,
        **config: Any,
    ) -> None:
        super().__init__()
        self.num_classes, self.prompts, self.config = num_classes, prompts, EnsembleConfig(**config)
        self.encoders: dict[str, Encoder] = {name: MODELS.build(each) for name, each in encoders.items() if each}
        if not self.encoders or FINE_TUNED in self.encoders:
            raise GradaError(f'model.encoders needs at least one encoder, and none may be named {FINE_TUNED!r}.')
        self.tuned = None
        if tuning is not None and tuned_network:
            self.tuned = FineTunedNetwork(
                tuned_network, tuning, build_dataclass(Jitter, jitter or {}, 'model.jitter'), num_classes, input_size
            )
        self._given_config = config  # without defaults, which a later release may change
        self._stored = torch.empty(0, dtype=torch.uint8)  # the key of a fit, then the fit
        self._fit: EnsembleFit | None = None

    def measure_zero_shot_agreement(self, data: TrainingData, inference: BatchInference) -> float:
        """Cohen's kappa on the target between zero-shot predictions and probes of the source. 0 without class names."""
        subset, kappas = self._make_subset(data), [0.0]
        for features in self._extract_frozen(subset, data.classes, inference).values():
            if features.text_embeddings is not None:
                aligned = AlignedFeatures(features, subset.source_labels, self.num_classes, self.config)
                aligned.center_target()
                kappas.append(compute_kappa(aligned.text_scores.argmax(1), aligned.source_scores.argmax(1)))
        return distributed.gather(max(kappas))[0]  # nodes may round differently

    def disable_fine_tuning(self) -> None:
        self.tuned = None

    def fit(self, data: TrainingData, inference: BatchInference, seed: int) -> None:
        """Reuses its fit, or that of a loaded checkpoint, if the data and the config are the same."""
        key = self._compute_key(data)
        is_stored = torch.equal(key, self._stored[:_KEY_BYTES])
        if self._fit and is_stored:
            return
        self._data, self._inference, self._subset = data, inference, self._make_subset(data)
        self._predictions: dict[str, tuple[Tensor, Tensor]] = {}
        for name in ('_features', '_cascade'):
            vars(self).pop(name, None)
        if self.tuned:
            self.tuned.fit(data.source, inference, seed)
        self._is_restored = is_stored
        if not is_stored:
            self._stored = torch.cat([key, self._fit_features().to_tensor()])
        self._fit = EnsembleFit.from_tensor(self._stored[_KEY_BYTES:])

    def _fit_features(self) -> EnsembleFit:
        """All ranks extract the features, and the first fits."""
        data, subset, prior = self._data, self._subset, None
        if self.config.class_prior is not None:
            prior = torch.from_numpy(resolve_class_prior(self.config.class_prior, data.classes, data.source.labels))
        labels = subset.source_labels, subset.target_labels, torch.from_numpy(np.isin(subset.digests, data.unfamiliar))
        fit = partial(fit_ensemble, self._features, *labels, self.num_classes, self.config, prior)
        announce('Fitting the teacher')
        return distributed.on_first_rank(fit)

    def predict(self, images: Images, inference: BatchInference, groups: list[np.ndarray] | None = None) -> Tensor:
        return self._predict_with_familiarity(images)[0]

    def get_output(self) -> TeacherOutput:
        assert self._fit
        fit, is_familiar = self._fit, self._fit.familiarity >= self.config.min_familiarity
        features = {name: each.select_target(is_familiar) for name, each in self._features.items()}
        target_familiarity = self._predict_with_familiarity(self._data.target)[1]
        return TeacherOutput(
            config=self.config,
            is_restored=self._is_restored,
            subset=self._subset.select_target(is_familiar),
            subset_probabilities=fit.probabilities[is_familiar],
            groups=fit.groups[is_familiar],
            frozen_features=[features[name] for name in self.encoders],
            fine_tuned_network=self.tuned.network if self.tuned else None,
            jitter=self.tuned.jitter if self.tuned else None,
            fine_tuned_features=features.get(FINE_TUNED),
            fine_tuned_weight=fit.extractor_weights.get(FINE_TUNED, 0) / max(fit.extractor_weights.values()),
            held_out_probabilities=fit.held_out_probabilities,
            diagnostics=fit.diagnostics,
            target_familiarity=target_familiarity,
            is_familiar=target_familiarity >= self.config.min_familiarity,
        )

    def weight_tags(self) -> dict[str, str]:
        tags = {FINE_TUNED: self.tuned.network.backbone.tag} if self.tuned else {}
        return tags | {f'teacher_{name}': encoder.tag for name, encoder in self.encoders.items()}

    def get_extra_state(self) -> Tensor:
        return self._stored

    def set_extra_state(self, state: Tensor) -> None:
        if not self._fit:  # else this run has its own
            self._stored = state.cpu().clone()

    def _compute_key(self, data: TrainingData) -> Tensor:
        encoders = {name: [each.tag, each.input_size] for name, each in self.encoders.items()}
        inputs = [data.digests(), data.classes, self._given_config, encoders, self.prompts, bool(self.tuned)]
        return torch.tensor(
            list(xxhash.xxh3_128_digest(json.dumps(inputs, sort_keys=True).encode())), dtype=torch.uint8
        )

    def _make_subset(self, data: TrainingData) -> TeacherTrainingSubset:
        return TeacherTrainingSubset.from_data(data, self.config.count_images_per_class(self.num_classes))

    def _extract_frozen(
        self, subset: TeacherTrainingSubset, classes: list[str], inference: BatchInference
    ) -> dict[str, DomainFeatures]:
        features = {}
        for name, encoder in self.encoders.items():
            features[name] = subset.extract(_make_extractor(encoder, inference))
            if encoder.has_text_encoder and self.prompts:
                embeddings = embed_class_names(encoder, classes, self.prompts)
                embeddings = F.pad(embeddings, (0, features[name].source.shape[1] - embeddings.shape[1]))
                features[name] = replace(features[name], text_embeddings=embeddings)
        return features

    def _list_extractors(self, domain: Images) -> dict[str, Extractor]:
        """For images of `domain`, from the cheapest to the costliest."""
        encoders = dict(self.encoders)
        if self.tuned:
            encoders[FINE_TUNED] = FineTunedEncoder(self.tuned.network, domain, self._inference)
        names = sorted(encoders, key=lambda name: encoders[name].relative_cost)
        return {name: _make_extractor(encoders[name], self._inference) for name in names}

    @cached_property
    def _features(self) -> dict[str, DomainFeatures]:
        features = self._extract_frozen(self._subset, self._data.classes, self._inference)
        if self.tuned:
            extractors = (
                self._list_extractors(domain)[FINE_TUNED] for domain in (self._data.target, self._data.source.images)
            )
            features[FINE_TUNED] = replace(self._subset.extract(*extractors), is_fine_tuned=True)
        return features

    @cached_property
    def _cascade(self) -> Cascade:
        assert self._fit
        subset_size = self.num_classes * self.config.count_images_per_class(self.num_classes)
        has_exits = self.config.cascade is not None and len(self._data.target) > subset_size
        features = {name: self._features[name].target for name in self._list_extractors(self._data.target)}
        return Cascade(self._fit, features, self.config, has_exits)

    def _predict_with_familiarity(self, images: Images) -> tuple[Tensor, Tensor]:
        """An image of the subset keeps its cross-validated probabilities."""
        assert self._fit
        if images.digest not in self._predictions:
            probabilities, familiarity = torch.empty(len(images), self.num_classes), torch.empty(len(images))
            fitted, indices = self._subset.locate(images)
            probabilities[fitted], familiarity[fitted] = (
                self._fit.probabilities[indices],
                self._fit.familiarity[indices],
            )
            others, extractors = np.setdiff1d(np.arange(len(images)), fitted), self._list_extractors(self._data.target)
            for start in range(0, len(others), _BLOCK_SIZE):
                block = others[start : start + _BLOCK_SIZE]
                probabilities[block], familiarity[block] = self._cascade.predict(images.take(block), extractors)
            self._predictions = {images.digest: (probabilities, familiarity)}
        return self._predictions[images.digest]


def _make_extractor(encoder: Encoder, inference: BatchInference) -> Extractor:
    return partial(extract_normalized_features, encoder, inference=inference)

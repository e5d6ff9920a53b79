"""Predicting images outside the training subset, without the costly extractors where the cheap ones suffice."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from grada_mm.datasets.cache import Images
from grada_mm.ops.agreement import compute_margins
from grada_mm.ops.neighbors import NearestNeighborIndex
from grada_mm.ops.ridge import Ridge, compute_class_means
from grada_mm.teachers.ensemble.config import EnsembleConfig
from grada_mm.teachers.ensemble.fitting import EnsembleFit, embed_for_search
from grada_mm.teachers.ensemble.self_training import Features
from grada_mm.teachers.ensemble.subset import Extractor
from grada_mm.utils import distributed


class EarlyExit:
    """A linear probe that imitates the ensemble from some of its features.

    It accepts an image whose margin is one at which its leave-one-out class is the ensemble's, and the image is
    familiar, for a fraction `config.cascade` of the subset. Such an image gets the mean output of its class.
    """

    def __init__(self, features: Tensor, probabilities: Tensor, familiarity: Tensor, config: EnsembleConfig) -> None:
        self._center, num_classes = features.mean(0), probabilities.shape[1]
        ridge = Ridge(self._normalize(features), torch.ones(len(features)), config.ridge / 2)
        self._coefficients, held_out = ridge.fit(probabilities), ridge.cross_validate(probabilities)
        labels, margins = held_out.argmax(1), compute_margins(held_out)
        is_correct = (labels == probabilities.argmax(1)) & (familiarity >= config.min_familiarity)
        ranked, order = margins.sort(descending=True)
        precision = is_correct[order].cumsum(0) / torch.arange(2, len(order) + 2)  # as if one more were wrong
        allowed = ranked[precision >= (config.cascade or 1)]
        self._min_margin = allowed[-1] if len(allowed) else torch.inf
        is_accepted = margins >= self._min_margin
        self._has_class = labels[is_accepted].bincount(minlength=num_classes) > 0
        self._probabilities = compute_class_means(probabilities[is_accepted], labels[is_accepted], num_classes)
        self._familiarity = compute_class_means(familiarity[is_accepted, None], labels[is_accepted], num_classes)[:, 0]

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each image, whether it is accepted, and if so its probabilities and familiarity."""
        scores = self._normalize(features) @ self._coefficients
        labels = scores.argmax(1)
        is_accepted = (compute_margins(scores) >= self._min_margin) & self._has_class[labels]
        return is_accepted, self._probabilities[labels], self._familiarity[labels]

    def _normalize(self, features: Tensor) -> Tensor:
        return F.pad(F.normalize(features - self._center), (0, 1), value=1)


class Cascade:
    """Runs one extractor after another. With `has_exits`, an EarlyExit follows each but the last.

    `features` are the subset's target features, from the cheapest extractor to the costliest.
    """

    def __init__(self, fit: EnsembleFit, features: Features, config: EnsembleConfig, has_exits: bool) -> None:
        self._fit, self._features, self._exits = fit, features, {}
        vectors = embed_for_search(features, features, fit.extractor_weights)
        self._index = NearestNeighborIndex(vectors, config.neighbor_count)
        for count, name in enumerate(list(features)[:-1] if has_exits else (), 1):
            available = torch.cat(list(features.values())[:count], 1)
            self._exits[name] = EarlyExit(available, fit.probabilities, fit.familiarity, config)

    def predict(self, images: Images, extractors: Mapping[str, Extractor]) -> tuple[Tensor, Tensor]:
        """Probabilities and familiarity."""
        probabilities, familiarity = torch.empty(len(images), len(self._fit.classifier.bias)), torch.empty(len(images))
        indices, features = torch.arange(len(images)), {}
        for name in self._features:
            features[name] = extractors[name](images.take(indices.numpy()))
            if early_exit := self._exits.get(name):
                is_accepted, probabilities[indices], familiarity[indices] = early_exit(
                    torch.cat(list(features.values()), 1)
                )
                remains = ~distributed.gather(is_accepted)[0]  # ranks share the next pass, and may round differently
                indices, features = indices[remains], {name: values[remains] for name, values in features.items()}
                if not len(indices):
                    return probabilities, familiarity
        probabilities[indices], familiarity[indices] = self.predict_features(features)
        return probabilities, familiarity

    def predict_features(self, features: Features) -> tuple[Tensor, Tensor]:
        """The whole ensemble's probabilities, and the familiarity of the nearest images in the subset."""
        neighbors = self._index.search(embed_for_search(features, self._features, self._fit.extractor_weights))
        return self._fit.classifier.predict(features), neighbors.average(self._fit.familiarity)

"""Finding the transforms of the jitter that erase the differences between the source's classes."""

from collections.abc import Callable
from dataclasses import asdict, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from grada_mm.datasets.batch_inference import BatchInference, evaluating
from grada_mm.datasets.sampling import rows_by_class
from grada_mm.datasets.splits import Split
from grada_mm.datasets.views import Jitter, Views
from grada_mm.models.classifier import Classifier
from grada_mm.ops.ridge import Ridge
from grada_mm.structures import random_for

_IMAGE_COUNT, _MIN_IMAGES_PER_CLASS, _MAX_CLASSES = 96, 4, 64
_ERROR_REPEATS = 2
_PENALTY = 0.3


class JitterCheck:
    """Measurements on a class-balanced sample of `source`, at `size` pixels."""

    def __init__(self, source: Split, inference: BatchInference, size: int) -> None:
        classes = list(rows_by_class(source.labels).values())[:_MAX_CLASSES]
        indices = np.concatenate([rows[: max(_IMAGE_COUNT // len(classes), _MIN_IMAGES_PER_CLASS)] for rows in classes])
        self._images, self._labels = (
            source.images.take(indices).streamed_at(size),
            torch.from_numpy(source.labels[indices]),
        )
        self._inference = replace(inference, crop=size)

    def measure_error(self, network: Classifier, jitter: Jitter) -> float:
        """The fraction of jittered images that `network` misclassifies."""
        with evaluating(network):
            return float(
                (self._apply(network, jitter, _ERROR_REPEATS).argmax(1) != self._labels.repeat(_ERROR_REPEATS))
                .float()
                .mean()
            )

    def find_erasing_transforms(
        self, network: Classifier, jitter: Jitter, min_accuracy: float, min_margin_ratio: float
    ) -> list[str]:
        """The transforms under which a linear probe of `network` keeps less than `min_margin_ratio` of its margin.

        The probe is trained on transformed images and scored on held-out original ones. If it scores less than
        `min_accuracy` when trained on the originals, its margins say little, and no transform is returned.
        """
        identity = Jitter(**dict.fromkeys(asdict(jitter), 0))
        with evaluating(network):
            original = self._apply(network.features, identity)
            reference = _compute_held_out_margins(original, original, self._labels)
            if (reference > 0).float().mean() < min_accuracy:
                return []
            transformed = {
                name: self._apply(network.features, replace(identity, **{name: magnitude}))
                for name, magnitude in asdict(jitter).items()
            }
        limit = min_margin_ratio * reference.mean()
        return [
            name
            for name, features in transformed.items()
            if _compute_held_out_margins(features, original, self._labels).mean() < limit
        ]

    def _apply(self, function: Callable[[Tensor], Tensor], jitter: Jitter, repeats: int = 1) -> Tensor:
        augment, rng = Views(self._inference.crop, flip=False, jitter=jitter), random_for('jitter check')

        def forward(pixels: Tensor) -> Tensor:
            return function(augment('jitter', pixels.permute(0, 2, 3, 1), rng))

        parts = repeats * self._inference.split(np.arange(len(self._images)))
        return torch.cat(list(self._inference.batches(forward, self._images, parts, 'Checking the jitter')))


def _compute_held_out_margins(training: Tensor, validation: Tensor, labels: Tensor) -> Tensor:
    """For each image in `validation`, its class's score minus the best other, by a probe without its training row."""
    centered = torch.cat([training, validation]) - validation.mean(0)
    features = F.pad(centered / centered[len(labels) :].norm(dim=1).mean().clamp_min(1e-6), (0, 1), value=1)
    weights, one_hot = F.pad(torch.ones(len(labels)), (0, len(labels))), F.one_hot(labels)
    images = torch.arange(len(labels)).repeat(2)
    scores = Ridge(features, weights, _PENALTY).cross_validate(one_hot.repeat(2, 1).float(), images)[len(labels) :]
    return scores[one_hot.bool()] - scores.masked_fill(one_hot.bool(), -torch.inf).amax(1)

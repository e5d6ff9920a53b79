"""GraDA's teacher: a classifier that learns beside the student."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.cache import Images
from grada_mm.datasets.splits import TrainingData
from grada_mm.errors import GradaError
from grada_mm.models.classifier import Classifier
from grada_mm.models.encoders import BackboneEncoder
from grada_mm.registry import MODELS
from grada_mm.structures import Batch
from grada_mm.teachers.base import Teacher
from grada_mm.teachers.features import extract_features


@MODELS.register_module()
class NetworkTeacher(Classifier, Teacher):
    """Its head sees a group of images at a time, as it saw a batch in training.

    If it is `frozen`, only the head learns. The backbone then sees each image once, whole, and its features are cached.
    """

    def __init__(self, num_classes: int, input_size: int, frozen: bool = False, **classifier: Any) -> None:
        super().__init__(num_classes=num_classes, input_size=input_size, **classifier)
        self.frozen = frozen
        if frozen and self.neck:
            raise GradaError('A frozen teacher cannot have a neck, which would not learn. Drop one of the two.')
        if frozen:
            self.backbone.requires_grad_(False)

    def fit(self, data: TrainingData, inference: BatchInference, seed: int) -> None:
        """The algorithm's losses train it at every step, so only a frozen backbone has work to do first."""
        if self.frozen:
            features = [self._image_features(images, inference) for images in data.numbered_parts]
            self._cached = torch.cat(features).to(inference.hardware.device)

    def batch_features(self, *batches: Batch) -> tuple[Tensor, ...]:
        if self.frozen:
            return tuple(self._cached[batch.numbers] for batch in batches)
        return self.joint_features(*(batch.images for batch in batches))

    def predict(self, images: Images, inference: BatchInference, groups: list[np.ndarray] | None = None) -> Tensor:
        groups = groups or inference.split(np.arange(len(images)))
        rows = torch.as_tensor(np.concatenate(groups))
        features = self._image_features(images, inference)[rows].to(inference.hardware.device)
        logits = [self.head(group) for group in features.split([len(group) for group in groups])]
        return torch.cat(logits).softmax(1).cpu()[rows.argsort()]

    def _image_features(self, images: Images, inference: BatchInference) -> Tensor:
        if self.frozen:
            return extract_features(BackboneEncoder(self), images, inference)
        return inference(self.features, images)

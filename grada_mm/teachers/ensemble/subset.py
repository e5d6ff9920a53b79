"""The images that the teacher is fitted to."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from grada_mm.datasets.cache import Images
from grada_mm.datasets.sampling import rows_by_class
from grada_mm.datasets.splits import Split, TrainingData
from grada_mm.structures import NO_LABEL
from grada_mm.teachers.ensemble.alignment import DomainFeatures

Extractor = Callable[[Images], Tensor]


@dataclass(frozen=True)
class TeacherTrainingSubset:
    """Its target-domain samples are the shots, then the unlabelled images. Each content occurs once among them."""

    source: Split
    shots: Split
    target: Images

    @classmethod
    def from_data(cls, data: TrainingData, images_per_class: int) -> TeacherTrainingSubset:
        """Splits are sorted by digest, so their first images are an unbiased sample."""
        source = np.concatenate([indices[:images_per_class] for indices in rows_by_class(data.source.labels).values()])
        shots = np.unique(data.shots.images.digests, return_index=True)[1]
        digests, target = np.unique(data.target.digests, return_index=True)
        is_used = (np.arange(len(target)) < images_per_class * len(data.classes)) | np.isin(digests, data.unfamiliar)
        target = target[is_used & ~np.isin(digests, data.shots.images.digests)]
        return cls(data.source.take(np.sort(source)), data.shots.take(shots), data.target.take(target))

    @property
    def digests(self) -> np.ndarray:
        return np.concatenate([self.shots.images.digests, self.target.digests])

    @property
    def source_labels(self) -> Tensor:
        return torch.from_numpy(self.source.labels)

    @property
    def target_labels(self) -> Tensor:
        return F.pad(torch.from_numpy(self.shots.labels), (0, len(self.target)), value=NO_LABEL)

    def extract(self, extractor: Extractor, source_extractor: Extractor | None = None) -> DomainFeatures:
        target = [extractor(images) for images in (self.shots.images, self.target) if len(images)]
        return DomainFeatures((source_extractor or extractor)(self.source.images), torch.cat(target))

    def select_target(self, is_selected: Tensor) -> TeacherTrainingSubset:
        """`is_selected` has an entry for each target-domain sample, and is true for every shot."""
        return replace(self, target=self.target.take(np.flatnonzero(is_selected[len(self.shots) :])))

    def locate(self, images: Images) -> tuple[np.ndarray, np.ndarray]:
        """The indices of those `images` that are target-domain samples, and their indices among the samples."""
        by_digest = {digest: index for index, digest in enumerate(self.digests.tolist())}
        indices = np.array([by_digest.get(digest, -1) for digest in images.digests.tolist()], dtype=np.int64)
        return np.flatnonzero(indices >= 0), indices[indices >= 0]

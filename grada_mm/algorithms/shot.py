"""Source hypothesis transfer (Liang et al., 2020), which adapts without the source's images."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call

from grada_mm.algorithms.base import Algorithm, Losses, TeacherInput
from grada_mm.datasets.loader import Batches
from grada_mm.datasets.splits import TrainingData
from grada_mm.errors import GradaError, require_number, require_whole
from grada_mm.models.losses import diversity, entropy
from grada_mm.registry import MODELS
from grada_mm.structures import Progress, Stream
from grada_mm.teachers.selectors import ThresholdSelector

_SOURCE_SMOOTHING = 0.1
_CENTROID_TEMPERATURE = 0.05  # turns cosines into confidences, and changes no label


@MODELS.register_module()
class SHOT(Algorithm):
    """The first `source_episodes` train a source model; a task without a source has none. Then the head is frozen.

    The backbone learns to make each target image's class sure and the batch's classes diverse, and, by `weight`, to
    follow the nearest class centroid. The centroids are this method's teacher.
    """

    has_teacher = True
    unused = ('threshold', 'selector')  # every target image has a label

    def __init__(self, source_episodes: int = 2, weight: float = 0.3, **common: Any) -> None:
        super().__init__(**common)
        require_number('model.weight', weight)
        require_whole('model.source_episodes', source_episodes, 0)
        self.source_episodes, self.weight = source_episodes, weight
        self.selector = ThresholdSelector(0)

    def check(self, data: TrainingData) -> None:
        if not len(data.source):
            self.source_episodes = 0
        self.labels_first = not self.source_episodes

    def check_run(self, episodes: int, has_weights: bool) -> None:
        if self.source_episodes >= episodes:
            raise GradaError(
                f'SHOT would never adapt: model.source_episodes is {self.source_episodes}, and train_cfg.episodes, '
                f'which counts those too, is {episodes}. Lower the first or raise the second.'
            )
        if not self.source_episodes and not has_weights:
            raise GradaError(
                'With model.source_episodes=0, SHOT would freeze an untrained head. Name a student in load_from.'
            )

    def streams(self, batch_size: int, episode: int) -> dict[str, Stream]:
        if episode < self.source_episodes:
            return {'labelled': Stream('labelled', batch_size, (self.view,))}
        return {'target': Stream('selected', batch_size, (self.view,))}

    def forward(self, phase: str, batches: Batches, progress: Progress) -> Losses:
        if 'labelled' in batches:
            labelled = batches['labelled']
            smoothed = F.one_hot(labelled.labels, self.num_classes) * (1 - _SOURCE_SMOOTHING)
            smoothed += _SOURCE_SMOOTHING / self.num_classes
            return {'student_ce': self.student.loss(self.student(labelled.images), smoothed)}
        target, head = batches['target'], self.student.head
        frozen = {name: parameter.detach() for name, parameter in head.named_parameters()}
        logits = functional_call(head, frozen, self.student.features(target.images))
        return {
            'student_entropy': entropy(logits).mean(),
            'student_diversity': -diversity(logits),
            'student_ce': self.weight * self.student.loss(logits, target.labels),
        }

    def teach(self, request: TeacherInput, /) -> Tensor:
        inference, target = request.inference, request.data.target
        features = inference(self.student.features, target)
        probabilities = self.student.head(features.to(inference.hardware.device)).softmax(1).cpu()
        asked = features if request.images.digest == target.digest else inference(self.student.features, request.images)
        return (centroid_cosines(features, probabilities, asked) / _CENTROID_TEMPERATURE).softmax(1)


def centroid_cosines(features: Tensor, probabilities: Tensor, asked: Tensor) -> Tensor:
    """From `asked` to class centroids of `features`, which are weighted by probability and then refined once."""
    features, asked = F.normalize(features, dim=1), F.normalize(asked, dim=1)
    rough = F.normalize(probabilities.T @ features, dim=1)
    members = F.one_hot((features @ rough.T).argmax(1), len(rough)).float()
    refined = F.normalize(members.T @ features, dim=1)
    return (asked @ refined.T).masked_fill(members.sum(0) == 0, -torch.inf)

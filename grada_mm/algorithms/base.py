"""What the engine asks of a method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmengine.model import BaseDataPreprocessor, BaseModel
from mmengine.optim import OptimWrapper
from torch import Tensor

from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.cache import Images
from grada_mm.datasets.loader import Batches
from grada_mm.datasets.splits import TrainingData
from grada_mm.errors import GradaError
from grada_mm.models.classifier import Classifier
from grada_mm.registry import MODELS
from grada_mm.structures import Progress, Stream
from grada_mm.teachers.ensemble import TeacherOutput
from grada_mm.teachers.selectors import Selector, ThresholdSelector

Losses = dict[str, Tensor]


@dataclass(frozen=True)
class TeacherInput:
    """Images for a teacher to label."""

    images: Images
    groups: list[np.ndarray]  # the rows that share a batch, for a teacher that looks at its batch
    data: TrainingData
    inference: BatchInference
    seed: int


@dataclass(frozen=True)
class Step:
    """What `train_step` gets."""

    batches: Batches
    progress: Progress
    loss_weight: int = 1  # above 1 where the wrapper averages phases that are meant to add up


class Algorithm(BaseModel):
    """A method names its streams, gives the losses of each phase, and keeps the deployed model as `student`.

    With a `selector`, the target is labelled after each episode, by the teacher if there is one and else by the
    student, and the selected images join the `combined` pool. `threshold` is short for a ThresholdSelector. `view` is
    the augmentation of the default streams.
    """

    phases: tuple[str, ...] = ('main',)  # one optimiser step each, in turn, in every iteration
    has_teacher = False  # a Teacher as `teacher`, or else a `teach` of the method's own
    labels_first = False  # label the target before the first episode too
    unused: tuple[str, ...] = ()  # those of `threshold`, `selector` and `view` that the method refuses
    teacher: Any

    def __init__(
        self,
        student: dict[str, Any],
        num_classes: int | None = None,
        crop: int | None = None,
        threshold: float | None = None,
        selector: dict[str, Any] | None = None,
        view: str | None = None,
        data_preprocessor: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(data_preprocessor or BaseDataPreprocessor())
        self.num_classes: int = num_classes or self.data_preprocessor.num_classes
        self.crop: int = crop or self.data_preprocessor.crop
        given = {'threshold': threshold, 'selector': selector, 'view': view}
        self.refuse(**{name: given[name] for name in self.unused})
        self.threshold, self.view = threshold, view or 'weak'
        self.selector = _build_selector(selector, threshold)
        self._is_teacher_fitted = self._is_compiled = False
        # Built first, so that its initial weights do not depend on the method.
        self.student = self.build_classifier(student)

    def refuse(self, reason: str = '', /, **settings: Any) -> None:
        """Raise a GradaError if any of these settings, which would have no effect, is given."""
        for name, value in settings.items():
            if value is not None:
                raise GradaError(f'model.{name} has no effect on {type(self).__name__}{reason}. Set it to None.')

    def build_classifier(self, config: dict[str, Any]) -> Classifier:
        return MODELS.build(config, default_args={'num_classes': self.num_classes, 'input_size': self.crop})

    def check(self, data: TrainingData) -> None:
        """Raise a GradaError if the method cannot learn from this data."""

    def check_run(self, episodes: int, has_weights: bool) -> None:
        """After `check`: refuse a run of this length, or one whose student starts without trained weights."""

    def prepare(self, data: TrainingData, inference: BatchInference, seed: int, is_resumed: bool) -> None:
        """Work that comes before the first step. A resumed run has its weights already."""

    def finish_episode(self, data: TrainingData, inference: BatchInference) -> None:
        """Work that comes after an episode's last step, before the networks are scored and saved."""

    def streams(self, batch_size: int, episode: int) -> dict[str, Stream]:
        return {'labelled': Stream('combined', batch_size, (self.view,))}

    def forward(self, phase: str, batches: Batches, progress: Progress) -> Losses:  # type: ignore[override]
        """The named terms whose sum this phase minimises."""
        raise NotImplementedError

    def fit_teacher(self, data: TrainingData, inference: BatchInference, seed: int) -> None:
        """Only the first call works."""
        if not self._is_teacher_fitted:
            with torch.enable_grad():
                self.teacher.fit(data, inference, seed)
            self._is_teacher_fitted = True

    def teach(self, request: TeacherInput, /) -> Tensor:
        """The teacher's class probabilities."""
        self.fit_teacher(request.data, request.inference, request.seed)
        return self.teacher.predict(request.images, request.inference, request.groups)

    def get_teacher_output(self) -> TeacherOutput | None:
        """After `prepare`: what a teacher that is fitted once found out about the target."""
        return None

    def estimate_accuracy_gap(self, inference: BatchInference) -> float | None:
        """After `prepare`: the points by which a linear probe of the student's initial features trails the teacher."""
        return None

    @property
    def pseudo_labelling(self) -> bool:
        return self.selector is not None

    def select(self, probabilities: Tensor, progress: Progress) -> Tensor:
        """Each image's pseudo-label, or NO_LABEL."""
        return self.selector(probabilities, progress) if self.selector else probabilities.argmax(1)

    def classifiers(self) -> dict[str, Classifier]:
        return {name: child for name, child in self.named_children() if isinstance(child, Classifier)}

    def weight_tags(self) -> dict[str, str]:
        return {name: network.backbone.tag for name, network in self.classifiers().items()}

    def init_weights(self) -> None:
        """Networks are initialised when built. MMEngine's pass would re-randomise parts of a pretrained timm model."""

    def compile_training(self, mode: str) -> None:
        for network in self.modules():
            if isinstance(network, Classifier):
                network.compile_training(mode)
        self._is_compiled = True

    def train_step(  # type: ignore[override]
        self, data: Step, optim_wrapper: OptimWrapper, forward: Callable[..., Losses] | None = None
    ) -> Losses:
        """Update for each phase, through `forward` if given. Returns all terms, detached and still on the device."""
        terms: Losses = {}
        for phase in self.phases:
            if self._is_compiled:
                torch.compiler.cudagraph_mark_step_begin()
            with optim_wrapper.optim_context(self):
                losses = (forward or self)(phase, data.batches, data.progress)
            optim_wrapper.update_params(data.loss_weight * torch.stack(list(losses.values())).sum())
            terms |= {name: loss.detach() for name, loss in losses.items()}
        return terms

    def cached_features(self, images: Images, inference: BatchInference) -> Tensor | None:
        """The student's features, if the method has them without running its backbone."""
        return None

    def val_step(self, data: Any) -> Tensor:  # type: ignore[override]
        """The student's class probabilities for RGB images of 0 to 255, (N, 3, H, W), or a dict with such `inputs`."""
        return self.student(data['inputs'] if isinstance(data, dict) else data).float().softmax(1)

    def test_step(self, data: Any) -> Tensor:  # type: ignore[override]
        return self.val_step(data)

    def check_losses_used(self) -> None:
        """After a step: refuse a head's `loss` that the method did not call."""
        for name, network in self.classifiers().items():
            is_trained = any(parameter.requires_grad for parameter in network.head.parameters())
            if is_trained and network.criterion is not None and not network.has_used_criterion:
                raise GradaError(f'model.{name}.head.loss has no effect on {type(self).__name__}. Set it to None.')


def _build_selector(config: dict[str, Any] | None, threshold: float | None) -> Selector | None:
    if config and threshold is not None:
        raise GradaError('model.threshold has no effect beside a model.selector. Set it to None.')
    if config:
        return MODELS.build(config)
    return None if threshold is None else ThresholdSelector(threshold)

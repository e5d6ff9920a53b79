"""What an algorithm asks of a teacher."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.cache import Images
from grada_mm.datasets.splits import TrainingData
from grada_mm.errors import GradaError
from grada_mm.registry import MODELS, accepted_by

if TYPE_CHECKING:
    from grada_mm.teachers.ensemble import TeacherOutput


class Teacher(ABC):
    """Fitted once, then asked about any images. If it is also an `nn.Module`, checkpoints hold its state.

    Its constructor gets `num_classes` and `input_size` if it names them.
    """

    @abstractmethod
    def fit(self, data: TrainingData, inference: BatchInference, seed: int) -> None:
        """Called once in each process, before the first `predict` and after any checkpoint is loaded."""

    @abstractmethod
    def predict(self, images: Images, inference: BatchInference, groups: list[np.ndarray] | None = None) -> Tensor:
        """Class probabilities on the CPU. `groups` are the rows that share a batch, for a teacher that looks at it."""

    def get_output(self) -> TeacherOutput | None:
        """After `fit`: the diagnostics that `adapt` can use, if the teacher has them."""
        return None

    def weight_tags(self) -> dict[str, str]:
        """The name of each pretrained network that it uses, for a run's results."""
        return {}


def teacher_type(config: dict[str, Any]) -> str:
    """A config may name a NetworkTeacher as the `Classifier` that it is."""
    return 'NetworkTeacher' if config['type'] == 'Classifier' else config['type']


def build_teacher(config: dict[str, Any], num_classes: int, input_size: int) -> Teacher:
    name = teacher_type(config)
    kind = MODELS.get(name)
    if not (isinstance(kind, type) and issubclass(kind, Teacher)):
        raise GradaError(f'model.teacher must be a Teacher or a Classifier, and {name} is neither.')
    sizes = accepted_by(kind, num_classes=num_classes, input_size=input_size)
    return MODELS.build({**config, 'type': name}, default_args=sizes)

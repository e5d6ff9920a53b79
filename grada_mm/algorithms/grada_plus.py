"""GraDA+: a teacher that is fitted once gives soft labels to a student that sees jittered images."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grada_mm.algorithms.base import Algorithm, Losses
from grada_mm.algorithms.soft_labels import SoftLabels
from grada_mm.datasets.batch_inference import BatchInference, evaluating
from grada_mm.datasets.cache import Images
from grada_mm.datasets.loader import Batches
from grada_mm.datasets.splits import TrainingData
from grada_mm.datasets.views import Jitter
from grada_mm.errors import GradaError, require_number, unknown
from grada_mm.models.heads import LinearHead
from grada_mm.registry import MODELS, accepted_by, build_dataclass
from grada_mm.structures import NO_LABEL, Progress, Stream
from grada_mm.teachers.base import build_teacher, teacher_type
from grada_mm.teachers.ensemble import TeacherOutput
from grada_mm.teachers.features import extract_backbone_features
from grada_mm.teachers.fine_tuning import update_batch_norm_statistics
from grada_mm.teachers.linear_student import fit_linear_student


@MODELS.register_module()
class GraDAPlus(Algorithm):
    """Distills a teacher that is fitted once. The loss is CE(target, soft labels) + `source_weight` · CE(source).

    Args:
        teacher: The config of a Teacher that needs no gradients.
        encoders: Passed to an EnsembleTeacher, as are `prompts`, `tuning` and `tuned_network`.
        tuned_network: By default a copy of the student, which then starts from it.
        frozen: The key of the encoder that is also the student's backbone. Only the head is trained then.
        jitter: The fields of Jitter, for the student and for fine-tuning.
        source_weight: Of the source's loss, against 1 for the target's.
        source_fraction: Of each batch.
        ema_rate: How far a soft label moves to the student's prediction at each visit, if the fine-tuned network has
            the largest weight in the teacher.
        sharpening: The power to which such a moving average is raised.
        **common: The arguments of Algorithm.
    """

    has_teacher = True
    labels_first = True
    pseudo_labelling = True
    unused = ('threshold',)

    def __init__(
        self,
        teacher: dict[str, Any],
        encoders: dict[str, dict[str, Any] | None] | None = None,
        tuning: dict[str, Any] | None = None,
        tuned_network: dict[str, Any] | None = None,
        frozen: str | None = None,
        prompts: Sequence[str] | None = None,
        jitter: dict[str, float] | None = None,
        source_weight: float = 0.5,
        source_fraction: float = 0.25,
        ema_rate: float = 0.4,
        sharpening: float = 2.0,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        for name, value in {'source_weight': source_weight, 'sharpening': sharpening}.items():
            require_number(f'model.{name}', value)
        for name, value in {'source_fraction': source_fraction, 'ema_rate': ema_rate}.items():
            require_number(f'model.{name}', value, 1)
        self.source_weight, self.source_fraction, self.ema_rate = source_weight, source_fraction, ema_rate
        self.jitter = build_dataclass(Jitter, jitter or {}, 'model.jitter')
        teacher_class = MODELS.get(teacher_type(teacher))
        if accepted_by(teacher_class, encoders=encoders):
            inputs = {'encoders': encoders or {}, 'tuning': tuning, 'tuned_network': tuned_network or common['student']}
            teacher = inputs | {'jitter': jitter} | ({} if prompts is None else {'prompts': prompts}) | teacher
        else:
            unused = {'encoders': encoders, 'tuning': tuning, 'tuned_network': tuned_network, 'prompts': prompts}
            self.refuse(f' with a {teacher["type"]}', frozen=frozen, **unused)
        if tuning is None:
            self.refuse(' without model.tuning', tuned_network=tuned_network)
        self.teacher = build_teacher(teacher, self.num_classes, self.crop)
        if any(parameter.requires_grad for parameter in getattr(self.teacher, 'parameters', list)()):
            raise GradaError(f'GraDA+ fits its teacher once, so it cannot train a {teacher["type"]}.')
        self.frozen, self.starts_tuned = frozen, tuning is not None and not tuned_network and not frozen
        if frozen:
            self._freeze_student(frozen)
        self.soft_labels = SoftLabels(sharpening)
        self._output: TeacherOutput | None = None

    def _freeze_student(self, name: str) -> None:
        if name not in self.teacher.encoders:
            raise unknown('encoder in model.frozen', name, self.teacher.encoders)
        encoder, student = self.teacher.encoders[name], self.student
        if student.neck or not isinstance(student.head, LinearHead):
            raise GradaError('model.frozen needs a student with a LinearHead and no neck.')
        backbones = {pooling: _identify_backbone(config) for pooling, config in encoder.list_backbones().items()}
        poolings = [
            pooling for pooling, each in backbones.items() if each == _identify_backbone(student.recipe['backbone'])
        ]
        if not poolings or student.normalise.size != encoder.input_size:
            raise GradaError(
                f'model.frozen={name!r} needs a student of {encoder.input_size} px '
                f'whose backbone is one of {list(backbones.values())}.'
            )
        self._pooling = poolings[0]
        student.backbone.requires_grad_(False)

    def prepare(self, data: TrainingData, inference: BatchInference, seed: int, is_resumed: bool) -> None:
        self.fit_teacher(data, inference, seed)
        probabilities = self.teacher.predict(data.target, inference)
        self._output = output = self.teacher.get_output()
        self._is_familiar = output.is_familiar if output else torch.ones(len(probabilities), dtype=torch.bool)
        has_new_teacher = output is not None and not output.is_restored
        is_new_round = is_resumed and (has_new_teacher or self.soft_labels.is_for_other(data))
        ema_rate = 0.0
        if output:
            self.jitter = output.jitter or self.jitter
        if output and self.frozen:
            self._prepare_frozen(output, data, inference, fits_head=not is_resumed or is_new_round)
        elif output and output.fine_tuned_network and self.starts_tuned:
            ema_rate = self.ema_rate * output.fine_tuned_weight**2  # where it has no weight, the student is the worse
            if not is_resumed:
                self.student.load_state_dict(output.fine_tuned_network.state_dict())
        if is_new_round and ema_rate:  # the student keeps what it learnt in the previous round
            with evaluating(self.student):
                probabilities = probabilities.lerp(inference(self.student, data.target).softmax(1), ema_rate)
        if is_new_round:
            self.soft_labels.reset()
        self.soft_labels.start(data, probabilities.to(inference.hardware.device), self._is_familiar, ema_rate)

    def get_teacher_output(self) -> TeacherOutput | None:
        return self._output

    def cached_features(self, images: Images, inference: BatchInference) -> Tensor | None:
        return self._encode(images, inference) if self.frozen else None

    def _encode(self, images: Images, inference: BatchInference) -> Tensor:
        return extract_backbone_features(self.teacher.encoders[self.frozen], self._pooling, images, inference)

    def _prepare_frozen(
        self, output: TeacherOutput, data: TrainingData, inference: BatchInference, fits_head: bool
    ) -> None:
        extract, device = partial(self._encode, inference=inference), inference.hardware.device
        features = output.subset.extract(extract)
        head = fit_linear_student(features, output)
        target = [extract(images) for images in (data.shots.images, data.target) if len(images)]
        self._source_features = (features.source + head.source_offset).to(device)
        self._source_labels = output.subset.source_labels.to(device)
        self._target_features, self._first_shot = torch.cat(target).to(device), len(data.source)
        if fits_head:
            self.teacher.encoders[self.frozen].load_backbone_weights(self.student.backbone)
            self.student.head.load_state_dict({'weight': head.weight, 'bias': head.bias})

    def estimate_accuracy_gap(self, inference: BatchInference) -> float | None:
        if not (output := self._output):
            return None
        features = output.fine_tuned_features if self.starts_tuned else None
        if self.frozen:
            features = output.subset.extract(partial(self._encode, inference=inference))
        return fit_linear_student(features, output).accuracy_gap if features else None

    def select(self, probabilities: Tensor, progress: Progress) -> Tensor:
        return torch.where(self._is_familiar, super().select(probabilities, progress), NO_LABEL)

    def streams(self, batch_size: int, episode: int) -> dict[str, Stream]:
        """BatchNorm sees each domain alone."""
        views, jitter = () if self.frozen else (self.view,), asdict(self.jitter)
        source = max(2, int(self.source_fraction * batch_size))
        return {
            'source': Stream('source', source, views, jitter=jitter),
            'target': Stream('selected', max(2, batch_size - source), views, jitter=jitter),
        }

    def forward(self, phase: str, batches: Batches, progress: Progress) -> Losses:  # type: ignore[override]
        source, target = batches['source'], batches['target']
        features: Sequence[Tensor]
        if self.frozen:
            rows = source.numbers % len(self._source_labels)  # the teacher's subset stands for a larger source
            features = self._source_features[rows], self._target_features[target.numbers - self._first_shot]
            labels = self._source_labels[rows]
        else:
            features, labels = self.student.separate_features(source.images, target.images), source.labels
        of_source, of_target = map(self.student.head, features)
        return {
            'student_ce': self.source_weight * self.student.loss(of_source, labels),
            'student_kd': self.student.loss(of_target, self.soft_labels(target.numbers, of_target.detach())),
        }

    def finish_episode(self, data: TrainingData, inference: BatchInference) -> None:
        if not self.frozen:
            update_batch_norm_statistics(self.student, data.target.take(np.flatnonzero(self._is_familiar)), inference)

    def weight_tags(self) -> dict[str, str]:
        tags = super().weight_tags() | self.teacher.weight_tags()
        return tags | ({'student': self.teacher.encoders[self.frozen].tag} if self.frozen else {})


def _identify_backbone(config: dict[str, Any]) -> dict[str, Any]:
    """What decides a backbone's architecture."""
    return {'type': config['type'], 'name': config.get('name'), 'model_args': config.get('model_args') or {}}

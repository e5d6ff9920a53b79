"""GraDA: a teacher with a graph head pseudo-labels the target for a small student."""

from typing import Any

from torch import Tensor

from grada_mm.algorithms.base import Losses
from grada_mm.algorithms.source_only import SourceOnly
from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.loader import Batches
from grada_mm.datasets.splits import TrainingData
from grada_mm.errors import GradaError
from grada_mm.models.heads import CAHead
from grada_mm.registry import MODELS
from grada_mm.structures import Progress, Stream
from grada_mm.teachers.base import build_teacher
from grada_mm.teachers.network import NetworkTeacher


@MODELS.register_module()
class GraDA(SourceOnly):
    """Both networks learn from the combined set. Only hard labels pass between them, from teacher to student.

    `self_enhanced=False` keeps pseudo-labels from the teacher itself, and `mcc_loss=None` drops class confusion,
    which otherwise starts after the first episode. A teacher whose head has no graph has no edge loss.

    Any other Teacher than a NetworkTeacher is fitted before the first step, and has no losses.
    """

    has_teacher = True

    def __init__(
        self,
        teacher: dict[str, Any],
        edge_loss: dict[str, Any] | None = None,
        mcc_loss: dict[str, Any] | None = None,
        self_enhanced: bool = True,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.teacher = build_teacher(teacher, self.num_classes, self.crop)
        self.trains_teacher = isinstance(self.teacher, NetworkTeacher)
        self.labels_first = not self.trains_teacher
        if not self.trains_teacher:
            self.refuse(' with a teacher that it does not train', edge_loss=edge_loss, mcc_loss=mcc_loss)
            if not self_enhanced:
                raise GradaError('model.self_enhanced has no effect on a teacher that is fitted before training.')
        self.edge_loss = MODELS.build(edge_loss) if edge_loss else None
        self.mcc_loss = MODELS.build(mcc_loss) if mcc_loss else None
        self.self_enhanced = self_enhanced

    def prepare(self, data: TrainingData, inference: BatchInference, seed: int, is_resumed: bool) -> None:
        self.fit_teacher(data, inference, seed)

    def streams(self, batch_size: int, episode: int) -> dict[str, Stream]:
        streams = super().streams(batch_size, episode)
        views = (self.view,) if self.trains_teacher and not self.teacher.frozen else ()
        if not self.self_enhanced:
            streams['teacher'] = Stream('labelled', batch_size, views)
        if self.mcc_loss and episode:
            streams['target'] = Stream('target', batch_size, views)
        return streams

    def forward(self, phase: str, batches: Batches, progress: Progress) -> Losses:
        # The student goes first, so that its dropout draws are the same with and without a teacher.
        losses = super().forward(phase, batches, progress)
        return losses | self.teacher_step(batches)[0] if self.trains_teacher else losses

    def teacher_step(self, batches: Batches) -> tuple[Losses, Tensor]:
        """The teacher's losses, and its logits for the labelled batch."""
        labelled, head = batches.get('teacher', batches['labelled']), self.teacher.head
        target = [batches['target']] if 'target' in batches else []
        features, *target_features = self.teacher.batch_features(labelled, *target)
        losses = {}
        if isinstance(head, CAHead) and self.edge_loss:
            logits, edge_logits, adjacency = head.graph(features)
            losses['teacher_edge'] = self.edge_loss(edge_logits, adjacency, labelled.labels)
        else:
            logits = head(features)
        losses['teacher_ce'] = self.teacher.loss(logits, labelled.labels)
        if target_features and self.mcc_loss:
            losses['teacher_mcc'] = self.mcc_loss(head(target_features[0]))
        return losses, logits

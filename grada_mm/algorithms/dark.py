"""DARK: a source-view and a target-view head on one backbone teach each other (Kim et al.)."""

from typing import Any

from grada_mm.algorithms.base import Algorithm, Losses
from grada_mm.datasets.loader import Batches
from grada_mm.datasets.splits import TrainingData
from grada_mm.errors import GradaError
from grada_mm.models.heads import TwoViewHead
from grada_mm.registry import MODELS
from grada_mm.structures import Progress, Stream


@MODELS.register_module()
class DARK(Algorithm):
    """In each phase one head learns its own domain's labels, is refined on the target, and guides the other head.

    The batch size is that of the unlabelled images. `refining_loss=None` leaves Distilling alone.
    """

    phases = ('source', 'target')
    unused = ('threshold', 'selector', 'view')

    def __init__(
        self,
        distilling_loss: dict[str, Any],
        refining_loss: dict[str, Any] | None,
        classes_per_batch: int = 10,
        source_per_class: int = 8,
        shots_per_class: int = 3,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if not isinstance(self.student.head, TwoViewHead):
            raise GradaError("DARK's student needs a TwoViewHead.")
        self.distilling_loss = MODELS.build(distilling_loss)
        self.refining_loss = MODELS.build(refining_loss) if refining_loss else None
        self.classes = min(classes_per_batch, self.num_classes)
        self.source_per_class, self.shots_per_class = source_per_class, shots_per_class

    def check(self, data: TrainingData) -> None:
        if not len(data.shots):
            raise GradaError(
                'DARK needs labelled target images. Draw them from a labelled target with --shots K, '
                'or give a folder of them with --labelled.'
            )

    def streams(self, batch_size: int, episode: int) -> dict[str, Stream]:
        return {
            'source': Stream('source', self.classes * self.source_per_class, ('strong',), self.classes),
            'target': Stream('shots', self.classes * self.shots_per_class, ('strong',), self.classes),
            'unlabelled': Stream('target', batch_size, ('weak', 'strong_zoom')),
        }

    def forward(self, phase: str, batches: Batches, progress: Progress) -> Losses:
        heads = self.student.head
        guide, pupil = (heads.source, heads.target) if phase == 'source' else (heads.target, heads.source)
        labelled, weak, strong = self.student.joint_features(batches[phase].images, *batches['unlabelled'].views)
        on_weak = guide(weak)
        losses = {
            'ce': self.student.loss(guide(labelled), batches[phase].labels),
            'distilling': self.distilling_loss(pupil(strong), on_weak),
        }
        if self.refining_loss:
            losses |= self.refining_loss(on_weak, guide(strong), progress.fraction)
        return {f'{phase}_{name}': loss for name, loss in losses.items()}

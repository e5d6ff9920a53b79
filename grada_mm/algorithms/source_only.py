"""Cross-entropy on the labelled images, and nothing else."""

from grada_mm.algorithms.base import Algorithm, Losses
from grada_mm.datasets.loader import Batches
from grada_mm.registry import MODELS
from grada_mm.structures import Progress


@MODELS.register_module()
class SourceOnly(Algorithm):
    """The source and any shots (S+T). With a `threshold`, the student's own pseudo-labels as well."""

    def forward(self, phase: str, batches: Batches, progress: Progress) -> Losses:
        labelled = batches['labelled']
        return {'student_ce': self.student.loss(self.student(labelled.images), labelled.labels)}

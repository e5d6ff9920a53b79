"""Refusing a method that cannot do without the source."""

from grada_mm.algorithms.base import Algorithm
from grada_mm.artifacts.runs import RunFolder
from grada_mm.datasets.splits import TrainingData
from grada_mm.errors import GradaError


def check_source_free(algorithm: Algorithm, data: TrainingData, batch_size: int, labels_from: str | None) -> None:
    """Shots, or pseudo-labels from before the first step, can stand in for the source in the pools that hold them."""
    if len(data.source):
        return
    empty = {'source'}
    if not len(data.shots):
        empty.add('labelled')
    replays_first = labels_from and RunFolder(labels_from).pseudo_labels(0).is_file()
    if not (len(data.shots) or algorithm.labels_first or replays_first):
        empty.add('combined')
    pools = {stream.pool for stream in algorithm.streams(batch_size, 0).values()}
    fits_teacher = algorithm.labels_first and hasattr(algorithm, 'teacher')  # on the source, before the first step
    if pools & empty or fits_teacher:
        raise GradaError(
            f'{type(algorithm).__name__} learns from source images, and this task is source-free. '
            'Give it a source, with task.source_free=False, or choose a method that needs none, as in configs/shot/.'
        )

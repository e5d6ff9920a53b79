"""Bringing a checkpoint's data and teacher back."""

from grada_mm.artifacts.models import Checkpoint
from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.splits import TaskData, load_task
from grada_mm.engine import checkpoints
from grada_mm.engine.predictor import TeacherRunner
from grada_mm.errors import GradaError, abridged
from grada_mm.utils.hardware import place


def reload_data(stored: Checkpoint) -> TaskData:
    """The very data that a checkpoint was trained on."""
    data = load_task(stored.config['task'], stored.card.preprocessing.resize, stored.card.seed, stored.card.classes)
    if changed := [name for name, digest in data.training.digests().items() if stored.digests[name] != digest]:
        raise GradaError(f"The run's {abridged(changed, separator=' and ')} changed since it was trained.")
    return data


def teacher_of(stored: Checkpoint, data: TaskData, inference: BatchInference) -> TeacherRunner:
    algorithm = place(checkpoints.algorithm_of(stored), inference.hardware.device)
    if not algorithm.has_teacher:
        raise GradaError(f'{type(algorithm).__name__} has no teacher.')
    return TeacherRunner(
        algorithm, data.training, inference, stored.config['train_dataloader']['batch_size'], stored.card.seed
    )

"""Scoring a stored model on a task."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from grada_mm.apis.stored import teacher_of
from grada_mm.artifacts.files import PathLike
from grada_mm.artifacts.models import Checkpoint, StoredStudent
from grada_mm.artifacts.outputs import check_file
from grada_mm.config.load import load_settings
from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.splits import load_task
from grada_mm.engine import checkpoints
from grada_mm.engine.predictor import student_probabilities
from grada_mm.engine.settings import is_deterministic
from grada_mm.errors import GradaError
from grada_mm.evaluation.evaluator import Evaluator
from grada_mm.pipelines.training import check_hardware
from grada_mm.utils import distributed
from grada_mm.utils.hardware import Hardware, place


def test(
    config: PathLike,
    checkpoint: PathLike,
    options: Mapping[str, Any] | None = None,
    teacher: bool = False,
    out: PathLike | None = None,
    launcher: str = 'none',
    **flags: Any,
) -> dict[str, Any]:
    """The metrics of the student or, with `teacher`, of the teacher. The seed defaults to the model's own."""
    distributed.read_launcher(launcher)
    if out:
        check_file(out, [checkpoint, config])
    stored = Checkpoint.read(checkpoint) if teacher else StoredStudent.read(checkpoint)
    settings = load_settings(config, {'randomness.seed': stored.card.seed, **(options or {})}, **flags)
    _check_backbone(stored, settings)
    check_hardware(settings)
    size, seed = stored.card.preprocessing.resize, settings['randomness']['seed']
    data = load_task(settings['task'], size, seed, stored.card.classes, teacher, stored.card.preprocessing.pixel_range)
    if out:
        check_file(out, data.tables)
    data = data.excluding(np.array(stored.card.shots, dtype='S32'))  # whatever the flags say, it trained on these
    inference = BatchInference(Hardware(**settings['hardware']), stored.card.preprocessing.crop)
    with distributed.process_group(launcher, inference.hardware), inference.hardware.tuned(is_deterministic(settings)):
        if isinstance(stored, Checkpoint):
            episodes = len(stored.history)
            probabilities = teacher_of(stored, data, inference)(data.test.images, episodes, data.order(data.test))
        else:
            student = place(checkpoints.student_of(stored), inference.hardware.device)
            probabilities = student_probabilities(student, data.test.images, inference.exact())
        evaluator = Evaluator(data, settings['test_evaluator'] or settings['val_evaluator'])
        scores = evaluator.score(probabilities) | (evaluator.score(probabilities, 'teacher_') if teacher else {})
        result = replace(evaluator.result(scores, stored.card), network='teacher' if teacher else 'student')
        if out and not distributed.rank():
            result.write(out)
    return result.to_dict()


def _check_backbone(stored: StoredStudent | Checkpoint, settings: dict[str, Any]) -> None:
    """A score under a config's name must be that config's student's."""
    old, new = (
        {key: student['backbone'].get(key) for key in ('type', 'name', 'depth', 'arch')}
        for student in (stored.card.student, settings['model']['student'])
    )
    if changes := list(checkpoints.differences(old, new, 'model.student.backbone')):
        raise GradaError(
            f"The checkpoint does not match the config: {'; '.join(changes)}. Test with the run's own config.py."
        )

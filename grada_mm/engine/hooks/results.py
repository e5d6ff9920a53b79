"""What a finished run leaves in its folder."""

from dataclasses import replace
from typing import Any

from mmengine.hooks import Hook

from grada_mm.artifacts.results import TrainingFacts
from grada_mm.artifacts.run_outputs import RunOutputs
from grada_mm.artifacts.runs import RunFolder
from grada_mm.engine.context import RunContext
from grada_mm.engine.optim.amp import precision_of
from grada_mm.engine.score_loops import Predictions
from grada_mm.engine.state import snapshot
from grada_mm.errors import GradaError
from grada_mm.evaluation.evaluator import marks
from grada_mm.registry import HOOKS
from grada_mm.utils import distributed


@HOOKS.register_module()
class ResultsHook(Hook):
    """Everything describes the last step, whatever its score."""

    priority = 'NORMAL'

    def after_train(self, runner: Any) -> None:
        context, predictions = RunContext.of(runner), runner.val_loop.predictions
        if predictions is None:
            runner.test_loop.run()
            predictions = runner.test_loop.predictions
        if not predictions.student.isfinite().all():
            raise GradaError("The student's answers are NaN after its last step. Try a lower learning rate.")
        if context.defers_outputs:
            context.outputs = _collect_outputs(runner, predictions)
        elif not distributed.rank() and not _is_assessed(context.folder):
            _collect_outputs(runner, predictions).write(context.folder)


def _is_assessed(run: RunFolder) -> bool:
    """Whether `adapt` has written the results of these weights. Further training would have removed them."""
    return run.metrics.is_file() and run.assessment.is_file()


def _collect_outputs(runner: Any, predictions: Predictions) -> RunOutputs:
    data, evaluator = RunContext.of(runner).data, runner.test_evaluator
    student = snapshot(runner, runner.iter).student  # hooks may replace the weights that are saved
    student = replace(student, state_dict={key: value.cpu() for key, value in student.state_dict.items()})
    result = replace(evaluator.result(predictions.scores(evaluator), student.card), training=_facts(runner))
    for mark in marks(result.to_dict()):
        runner.logger.info(f'The results are marked: {mark}', extra={'file_only': True})
    confidence, predicted = (values.numpy() for values in predictions.student.max(1))
    evaluation = {
        'classes': data.classes,
        'paths': data.test.images.paths.astype(str),
        'labels': data.test.labels,
        'target_labels': data.target.labels,
        'student': predicted,
        'confidence': confidence,
    }
    if predictions.teacher is not None:
        evaluation['teacher'] = predictions.teacher.argmax(1).numpy()
    shots = [
        (path, data.classes[label]) for path, label in zip(data.shots.images.paths, data.shots.labels, strict=True)
    ]
    is_unfamiliar = evaluator.called_unknown(predictions.student)
    return RunOutputs(student, result, runner.train_loop.history, evaluation, is_unfamiliar, shots)


def _facts(runner: Any) -> TrainingFacts:
    loop, settings = runner.train_loop, RunContext.of(runner).settings
    return TrainingFacts(
        config=settings['name'],
        episodes=loop.epoch,
        steps_per_episode=loop.steps,
        ranks=distributed.ranks(),
        labels_from=settings['labels_from'],
        load_from=settings['load_from'],
        precision=precision_of(runner.optim_wrapper),
        winograd=loop.uses_winograd,
        kernels=loop.kernels,
    )

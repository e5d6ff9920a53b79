"""The val and test loops. Both score the task's test split, which their hooks see as one batch."""

from dataclasses import dataclass
from typing import Any

from mmengine.runner import BaseLoop
from torch import Tensor

from grada_mm.artifacts.results import Scores
from grada_mm.datasets.batch_inference import evaluating
from grada_mm.engine import state
from grada_mm.engine.context import RunContext
from grada_mm.evaluation.evaluator import Evaluator
from grada_mm.registry import LOOPS


@dataclass(frozen=True)
class Predictions:
    """Class probabilities for the test split."""

    student: Tensor
    teacher: Tensor | None

    def scores(self, evaluator: Evaluator) -> Scores:
        of_teacher = {} if self.teacher is None else evaluator.score(self.teacher, 'teacher_')
        return evaluator.score(self.student) | of_teacher


class ScoreLoop(BaseLoop):
    """An empty `evaluator` stands for the `val_evaluator`."""

    stage: str

    def __init__(self, runner: Any, dataloader: Any, evaluator: Any) -> None:
        self.context = RunContext.of(runner)
        super().__init__(runner, [self.context.data.test.images])
        self.evaluator = Evaluator(self.context.data, evaluator or self.context.settings['val_evaluator'])
        self.predictions: Predictions | None = None  # of the finished student, for the run's results

    def run(self, exact: bool = True) -> Scores:
        """An `exact` student runs in fp32, as when deployed."""
        runner, context, stage = self.runner, self.context, self.stage
        if not context.is_training:
            if not context.is_loaded:
                state.load_start(runner, must_classify=True)
            if not context.is_loaded:
                runner.logger.warning('Scoring weights that were neither trained here nor named in load_from.')
            context.forget_answers()
        batch = {'batch_idx': 0, 'data_batch': context.data.test.images}
        runner.call_hook(f'before_{stage}')
        runner.call_hook(f'before_{stage}_epoch')
        runner.call_hook(f'before_{stage}_iter', **batch)
        with context.hardware.tuned():
            predictions = self._predict(exact)
        if exact and context.is_training and runner.train_loop.is_finished:
            self.predictions = predictions
        runner.call_hook(f'after_{stage}_iter', **batch, outputs=predictions.student)
        scores = predictions.scores(self.evaluator)
        runner.call_hook(f'after_{stage}_epoch', metrics=scores)
        runner.call_hook(f'after_{stage}')
        return scores

    def _predict(self, exact: bool) -> Predictions:
        context, split = self.context, self.context.data.test
        inference = context.inference.exact() if exact else context.inference
        with evaluating(context.algorithm):
            features = context.algorithm.cached_features(split.images, inference) if context.is_training else None
            if features is None:
                student = inference(getattr(self.runner.model, f'{self.stage}_step'), split.images)
            else:
                student = context.algorithm.student.head(features.to(inference.hardware.device)).softmax(1).cpu()
        return Predictions(student, context.teacher_probabilities(split) if context.has_teacher else None)


@LOOPS.register_module()
class TargetValLoop(ScoreLoop):
    stage = 'val'


@LOOPS.register_module()
class TargetTestLoop(ScoreLoop):
    stage = 'test'

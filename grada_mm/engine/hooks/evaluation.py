"""Scoring between episodes. The scores decide nothing, unless a hook says so with `select_by_labels`."""

from typing import Any

from mmengine.hooks import EarlyStoppingHook, Hook
from mmengine.runner import Runner

from grada_mm.engine.context import RunContext
from grada_mm.errors import GradaError, require_whole
from grada_mm.registry import HOOKS


@HOOKS.register_module()
class EvaluationHook(Hook):
    """Runs the val loop every `interval` episodes and after the last, where the target has labels."""

    priority = 'NORMAL'

    def __init__(self, interval: int = 1) -> None:
        require_whole('The evaluation interval', interval, 1)
        self.interval = interval

    def before_train(self, runner: Runner) -> None:
        """MMEngine's own classes, given to `register_hook`, do not declare themselves."""
        if any(isinstance(hook, EarlyStoppingHook) or getattr(hook, 'save_best', None) for hook in runner.hooks):
            RunContext.of(runner).selected_by_labels = True

    def after_episode(self, runner: Any) -> None:
        loop, evaluator = runner.train_loop, runner.val_evaluator
        if 'passed' in loop.record:
            loop.record['pseudo_label_accuracy'] = evaluator.pseudo_label_accuracy(loop.dataloader.pseudo_labels)
        if evaluator.has_labels and (loop.epoch % self.interval == 0 or loop.is_finished):
            loop.record.update(runner.val_loop.run(exact=loop.is_finished))


def select_by_labels(runner: Runner, setting: str) -> None:
    """For a hook that acts on the val loop's scores: mark all that the run stores, or refuse if there will be none."""
    if not runner.val_evaluator.has_labels:
        raise GradaError(f'{setting} would have no effect: it needs scores, and the target has no labels.')
    if not any(isinstance(hook, EvaluationHook) for hook in runner.hooks):
        raise GradaError(f'{setting} would have no effect without default_hooks.evaluation.')
    RunContext.of(runner).selected_by_labels = True

"""Stopping on a score."""

from typing import Any

import mmengine.hooks
from mmengine.runner import Runner

from grada_mm.engine.context import RunContext
from grada_mm.engine.hooks.evaluation import select_by_labels
from grada_mm.registry import HOOKS


@HOOKS.register_module()
class EarlyStoppingHook(mmengine.hooks.EarlyStoppingHook):
    """MMEngine's, with its patience in the checkpoint. The target's labels end the run, so its results are marked."""

    def before_train(self, runner: Runner) -> None:
        select_by_labels(runner, 'EarlyStoppingHook')

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any]) -> None:
        if RunContext.of(runner).is_training:
            super().after_val_epoch(runner, metrics)

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        state = (self.best_score, self.wait_count, runner.train_loop.stop_training)
        checkpoint.setdefault('early_stopping', {})[self.monitor] = state

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if runner._resume and (state := checkpoint.get('early_stopping', {}).get(self.monitor)):
            self.best_score, self.wait_count, runner.train_loop.stop_training = state

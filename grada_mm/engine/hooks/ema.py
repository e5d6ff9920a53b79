"""An average of the student's weights."""

from typing import Any

import mmengine.hooks
from mmengine.runner import Runner

from grada_mm.engine.checkpoints import load_weights
from grada_mm.engine.context import RunContext
from grada_mm.registry import HOOKS, MODELS
from grada_mm.utils import distributed

_STUDENT = 'student.'


@HOOKS.register_module()
class EMAHook(mmengine.hooks.EMAHook):
    """MMEngine's, for the student alone: the average is scored, saved and deployed, and the teacher stays as it is."""

    def before_run(self, runner: Runner) -> None:
        if not hasattr(self, 'ema_model'):  # `val` after `train` keeps the average
            self.src_model = RunContext.of(runner).algorithm.student
            self.ema_model = MODELS.build(self.ema_cfg, default_args={'model': self.src_model})

    def after_train_epoch(self, runner: Runner) -> None:
        distributed.share_buffers(self.ema_model)

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if runner._resume and 'ema_state_dict' in checkpoint:
            self._swap_ema_state_dict(checkpoint)
            load_weights(self.ema_model, checkpoint['ema_state_dict'])
            return
        weights = checkpoint['state_dict']
        of_student = {key.removeprefix(_STUDENT): weights[key] for key in weights if key.startswith(_STUDENT)}
        load_weights(self.ema_model.module, of_student)

    def _swap_ema_state_dict(self, checkpoint: dict[str, Any]) -> None:
        """Only what is averaged, so that the stored student is the one that was scored."""
        weights, average = checkpoint['state_dict'], checkpoint['ema_state_dict']
        for name in self.ema_model.avg_parameters:
            ours, theirs = _STUDENT + name, f'module.{name}'
            weights[ours], average[theirs] = average[theirs], weights[ours]

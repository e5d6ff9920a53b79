"""What MMEngine's message hub is told."""

from typing import Any

import mmengine.hooks
from mmengine.runner import Runner

from grada_mm.engine.context import RunContext
from grada_mm.registry import HOOKS


@HOOKS.register_module()
class RuntimeInfoHook(mmengine.hooks.RuntimeInfoHook):
    """Reading every loss at every step stalls a GPU, so there it is done only for a LoggerHook."""

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        is_logged = any(isinstance(hook, mmengine.hooks.LoggerHook) for hook in runner.hooks)
        if is_logged or RunContext.of(runner).hardware.is_cpu:
            super().after_train_iter(runner, batch_idx, data_batch, outputs)

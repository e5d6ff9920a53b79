"""One line for each episode, and the same numbers for the visualiser's back ends."""

import time
from datetime import timedelta
from typing import Any

from mmengine.hooks import Hook

from grada_mm.datasets.checks import describe, named_splits
from grada_mm.engine.context import RunContext
from grada_mm.engine.optim.amp import precision_of
from grada_mm.evaluation.evaluator import marks, percent
from grada_mm.registry import HOOKS


@HOOKS.register_module()
class EpisodeLoggerHook(Hook):
    priority = 'VERY_LOW'  # after the checkpoint: an episode that was logged is never lost

    def before_train(self, runner: Any) -> None:
        context, loop = RunContext.of(runner), runner.train_loop
        data, compiled = context.data, ', compiled' if loop.compile_mode else ''
        sizes = ', '.join(f'{name} {len(split):,}' for name, split in named_splits(data).items())
        runner.logger.info(
            f'{data.task.title}: {len(data.classes)} classes; {sizes}; {loop.max_epochs} episodes of {loop.steps} '
            f'steps on {context.hardware.device.type}, {precision_of(runner.optim_wrapper)}{compiled}'
        )
        for line in describe(data):
            runner.logger.info(line, extra={'file_only': True})  # our commands have printed them
        self._start, self._first = time.monotonic(), runner.iter

    def after_episode(self, runner: Any) -> None:
        context, loop = RunContext.of(runner), runner.train_loop
        record, metric = loop.record, context.data.task.metric
        parts = [f'Episode {loop.epoch}/{loop.max_epochs}', f'loss {sum(record["losses"].values()):.3f}']
        if 'passed' in record:
            remark = '' if record['passed'] else ' (the next episode trains on the labelled data alone)'
            parts.append(f'passed {record["passed"]:,}/{len(context.data.target):,}{remark}')
        for who, key in (('teacher', f'teacher_{metric}'), ('student', metric)):
            parts += [f'{who} {percent(record[key])}'] if key in record else []
        left = (time.monotonic() - self._start) / (loop.iter - self._first) * (loop.max_iters - loop.iter)
        parts += [f'time left {timedelta(seconds=round(left))}', *marks(context.card().to_dict())]
        runner.logger.info('  '.join(parts))

        scalars = {name: value for name, value in record.items() if isinstance(value, int | float)}
        scalars |= {f'loss/{name}': value for name, value in record['losses'].items()}
        runner.visualizer.add_scalars(scalars | {'lr': runner.optim_wrapper.get_lr()['lr'][0]}, step=loop.iter)

    def after_run(self, runner: Any) -> None:
        runner.visualizer.close()

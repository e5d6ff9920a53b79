"""Saving the state of a run."""

import re
from pathlib import Path
from typing import Any

import mmengine.hooks
from mmengine.runner import Runner

from grada_mm.artifacts.files import write_text
from grada_mm.engine.context import RunContext
from grada_mm.engine.hooks.evaluation import select_by_labels
from grada_mm.engine.state import snapshot
from grada_mm.errors import GradaError, require_whole, unknown
from grada_mm.registry import HOOKS
from grada_mm.utils import distributed

_BY_STEP = 'iter_{}.pth'


@HOOKS.register_module()
class CheckpointHook(mmengine.hooks.CheckpointHook):
    """MMEngine's arguments, with files that load safely. Old ones go only once the new one is whole.

    It also saves when the run is interrupted, and saves an episode only after its labelling and scoring.
    """

    priority: Any = 'LOW'

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in ('backend_args', 'file_client_args'):
            if options.get(name):
                raise GradaError(f"A checkpoint hook's {name} is not supported: checkpoints are local files.")
        self.best: dict[str, tuple[float, str]] = {}  # the score and the file's name, for each metric

    def before_train(self, runner: Runner) -> None:
        folder = RunContext.of(runner).folder.path
        self.folder = Path(self.out_dir, folder.name).absolute() if self.out_dir else folder
        if self.save_best:
            select_by_labels(runner, 'save_best')

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        ends_episode = self.end_of_epoch(runner.train_dataloader, batch_idx)
        if not self.by_epoch and not ends_episode and self._is_due(runner.iter + 1):
            self._save_regular(runner, runner.iter + 1)

    def after_train_epoch(self, runner: Runner) -> None:
        """Too early: the episode's pseudo-labels are not yet there."""

    def after_episode(self, runner: Any) -> None:
        is_last = self.save_last and runner.train_loop.is_finished
        if is_last or self._is_due(runner.epoch if self.by_epoch else runner.iter):
            self._save_regular(runner, runner.iter)

    def on_interrupt(self, runner: Runner) -> None:
        self._save(runner, self.folder / _BY_STEP.format(runner.iter), runner.iter, is_latest=True)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any]) -> None:
        if not self.save_best or not RunContext.of(runner).is_training:
            return
        if 'auto' in self.key_indicators:
            self._init_rule(self.rules, [next(iter(metrics))])
        for metric in self.key_indicators:
            if metric not in metrics:
                raise unknown('metric in save_best', metric, metrics)
            if metric not in self.best or self.is_better_than[metric](metrics[metric], self.best[metric][0]):
                self._save_best(runner, metric, metrics[metric])

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if self.best:
            checkpoint.setdefault('best', {}).update(self.best)

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        """`Runner.load_checkpoint` would only warn of weights that it cannot place."""
        own, given = RunContext.of(runner).algorithm.state_dict(), checkpoint.get('state_dict', checkpoint)
        if strays := sorted(own.keys() ^ given.keys()):
            raise GradaError(f'The stored weights do not match the model, first at {strays[0]}.')
        RunContext.of(runner).is_loaded = True
        if self.save_best and runner._resume:
            self.best = dict(checkpoint.get('best', {}))

    def after_train(self, runner: Runner) -> None:
        if self.published_keys:
            for name in filter(None, [self.last_ckpt, *(name for _, name in self.best.values())]):
                self._publish_model(runner, str(self.folder / name))

    def _is_due(self, count: int) -> bool:
        return self.interval > 0 and count >= self.save_begin and (count - self.save_begin) % self.interval == 0

    def _name(self, runner: Runner, step: int) -> str:
        by_episode = self.by_epoch and self.filename_tmpl != _BY_STEP
        return self.filename_tmpl.format(runner.epoch if by_episode else step)

    def _save_regular(self, runner: Runner, step: int) -> None:
        self.last_ckpt = self._name(runner, step)
        self._save(runner, self.folder / self.last_ckpt, step, is_latest=True, with_optimizer=self.save_optimizer)
        if self.max_keep_ckpts > 0 and not distributed.rank():
            self._prune(runner)

    def _save_best(self, runner: Runner, metric: str, score: float) -> None:
        name = f'best_{metric}_{self._name(runner, runner.iter)}'.replace('/', '_')
        earlier, self.best[metric] = self.best.get(metric), (score, name)
        self._save(runner, self.folder / name, runner.iter, is_latest=False, with_optimizer=False)
        if earlier and earlier[1] != name and not distributed.rank():
            (self.folder / earlier[1]).unlink(missing_ok=True)
        runner.logger.info(f"The best {metric} so far, {score:.2f} by the target's labels, is saved as {name}.")

    def _save(self, runner: Runner, file: Path, step: int, is_latest: bool, with_optimizer: bool = True) -> None:
        context = RunContext.of(runner)
        for name, tensor in context.algorithm.state_dict().items():
            if not tensor.isfinite().all():
                raise GradaError(f'{name} is NaN or infinite after step {step:,}. The last good checkpoint is kept.')
        if not distributed.rank():
            snapshot(runner, step, with_optimizer).write(file)
            if is_latest:
                write_text(context.folder.pointer, str(file))
        distributed.gather(None)  # torchrun ends every rank as soon as one exits

    def _prune(self, runner: Runner) -> None:
        pattern = re.compile(r'(\d+)'.join(map(re.escape, re.split(r'\{.*?\}', self.filename_tmpl))))
        found = filter(None, (pattern.fullmatch(file.name) for file in self.folder.iterdir()))
        for match in sorted(found, key=lambda match: list(map(int, match.groups())))[: -self.max_keep_ckpts]:
            (self.folder / match.string).unlink()


@HOOKS.register_module()
class AtomicCheckpointHook(CheckpointHook):
    """The default: after every episode, as iter_<step>.pth."""

    priority = 80  # after any other checkpoint hook, and before the episode is logged

    def __init__(self, interval: int = 1, max_keep_ckpts: int = 2, **options: Any) -> None:
        if max_keep_ckpts != -1:
            require_whole('max_keep_ckpts', max_keep_ckpts, 1)
        super().__init__(interval=interval, max_keep_ckpts=max_keep_ckpts, **{'filename_tmpl': _BY_STEP} | options)

    def _prune(self, runner: Runner) -> None:
        """Where another hook writes files of the same names, its limit holds."""
        others = [hook for hook in runner.hooks if isinstance(hook, CheckpointHook) and hook is not self]
        if all((hook.folder, hook.filename_tmpl) != (self.folder, self.filename_tmpl) for hook in others):
            super()._prune(runner)

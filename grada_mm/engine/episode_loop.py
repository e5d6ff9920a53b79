"""The loop of episodes."""

import pprint
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from mmengine.runner import BaseLoop
from torch import Tensor, nn

from grada_mm.algorithms.base import Step
from grada_mm.artifacts.files import write_text
from grada_mm.artifacts.outputs import CONFIG_HEADER, DERIVED_FILES
from grada_mm.datasets.loader import Batches, Loader, LoaderSettings
from grada_mm.datasets.pipelines import build_pipelines
from grada_mm.engine import state
from grada_mm.engine.checkpoints import check_storable
from grada_mm.engine.context import RunContext
from grada_mm.engine.optim.amp import is_scaling, precision_of
from grada_mm.engine.optim.defaults import complete_optim_wrapper, complete_schedulers
from grada_mm.engine.rehearsal import rehearse
from grada_mm.engine.signals import deferred_signals
from grada_mm.engine.source_free import check_source_free
from grada_mm.errors import GradaError, Interrupted, require_whole
from grada_mm.models.precision import StatisticsGuard
from grada_mm.models.winograd import use_winograd
from grada_mm.registry import LOOPS
from grada_mm.structures import Progress, Stream, random_for
from grada_mm.utils import distributed
from grada_mm.utils.console import track
from grada_mm.utils.hardware import memory


@LOOPS.register_module()
class EpisodeLoop(BaseLoop):
    """An episode is an epoch to MMEngine's hooks. It also fires `before_episode`, `after_episode` and `on_interrupt`.

    `after_episode` comes once the ranks' networks agree, and its hooks add to `record`, the episode's history.
    """

    dataloader: Loader

    def __init__(self, runner: Any, dataloader: dict[str, Any], episodes: int, steps_per_episode: int) -> None:
        require_whole('train_cfg.episodes', episodes, 1)
        require_whole('train_cfg.steps_per_episode', steps_per_episode, 1)
        self.context = RunContext.of(runner)
        self.algorithm = self.context.algorithm
        self.max_epochs, self.steps, self.max_iters = episodes, steps_per_episode, episodes * steps_per_episode
        super().__init__(runner, self._build_loader(LoaderSettings(**dataloader)))
        self.iter = 0
        self.stop_training = False
        self.history: list[dict[str, Any]] = []
        self.losses: list[Tensor] = []  # of the running episode, one row of terms for each step
        self.waited = 0.0  # seconds spent waiting for batches
        self.compile_mode = self.context.hardware.compile_mode(self.max_iters)
        self.uses_winograd = False
        self._is_rehearsed = False

        # The Runner builds these two next. While gradients accumulate, all phases add to one update.
        self._accumulation = runner.optim_wrapper.get('accumulative_counts', 1)
        self._passes = len(self.algorithm.phases) if self._accumulation > 1 else 1
        runner.optim_wrapper = complete_optim_wrapper(runner.optim_wrapper, self.context.hardware, self._passes)
        runner.param_schedulers = complete_schedulers(runner.param_schedulers)

    def _build_loader(self, settings: LoaderSettings) -> Loader:
        context = self.context
        views: set[str] = set()
        for episode in (0, self.max_epochs - 1):
            for stream in self.algorithm.streams(settings.batch_size, episode).values():
                views.update(stream.views)
        pipelines = build_pipelines(settings.pipeline, settings.crop, self.algorithm.view, views)
        place = (context.hardware.device, distributed.rank(), distributed.ranks())
        return Loader(context.data.training, settings, context.seed, *place, self.steps, pipelines)

    @property
    def epoch(self) -> int:
        """Finished episodes, under the name that MMEngine's hooks know."""
        return len(self.history)

    @property
    def progress(self) -> Progress:
        return Progress(self.epoch, self.iter / self.max_iters)

    @property
    def record(self) -> dict[str, Any]:
        return self.history[-1]

    @property
    def is_finished(self) -> bool:
        return self.epoch == self.max_epochs or self.stop_training

    @property
    def kernels(self) -> dict[str, Any]:
        return self.context.hardware.kernels() | {'compile': self.compile_mode}

    def swap_pseudo_labels(self, labels: np.ndarray) -> None:
        """The next episode's `combined` pool holds the target images that have a label here."""
        self.dataloader.pseudo_labels = labels

    def run(self) -> nn.Module:
        runner, context = self.runner, self.context
        self._check_settings()
        with ExitStack() as stack:
            if not distributed.rank():
                stack.enter_context(context.folder.claim(context.settings['resume'], context.data.tables))
            stack.enter_context(context.tuned())
            has_weights = self._start()
            self._write_config()
            self.algorithm.prepare(self.dataloader.data, context.inference, context.seed, has_weights)
            self._choose_kernels()
            stack.callback(setattr, context, 'is_training', False)
            context.is_training = context.is_loaded = True
            runner.model.train()
            runner.call_hook('before_train')
            with deferred_signals() as signals, memory.advising(self._memory_advice()):
                while not self.is_finished:
                    self._run_episode(signals)
                runner.call_hook('after_train')
        return runner.model

    def _check_settings(self) -> None:
        context, settings, loader = self.context, self.context.settings, self.dataloader
        check_storable(settings)
        self.algorithm.check(loader.data)
        self.algorithm.check_run(self.max_epochs, has_weights=context.is_loaded or context.start is not None)
        check_source_free(self.algorithm, loader.data, loader.settings.batch_size, settings['labels_from'])
        if settings['task']['list_order'] and not (self.algorithm.has_teacher or settings['labels_from']):
            raise GradaError(f'task.list_order has no effect on {type(self.algorithm).__name__}: it has no teacher.')
        if distributed.ranks() > 1 and not self.runner.distributed:
            raise GradaError("Several ranks are running, but the config has no launcher. Set it to 'pytorch'.")

    def _start(self) -> bool:
        """Resume, or take initial weights. Returns whether the student now has trained ones."""
        runner, context, start = self.runner, self.context, self.context.start
        if start and start.resumed:
            state.resume(runner, start.resumed)
        else:
            state.load_start(runner, must_classify=False)
            if context.settings['resume']:
                origin = 'load_from' if start else 'scratch'
                runner.logger.info(f'No checkpoint in {runner.work_dir}: starting from {origin}.')
        if len(set(distributed.gather(self.iter))) > 1:
            raise GradaError('The ranks found different checkpoints. All nodes must share the work folder.')
        context.start, context.episodes, context.has_teacher = None, self.epoch, self.algorithm.has_teacher
        context.forget_answers()
        runner.optim_wrapper.initialize_count_status(runner.model, 0, self.max_iters * self._passes)
        # Given above, a count within a window would be reported as lost gradients, which the checkpoint holds.
        runner.optim_wrapper._inner_count = self.iter * self._passes
        return start is not None

    def _write_config(self) -> None:
        if distributed.rank():
            return
        folder = self.context.folder
        stored = {key: value for key, value in self.context.settings.items() if key != 'resume'}
        lines = [f'{key} = {pprint.pformat(value, width=110, sort_dicts=False)}\n' for key, value in stored.items()]
        write_text(folder.config, CONFIG_HEADER + ''.join(lines))
        if not self.is_finished:  # a finished run may be being extended
            folder.remove([folder.metrics.name, *DERIVED_FILES])

    def _choose_kernels(self) -> None:
        precision = precision_of(self.runner.optim_wrapper)
        if self.compile_mode:
            self.algorithm.compile_training(self.compile_mode)
        elif replace(self.context.hardware, precision=precision).uses_winograd:
            self.uses_winograd = use_winograd(self.algorithm)
        self._guard = StatisticsGuard(self.algorithm, is_scaling(self.runner.optim_wrapper))

    def _memory_advice(self) -> str:
        advice = (
            f'Lower train_dataloader.batch_size from {self.dataloader.settings.batch_size}, or train_dataloader.crop. '
            'optim_wrapper.accumulative_counts makes up for a smaller batch.'
        )
        can_halve = precision_of(self.runner.optim_wrapper) == 'fp32' and not self.context.hardware.is_cpu
        return advice + ' hardware.precision=fp16 needs less memory too.' * can_halve

    def _run_episode(self, signals: list[int]) -> None:
        runner, context, episode = self.runner, self.context, self.epoch
        first = self.iter - episode * self.steps
        runner.call_hook('before_train_epoch')
        runner.call_hook('before_episode')
        context.forget_answers()
        streams = self.algorithm.streams(self.dataloader.settings.batch_size, episode)
        feed = self._timed(self.dataloader.episode(streams, episode, self.steps, first))
        names: list[str] = []
        for step in track(range(first, self.steps), f'Episode {episode + 1}/{self.max_epochs}'):
            if number := distributed.all_reduce_max(max(signals, default=0)):
                self._interrupt(number, names)
            names = self._run_step(step, next(feed))
            self._rehearse_once(streams)
        means = self._mean_losses(names)
        self.algorithm.finish_episode(self.dataloader.data, context.inference)
        context.forget_answers()
        runner.call_hook('after_train_epoch')
        distributed.share_buffers(self.algorithm)
        self.history.append({'episode': episode + 1, 'losses': means})
        self.losses, context.episodes = [], self.epoch
        runner.call_hook('after_episode')

    def _rehearse_once(self, streams: dict[str, Stream]) -> None:
        """After the first step, when the optimiser has its state."""
        last, loader = self.max_epochs - 1, self.dataloader
        if not self._is_rehearsed and streams != self.algorithm.streams(loader.settings.batch_size, last):
            rehearse(self.algorithm, loader, self.runner.optim_wrapper, last, bool(self.compile_mode))
        self._is_rehearsed = True

    def _run_step(self, step: int, batches: Batches) -> list[str]:
        """Returns the names of the step's losses."""
        runner, context = self.runner, self.context
        runner.call_hook('before_train_iter', batch_idx=step, data_batch=batches)
        torch.manual_seed(int(random_for(context.seed, 'dropout', self.iter, distributed.rank()).integers(2**63)))
        with self._guard:
            terms = runner.model.train_step(Step(batches, self.progress, self._passes), runner.optim_wrapper)
        self.losses.append(torch.stack(list(terms.values())))
        if not step:
            self.algorithm.check_losses_used()
        if context.hardware.is_cpu:  # on a GPU, reading a loss would stall the queue
            self._check_finite(list(terms), first=step)
        outputs = {'loss': self.losses[-1].sum()} | terms
        runner.call_hook('after_train_iter', batch_idx=step, data_batch=batches, outputs=outputs)
        self.iter += 1
        return list(terms)

    def _interrupt(self, signal_number: int, names: list[str]) -> None:
        if names:
            self._check_finite(names)
        self.runner.call_hook('on_interrupt')
        raise Interrupted(f'Stopped after step {self.iter:,} and saved. Continue with --resume.', signal_number)

    def _timed(self, feed: Iterator[Batches]) -> Iterator[Batches]:
        start = time.perf_counter()
        for batches in feed:
            self.waited += time.perf_counter() - start
            yield batches
            start = time.perf_counter()

    def _mean_losses(self, names: list[str]) -> dict[str, float]:
        self._check_finite(names)
        rows = torch.stack(self.losses)
        return dict(zip(names, rows[rows.isfinite().all(1)].mean(0).tolist(), strict=True))

    def _check_finite(self, names: list[str], first: int = 0) -> None:
        """From the episode's step `first` on. A loss scaler skips steps that overflow, so with one, all must have."""
        is_finite = torch.stack(self.losses[first:]).isfinite()
        if is_finite.all():
            return
        if is_scaling(self.runner.optim_wrapper) and (len(is_finite) < self.steps or is_finite.all(1).any()):
            return
        step, term = (~is_finite).nonzero()[0].tolist()
        in_fp32 = ', or hardware.precision=fp32' if is_scaling(self.runner.optim_wrapper) else ''
        raise GradaError(
            f'The loss {names[term]} is NaN or infinite at step {first + step + 1} of episode {self.epoch + 1}. '
            f'The last good checkpoint, if any, is kept. Try a lower learning rate{in_fp32}.'
        )

"""Hooks that watch a run from inside, or bring about a fault in it."""

import os
import signal

import torch
from mmengine.hooks import Hook

from grada_mm.engine.context import RunContext
from grada_mm.registry import HOOKS, MODELS
from grada_mm.teachers import Teacher
from grada_mm.utils import distributed


@HOOKS.register_module()
class Signal(Hook):
    """Signals its own process during one step, on one rank."""

    def __init__(self, step, name='SIGTERM', rank=0):
        self.step, self.name, self.rank = step, name, rank

    def after_train_iter(self, runner, **step):
        if runner.iter + 1 == self.step and distributed.rank() == self.rank:
            os.kill(os.getpid(), getattr(signal, self.name))


@HOOKS.register_module()
class DumpRank(Hook):
    """Saves each rank's state at the end or, with `before_sync`, before the ranks share their buffers."""

    def __init__(self, before_sync=False):
        self.before_sync = before_sync

    def after_train_epoch(self, runner):
        if self.before_sync:
            self.dump(runner)

    def after_train(self, runner):
        if not self.before_sync:
            self.dump(runner)

    def dump(self, runner):
        labels = torch.from_numpy(runner.train_loop.dataloader.pseudo_labels)
        context = RunContext.of(runner)
        state = context.algorithm.state_dict() | {'pseudo_labels': labels}
        torch.save({'state_dict': state}, context.folder.path / f'rank{distributed.rank()}.pt')


@HOOKS.register_module()
class Callback(Hook):
    """Calls whatever a test puts in `function` before each step."""

    function = None

    def before_train_iter(self, runner, batch_idx, data_batch):
        Callback.function(runner, data_batch)


@MODELS.register_module()
class ColourTeacher(Teacher):
    """Knows that the tests' classes are a raised channel."""

    fits = 0

    def fit(self, data, inference, seed):
        self.fits += 1

    def predict(self, images, inference, groups=None):
        assert self.fits == 1
        return inference(lambda pixels: pixels.float().mean((2, 3)) / 10, images).softmax(1)

"""Meeting a run's peak of memory at its start."""

import copy

import numpy as np
import torch
from mmengine.optim import OptimWrapper
from torch import nn

from grada_mm.algorithms.base import Algorithm
from grada_mm.datasets.loader import Loader
from grada_mm.structures import Progress


def rehearse(algorithm: Algorithm, loader: Loader, wrapper: OptimWrapper, episode: int, is_compiled: bool) -> None:
    """Take the gradients of a later episode's batches, and leave the networks as they were.

    A method may add streams as it goes on, and would otherwise run out of memory only then.
    """
    buffers = {buffer: buffer.clone() for buffer in algorithm.buffers()}
    extras = {part: copy.deepcopy(part.get_extra_state()) for part in algorithm.modules() if _has_extra_state(part)}
    gradients = {parameter: parameter.grad for parameter in algorithm.parameters()}
    labels = loader.pseudo_labels
    loader.pseudo_labels = np.arange(len(labels)) % algorithm.num_classes  # so that no pool is empty
    try:
        (batches,) = loader.episode(algorithm.streams(loader.settings.batch_size, episode), episode, steps=1)
        for phase in algorithm.phases:
            algorithm.zero_grad()
            if is_compiled:
                torch.compiler.cudagraph_mark_step_begin()
            with wrapper.optim_context(algorithm):
                losses = algorithm(phase, batches, Progress(episode, 1.0))
            torch.stack(list(losses.values())).sum().backward()
    finally:
        loader.pseudo_labels = labels
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
        for buffer, value in buffers.items():
            buffer.copy_(value)
        for part, state in extras.items():
            part.set_extra_state(state)


def _has_extra_state(module: nn.Module) -> bool:
    return type(module).get_extra_state is not nn.Module.get_extra_state

"""Measuring a student against its teacher on images that it has not been trained on."""

from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook

from grada_mm.engine.context import RunContext
from grada_mm.engine.predictor import student_probabilities
from grada_mm.errors import GradaError
from grada_mm.ops.agreement import compute_accuracy_losses
from grada_mm.registry import HOOKS
from grada_mm.structures import NO_LABEL, random_for
from grada_mm.utils import distributed

_MIN_IMAGES = 8  # fewer are not held out


@HOOKS.register_module()
class StudentValidationHook(Hook):
    """Holds groups of similar target images out of every episode but the last, and scores the student on them.

    Before the last episode, the history gains `accuracy_gap` and its standard error `accuracy_gap_error`, in points.
    The teacher's probabilities are the reference, so no target label is used.

    Args:
        fraction: The most of the teacher's training subset that is held out.
    """

    priority = 35  # after the PseudoLabelHook, and before the checkpoint

    def __init__(self, fraction: float = 0.25) -> None:
        if not (isinstance(fraction, float) and 0 < fraction < 1):
            raise GradaError(f'StudentValidationHook.fraction must lie between 0 and 1, not {fraction!r}.')
        self.fraction = fraction

    def before_train(self, runner: Any) -> None:
        context = RunContext.of(runner)
        self._output = context.algorithm.get_teacher_output()
        self._indices = self._select_indices(context.seed) if self._output else np.array([], np.int64)
        self._hold_out(runner.train_loop)

    def after_episode(self, runner: Any) -> None:
        context, loop = RunContext.of(runner), runner.train_loop
        if self._output and len(self._indices) and loop.epoch == loop.max_epochs - 1:
            subset = self._output.subset
            predicted = student_probabilities(
                context.algorithm.student, subset.target.take(self._indices), context.inference
            )
            losses = compute_accuracy_losses(
                predicted, self._output.subset_probabilities[len(subset.shots) + self._indices]
            )
            scores = {
                'accuracy_gap': float(losses.mean()),
                'accuracy_gap_error': float(losses.std() / len(losses) ** 0.5),
            }
            loop.record.update(distributed.gather(scores)[0])
        self._hold_out(loop)

    def _select_indices(self, seed: int) -> np.ndarray:
        """Whole groups in a seeded order, as indices into the subset's unlabelled images."""
        assert self._output
        groups = self._output.groups[len(self._output.subset.shots) :]
        sizes, selected, budget = groups.bincount().tolist(), [], self.fraction * len(groups)
        for group in random_for(seed, 'validation').permutation(len(sizes)).tolist():
            if sizes[group] <= budget:
                selected.append(group)
                budget -= sizes[group]
        indices = np.flatnonzero(torch.isin(groups, torch.tensor(selected, dtype=torch.long)))
        return indices if len(indices) >= _MIN_IMAGES else indices[:0]

    def _hold_out(self, loop: Any) -> None:
        if self._output and loop.epoch < loop.max_epochs - 1:
            is_held_out = np.isin(
                loop.dataloader.data.target.digests, self._output.subset.target.digests[self._indices]
            )
            loop.swap_pseudo_labels(np.where(is_held_out, NO_LABEL, loop.dataloader.pseudo_labels))

"""Labelling the target between episodes."""

from typing import Any

import numpy as np
from mmengine.hooks import Hook

from grada_mm.artifacts.runs import RunFolder, read_arrays, write_arrays
from grada_mm.engine.context import RunContext
from grada_mm.engine.predictor import student_probabilities
from grada_mm.errors import GradaError
from grada_mm.registry import HOOKS
from grada_mm.structures import NO_LABEL
from grada_mm.utils import distributed


@HOOKS.register_module()
class PseudoLabelHook(Hook):
    """Has the whole target labelled afresh, swaps the combined pool, and saves the labels.

    With `labels_from` in the config, the labels are those that a finished run gave at the same point.
    """

    priority = 'HIGH'

    def before_train(self, runner: Any) -> None:
        context = RunContext.of(runner)
        if runner.iter == 0 and (context.algorithm.labels_first or context.settings['labels_from']):
            self._relabel(runner)

    def after_episode(self, runner: Any) -> None:
        context = RunContext.of(runner)
        if context.algorithm.pseudo_labelling or context.settings['labels_from']:
            runner.train_loop.record['passed'] = int((self._relabel(runner) != NO_LABEL).sum())

    def _relabel(self, runner: Any) -> np.ndarray:
        context, loop = RunContext.of(runner), runner.train_loop
        algorithm, data = context.algorithm, loop.dataloader.data
        if context.settings['labels_from']:
            labels = self._replay(runner, RunFolder(context.settings['labels_from']))
        else:
            if algorithm.has_teacher:
                probabilities = context.teacher_probabilities(context.data.target)
            else:
                probabilities = student_probabilities(algorithm.student, data.target, context.inference)
            labels = algorithm.select(probabilities, loop.progress).numpy()
        labels = distributed.gather(labels)[0]  # equal already, unless the nodes' processors round differently
        loop.swap_pseudo_labels(labels)
        if not distributed.rank():
            file = context.folder.pseudo_labels(loop.epoch)
            write_arrays(file, 'pseudo-labels', labels=labels, target=data.target.digest, classes=data.classes)
        return labels

    @staticmethod
    def _replay(runner: Any, earlier: RunFolder) -> np.ndarray:
        """A student that trains for longer than the teacher did keeps its last labels."""
        loop, last = runner.train_loop, earlier.results()['episodes']
        data = loop.dataloader.data
        if not earlier.pseudo_labels(last).is_file():
            raise GradaError(f'{earlier.path} has no pseudo-labels.')
        unlabelled = not loop.epoch and not earlier.pseudo_labels(0).is_file()
        saved = read_arrays(earlier.pseudo_labels(last if unlabelled else min(loop.epoch, last)), 'pseudo-labels')
        if saved['target'] != data.target.digest or saved['classes'].tolist() != data.classes:
            raise GradaError(
                f'The labels in {earlier.path} are for other target images or classes. '
                'Use the same task and, with seeded shots, the same seed.'
            )
        return np.full(len(data.target), NO_LABEL) if unlabelled else saved['labels']

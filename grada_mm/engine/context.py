"""What the loops and hooks of one Runner share."""

from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any

import numpy as np
from mmengine.model import is_model_wrapper
from torch import Tensor

from grada_mm.algorithms.base import Algorithm
from grada_mm.artifacts.card import ModelCard, Preprocessing
from grada_mm.artifacts.run_outputs import RunOutputs
from grada_mm.artifacts.runs import RunFolder
from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.splits import Split, TaskData, load_task
from grada_mm.datasets.task import Task
from grada_mm.engine.predictor import TeacherRunner
from grada_mm.engine.settings import Settings, is_deterministic, settings_of
from grada_mm.engine.start import Start
from grada_mm.errors import GradaError
from grada_mm.utils.hardware import Hardware, place


def unwrapped(model: Any) -> Algorithm:
    return model.module if is_model_wrapper(model) else model


def load_data(settings: Settings) -> TaskData:
    """A resumed run goes on reading deep images by the range in its checkpoint's config, which `settings` gains."""

    def load() -> TaskData:
        return load_task(settings['task'], settings['train_dataloader']['resize'], settings['randomness']['seed'])

    data = load()
    if data.pixel_range and data.task.pixel_range is None and settings['resume']:
        start = Start.find(settings)
        if start and start.resumed:
            settings['task']['pixel_range'] = start.resumed.config['task'].get('pixel_range')
            return load()
    return data


class RunContext:
    """`data` has the target's labels, for scoring. The loader and the algorithm only ever get `data.training`."""

    def __init__(self, runner: Any, data: TaskData | None) -> None:
        self.settings = settings = settings_of(runner.cfg)
        settings['task'] = asdict(Task.resolve(settings['task']))
        settings['work_dir'], settings['randomness']['seed'] = runner.work_dir, runner.seed
        self.folder, self.hardware = RunFolder(runner.work_dir), Hardware(**settings['hardware'])
        self.data = load_data(settings) if data is None else data
        self.algorithm = unwrapped(runner.model)
        if (self.algorithm.num_classes, self.algorithm.crop) != (len(self.data.classes), self.preprocessing.crop):
            raise GradaError('The model was built for another task or crop. Give such changes to load_config.')
        place(self.algorithm, self.hardware.device)
        if warning := self.hardware.warning:
            runner.logger.warning(warning, extra={'file_only': True})  # our commands have printed it
        self.inference = BatchInference(self.hardware, self.algorithm.crop)

        self.episodes = 0  # that the algorithm's weights have been through
        self.is_training = False
        self.is_loaded = runner._has_loaded  # whether the weights are trained ones
        self.has_teacher = self.algorithm.has_teacher  # false where only a student was loaded
        self.defers_outputs = False  # whether the ResultsHook leaves `outputs` for the caller to write
        self.outputs: RunOutputs | None = None
        self._teacher_answers: dict[str, Tensor] = {}

        # The Runner's own loading is neither strict nor able to read our files, so the loops load in its place.
        self.start = None if runner._has_loaded else Start.find(settings)
        runner._has_loaded = True
        self._inherit()

    @classmethod
    def of(cls, runner: Any, data: TaskData | None = None) -> RunContext:
        """The first call makes it, with `data` or else by reading the task."""
        if not hasattr(runner, 'run_context'):
            runner.run_context = cls(runner, data)
        return runner.run_context

    def _inherit(self) -> None:
        """Whatever a model has seen of the target's labels stays with those that learn from it."""
        self.shots = self.data.shots.images.digests.astype(str).tolist()
        self.list_order = self.data.task.list_order
        self.selected_by_labels = False
        self._loaded_tags: dict[str, str] = {}  # a loaded network's initial weights are its first run's
        if self.start:
            card = self.start.stored.card
            is_whole = bool(self.start.resumed)
            self._loaded_tags = {name: tag for name, tag in card.weights.items() if is_whole or name == 'student'}
            self.shots = list(dict.fromkeys([*self.shots, *card.shots]))
            self.list_order |= card.list_order
            self.selected_by_labels |= card.selected_by_labels
            self.data = self.data.excluding(np.array(card.shots, dtype='S32'))
        if self.settings['labels_from']:
            self.selected_by_labels |= RunFolder(self.settings['labels_from']).result().selected_by_labels

    @property
    def preprocessing(self) -> Preprocessing:
        loader = self.settings['train_dataloader']
        return Preprocessing(loader['resize'], loader['crop'], self.data.pixel_range)

    @property
    def seed(self) -> int:
        return self.settings['randomness']['seed']

    def tuned(self) -> AbstractContextManager[None]:
        return self.hardware.tuned(is_deterministic(self.settings))

    def card(self) -> ModelCard:
        return ModelCard(
            classes=self.data.classes,
            preprocessing=self.preprocessing,
            student=self.settings['model']['student'],
            seed=self.seed,
            weights=self.algorithm.weight_tags() | self._loaded_tags,
            shots=self.shots,
            list_order=self.list_order,
            selected_by_labels=self.selected_by_labels,
        )

    def teacher_probabilities(self, split: Split) -> Tensor:
        """Kept until `forget_answers`, so that labelling and scoring share a pass."""
        digest = split.images.digest
        if digest not in self._teacher_answers:
            batch_size = self.settings['train_dataloader']['batch_size']
            teacher = TeacherRunner(self.algorithm, self.data.training, self.inference, batch_size, self.seed)
            self._teacher_answers[digest] = teacher(split.images, self.episodes, self.data.order(split))
        return self._teacher_answers[digest]

    def forget_answers(self) -> None:
        self._teacher_answers.clear()

"""A task without a source takes its classes, network and preprocessing from the student that `load_from` names."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from grada_mm.artifacts.card import ModelCard
from grada_mm.config.overrides import assign
from grada_mm.datasets.classes import differing
from grada_mm.datasets.depth import parse_ranges
from grada_mm.datasets.task import FOLDERS, Task
from grada_mm.engine.settings import Settings
from grada_mm.errors import GradaError, abridged


def with_stored_classes(task: Task, load_from: str | None) -> Task:
    """The task as it is, unless it is source-free: by its setting, or as a folders task with only a target."""
    has_only_target = task.benchmark == FOLDERS and task.target and not task.source
    if not (task.source_free or (has_only_target and load_from)):
        return task
    if not load_from:
        raise GradaError('task.source_free needs a student that was trained on the source. Name it in load_from.')
    if task.source_free and task.source_classes and not os.path.exists(os.path.expanduser(load_from)):
        return task  # a run's own config.py, which still tests and resumes after the first student has gone
    card = _card_of(load_from)
    if task.source_classes and (strangers := differing(task.source_classes, card.classes)):
        raise GradaError(f'task.source_classes and {load_from} have different classes: {abridged(strangers)}.')
    pixel_range = parse_ranges(card.preprocessing.pixel_range) | parse_ranges(task.pixel_range)
    return replace(
        task, source_free=True, source_classes=tuple(card.classes), pixel_range=pixel_range or None
    ).checked()


def with_stored_student(settings: Settings, overrides: Mapping[str, Any], is_resolved: bool) -> Settings:
    """The stored student's network and image size take the place of a config's. Overrides then apply to them.

    A run's own config `is_resolved`: it keeps its size for as long as the network is its own.
    """
    from grada_mm.engine.checkpoints import sanitised  # imports PyTorch

    if not os.path.exists(settings['load_from']):
        return settings
    card = _card_of(settings['load_from'])
    student = sanitised(card.student)
    if _network(student) != _network(settings['model']['student']):
        settings = settings | {'model': settings['model'] | {'student': student}}
        for key, value in overrides.items():
            if key.startswith('model.student'):
                assign(settings, key, value)
    elif is_resolved:
        return settings
    sizes = {'resize': card.preprocessing.resize, 'crop': card.preprocessing.crop}
    if any(f'train_dataloader.{name}' in overrides for name in sizes):
        return settings
    return settings | {'train_dataloader': settings['train_dataloader'] | sizes}


def _network(student: Settings) -> tuple[Any, ...]:
    backbone, head = student['backbone'], student['head']
    return backbone['type'], backbone.get('name'), student.get('input_size'), student.get('neck'), head['type']


def _card_of(path: str) -> ModelCard:
    from grada_mm.artifacts.models import StoredStudent  # imports PyTorch

    try:
        return StoredStudent.read(os.path.expanduser(path)).card
    except GradaError as error:
        raise GradaError(f'load_from: {error}') from error

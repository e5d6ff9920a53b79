"""A folder's sweep.json, which keeps one table from mixing recipes, or the runs of different data."""

import ast
import os
from collections.abc import Iterator
from pathlib import Path

from grada_mm.apis.sweeping.plan import Variant
from grada_mm.artifacts.files import read_json, stamp, write_json
from grada_mm.artifacts.outputs import OutputFolder
from grada_mm.datasets.task import FOLDERS, SETTINGS, Task, each
from grada_mm.errors import GradaError, abridged

_FILE = 'sweep.json'
_SECTIONS = ('model', 'train_dataloader', 'train_cfg', 'optim_wrapper', 'param_scheduler')
_TASK_KEYS = ('benchmark', 'list_order', 'labelled', 'definition')
# Earlier versions allowed these, and did not record them.
_LATER_SECTIONS = ('load_from', 'custom_hooks', 'labels_from', 'auto_scale_lr')
_LATER_TASK_KEYS = ('type', 'ignore_target_labels', 'path_column', 'label_column', 'class_level', 'pixel_range')
_LATER = {*_LATER_SECTIONS, *(f'task.{key}' for key in _LATER_TASK_KEYS)}


def _recipe(variant: Variant) -> dict[str, str]:
    settings = variant.settings
    chosen = Task(**settings['task']).checked().settings
    recipe = {key: settings[key] for key in (*_SECTIONS, *_LATER_SECTIONS)}
    recipe |= {f'task.{key}': settings['task'].get(key) or None for key in (*_TASK_KEYS, *_LATER_TASK_KEYS)}
    recipe |= {f'task.{key}': chosen.get(key) for key in SETTINGS}
    return {key: repr(value) for key, value in recipe.items()}


def _stored_recipe(folder: Path) -> dict[str, str] | None:
    """A recipe binds once a run has finished with it."""
    is_binding = (folder / _FILE).is_file() and any(folder.glob('*/metrics.json'))
    return read_json(folder / _FILE, 'sweep')['recipe'] if is_binding else None


def check_recipe(variant: Variant) -> None:
    stored, recipe = _stored_recipe(variant.path), _recipe(variant)
    if stored is None:
        return
    unrecorded = {key: value if key in _LATER else repr(None) for key, value in recipe.items()}
    if changed := [key for key, value in recipe.items() if (unrecorded | stored)[key] != value]:
        raise GradaError(f'{variant.path} holds a sweep with another {abridged(changed)}. Choose another --work-dir.')
    for old, new in _places(variant):
        # A place that has gone is taken to have moved.
        if all(map(os.path.exists, old)) and set(map(os.path.realpath, old)) != set(map(os.path.realpath, new)):
            raise GradaError(
                f'{variant.path} holds a sweep of {abridged(old)}, not of {abridged(new)}. Choose another --work-dir.'
            )


def _places(variant: Variant) -> Iterator[tuple[list[str], list[str]]]:
    """Where the finished runs read their images, and where they are asked to now. A run's name holds no full path."""
    old_root, new_root = read_json(variant.path / _FILE, 'sweep').get('root'), _root(variant)
    if old_root and new_root:
        yield [old_root], [new_root]
    for job in variant.jobs:
        if job.done and job.task.benchmark == FOLDERS:
            recorded = job.folder.result().task
            yield each(recorded['source']), each(job.task.source)
            yield each(recorded['target']), each(job.task.target)


def _root(variant: Variant) -> str | None:
    """A benchmark's folder, if one was named."""
    task = variant.jobs[0].task
    return None if task.benchmark == FOLDERS else task.root


def write_recipe(variant: Variant) -> None:
    with OutputFolder(variant.path).writing(variant.path / _FILE):
        write_json(variant.path / _FILE, stamp('sweep') | {'recipe': _recipe(variant), 'root': _root(variant)})


def stored_holdout(folder: Path) -> float | None:
    """The `task.source_holdout` of the finished runs in a variant's folder, if it has any."""
    stored = _stored_recipe(folder)
    return None if stored is None else ast.literal_eval(stored.get('task.source_holdout', 'None')) or 0

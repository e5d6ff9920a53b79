"""From a config file and overrides to the plain, validated settings of one run: merge first, then derive."""

import ast
import copy
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.utils import import_modules_from_strings

from grada_mm.artifacts.files import PathLike
from grada_mm.artifacts.migrations import migrate_model
from grada_mm.artifacts.runs import RunFolder
from grada_mm.config.files import config_name, find_config, is_run_config, read_config
from grada_mm.config.overrides import assign, unknown_key
from grada_mm.config.source_free import with_stored_classes, with_stored_student
from grada_mm.datasets.mmpretrain_datasets import is_dataset, records_of
from grada_mm.datasets.task import Task
from grada_mm.engine.settings import Settings
from grada_mm.errors import GradaError, require_whole, unknown

# Where each dedicated flag goes. Their values are taken as they are, never parsed.
FLAGS = {
    'work_dir': 'work_dir',
    'data_root': 'task.root',
    'source': 'task.source',
    'target': 'task.target',
    'shots': 'task.shots',
    'labelled': 'task.labelled',
    'seed': 'randomness.seed',
    'resume': 'resume',
    'labels_from': 'labels_from',
    'amp': 'optim_wrapper.type',
    'auto_scale_lr': 'auto_scale_lr.enable',
}
REQUIRED = ('task', 'model', 'train_dataloader', 'train_cfg', 'optim_wrapper', 'default_hooks', 'val_evaluator')
DEFAULTS: Settings = {
    'name': None,
    'work_dir': None,
    'resume': False,
    'load_from': None,
    'labels_from': None,
    'adaptation': None,
    'auto_scale_lr': None,
    'test_evaluator': [],
    'log_processor': None,
    'randomness': {'seed': 0},
    'hardware': {},
    'param_scheduler': None,
    'custom_hooks': None,
    'custom_imports': None,
    'visualizer': None,
    'log_level': 'INFO',
    'default_scope': 'grada_mm',
}


def parse_options(options: Iterable[str]) -> Settings:
    """`KEY=VALUE` words. A value is a Python literal or `dict(...)` if it reads as one, and else text."""
    parsed = {}
    for option in options:
        key, equals, text = option.partition('=')
        if not equals:
            raise GradaError(f'An override is written KEY=VALUE, not {option!r}.')
        try:
            parsed[key] = _literal(ast.parse(text.strip(), mode='eval').body)
        except SyntaxError, ValueError:
            parsed[key] = {'true': True, 'false': False, 'none': None, 'null': None}.get(text.lower(), text)
    return parsed


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and getattr(node.func, 'id', None) == 'dict' and not node.args:
        return {keyword.arg: _literal(keyword.value) for keyword in node.keywords}
    return list(map(_literal, node.elts)) if isinstance(node, ast.List) else ast.literal_eval(node)


def load_settings(config: PathLike, options: Mapping[str, Any] | None = None, **flags: Any) -> Settings:
    """The settings of one run. `options` are dotted keys; `flags` are the names in FLAGS, and win over them."""
    settings = merge(config, options, **flags)
    from grada_mm.config.validation import validate  # imports PyTorch, which check-data does without

    validate(settings)
    settings = derive(settings)
    if settings['task']['source_free']:
        settings = with_stored_student(settings, plain(dict(options or {})), is_run_config(config))
        validate(settings)  # an override may not fit the stored network
    return settings


def merge(config: PathLike, options: Mapping[str, Any] | None = None, **flags: Any) -> Settings:
    path = find_config(config)
    written = read_config(path)
    if lacking := [key for key in REQUIRED if key not in written]:
        raise GradaError(f'{path} is not a whole config: it lacks {", ".join(lacking)}. Inherit from a packaged one.')
    settings: Settings = (
        copy.deepcopy(DEFAULTS)
        | {'name': config_name(path)}
        | {key: value for key, value in written.items() if not key.startswith('_')}
    )
    if is_run_config(path):  # which an earlier release may have written
        settings['model'] = migrate_model(settings['model'])
    scaling = {'enable': False, 'base_batch_size': settings['train_dataloader'].get('batch_size')}
    settings['auto_scale_lr'] = scaling | (settings['auto_scale_lr'] or {})
    for flag in flags.keys() - FLAGS.keys():
        raise unknown('argument', flag, FLAGS)
    given = {FLAGS[flag]: value for flag, value in flags.items() if value is not None and value is not False}
    if flags.get('amp'):
        given[FLAGS['amp']] = 'AmpOptimWrapper'
    if 'task.labelled' in given:
        settings['task']['shots'] = 0  # in place of the config's, though not of a flag's
    for key, value in {**(options or {}), **given}.items():
        assign(settings, key, plain(value))
    check_keys(settings, [*REQUIRED, *DEFAULTS], '')
    check_keys(settings['task'], [field.name for field in fields(Task)], 'task.')
    try:
        import_modules_from_strings(**settings['custom_imports'] or {'imports': None})
    except ImportError as error:
        raise GradaError(f'custom_imports: {error}. Is the module on PYTHONPATH?') from error
    for name in ('source', 'target', 'labelled'):
        if is_dataset(settings['task'].get(name)):
            settings['task'][name] = records_of(settings['task'][name], f'task.{name}')
    return settings


def plain(value: Any) -> Any:
    """A copy, with paths as text and NumPy's numbers as Python's. Other objects, such as DataFrames, are only read."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def check_keys(settings: Any, known: Iterable[str], prefix: str) -> None:
    if not isinstance(settings, dict):
        raise GradaError(f'{prefix.rstrip(".")} must be a dict, not {settings!r}.')
    for key in sorted(settings.keys() - set(known)):
        raise unknown_key(prefix + key, [prefix + name for name in known])


def derive(settings: Settings) -> Settings:
    """Spell out the task, and name the work folder after it."""
    require_whole('The seed', settings['randomness'].get('seed'), 0)
    if settings['labels_from']:
        earlier = RunFolder(settings['labels_from'])
        model = {key: settings['model'][key] for key in ('student', 'view') if key in settings['model']}
        settings = settings | {'labels_from': str(earlier.path), 'model': {'type': 'SourceOnly', **model}}
        settings['task'] = settings['task'] | {'list_order': earlier.results()['list_order']}
    if settings['load_from']:
        settings = settings | {'load_from': os.path.abspath(os.path.expanduser(settings['load_from']))}
    task = with_stored_classes(Task.resolve(settings['task']), settings['load_from'])
    run_name = task.folder_name(settings['randomness']['seed']) + ('_replay' if settings['labels_from'] else '')
    work_dir = Path(str(settings['work_dir'] or Path('work_dirs', settings['name'], run_name))).expanduser()
    return settings | {'task': asdict(task), 'work_dir': str(work_dir.absolute())}

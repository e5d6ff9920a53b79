"""Checks every key of a config against the signature of the component that will receive it."""

from collections.abc import Iterable, Iterator
from typing import Any

import mmengine.hooks
import mmengine.optim
import mmengine.visualization
from mmengine import Registry
from mmengine.runner import LogProcessor

from grada_mm.config.adaptation import AdaptationConfig
from grada_mm.config.load import Settings, check_keys
from grada_mm.datasets.loader import LoaderSettings
from grada_mm.engine.optim.constructor import MULTIPLIERS
from grada_mm.errors import GradaError, require_number, require_whole, unknown
from grada_mm.evaluation.evaluator import metric_types
from grada_mm.models.mmpretrain_parts import KINDS, mmpretrain_parts
from grada_mm.registry import (
    HOOKS,
    LOOPS,
    METRICS,
    MMPRETRAIN,
    MODELS,
    OPTIM_WRAPPER_CONSTRUCTORS,
    OPTIM_WRAPPERS,
    PARAM_SCHEDULERS,
    VISBACKENDS,
    build_dataclass,
    parameters_of,
)
from grada_mm.teachers.base import teacher_type
from grada_mm.utils.hardware import Hardware

# Arguments that a component gets from the data or its parent, never from a config.
_SUPPLIED = {'self', 'runner', 'dataloader', 'optimizer', 'params', 'param_name', 'model', 'data_preprocessor'}
_SIZES = {'num_classes', 'width', 'crop'}
# MMEngine's components that cannot work here, and why.
_REFUSED = {
    'NaiveVisualizationHook': 'the test loop has no data samples to draw',
    'PrepareTTAHook': 'the test loop takes one view of each image',
    'NPUProfilerHook': 'NPUs are not used',
    'ReduceOnPlateauLR': "the target's labels would steer training",
    'ReduceOnPlateauMomentum': "the target's labels would steer training",
    'ReduceOnPlateauParamScheduler': "the target's labels would steer training",
    'ApexOptimWrapper': 'AmpOptimWrapper takes its place',
    'EpochBasedTrainLoop': 'training runs in episodes',
    'IterBasedTrainLoop': 'training runs in episodes',
}


def validate(settings: Settings) -> None:
    for key, kind in (('train_dataloader', LoaderSettings), ('hardware', Hardware)):
        check_keys(settings[key], parameters_of(kind), f'{key}.')
        kind(**settings[key])
    if settings['adaptation']:
        check_keys(settings['adaptation'], parameters_of(AdaptationConfig), 'adaptation.')
        build_dataclass(AdaptationConfig, settings['adaptation'], 'adaptation')
        _check_model(settings['adaptation']['candidates'], 'adaptation.candidates')
    check_keys(settings['randomness'], ('seed', 'deterministic'), 'randomness.')
    check_keys(settings['auto_scale_lr'], ('enable', 'base_batch_size'), 'auto_scale_lr.')
    require_whole('auto_scale_lr.base_batch_size', settings['auto_scale_lr'].get('base_batch_size'), 1)
    check_keys(settings['log_processor'] or {}, ['type', *parameters_of(LogProcessor)], 'log_processor.')
    for number, backend in enumerate((settings['visualizer'] or {}).get('vis_backends') or ()):
        _check_component(backend, VISBACKENDS, f'visualizer.vis_backends.{number}')
    _check_optim_wrapper(settings['optim_wrapper'])
    _check_model(settings['model'], 'model')
    _check_component(settings['train_cfg'], LOOPS, 'train_cfg')
    for name, hook in settings['default_hooks'].items():
        if hook is not None:
            _check_component(hook, HOOKS, f'default_hooks.{name}', ['priority'])
    for key, registry, extra in (
        ('custom_hooks', HOOKS, ['priority']),
        ('param_scheduler', PARAM_SCHEDULERS, ['convert_to_iter_based']),
        ('val_evaluator', METRICS, []),
        ('test_evaluator', METRICS, []),
    ):
        if isinstance(settings[key], dict) and registry is not HOOKS:
            settings[key] = [settings[key]]
        if not isinstance(settings[key], list | tuple | None):
            raise GradaError(f'{key} must be a list, not {settings[key]!r}.')
        for number, config in enumerate(settings[key] or ()):
            _check_component(config, registry, f'{key}.{number}', extra)


def _check_optim_wrapper(config: dict[str, Any]) -> None:
    own = {'type': 'OptimWrapper'} | config
    _check_component(own, OPTIM_WRAPPERS, 'optim_wrapper', ['optimizer', 'constructor', 'paramwise_cfg'])
    _check_component(config.get('optimizer'), mmengine.OPTIMIZERS, 'optim_wrapper.optimizer')
    require_number('optim_wrapper.optimizer.lr', config['optimizer'].get('lr', 0))
    constructor = str(config.get('constructor', 'GroupedConstructor')).removeprefix(MMPRETRAIN)
    _component(constructor, OPTIM_WRAPPER_CONSTRUCTORS)
    paramwise, prefix = config.get('paramwise_cfg') or {}, 'optim_wrapper.paramwise_cfg.'
    check_keys(paramwise, ('custom_keys', 'layer_decay_rate', *MULTIPLIERS), prefix)
    if 'layer_decay_rate' in paramwise and constructor == 'DefaultOptimWrapperConstructor':
        raise GradaError(f'{prefix}layer_decay_rate has no effect with {constructor}. Leave the constructor out.')
    for name, group in paramwise.get('custom_keys', {}).items():
        check_keys(group, ('lr_mult', 'decay_mult'), f'{prefix}custom_keys.{name}.')


def _check_model(config: Any, key: str) -> None:
    if not isinstance(config, dict | list | tuple):
        return
    is_head = key.endswith('.head')
    if isinstance(config, dict) and 'type' in config:
        built = config | {'type': teacher_type(config)} if key == 'model.teacher' else config
        _check_component(built, MODELS, key, ['loss'] * is_head)
        if config['type'].startswith(MMPRETRAIN):
            return  # its nested types belong to other registries
    for name, value in config.items() if isinstance(config, dict) else enumerate(config):
        if name in ('backbone', 'head', 'student', 'teacher') and not (isinstance(value, dict) and 'type' in value):
            raise GradaError(f'{key}.{name} must be a dict(type=...). For another timm model, set backbone.name.')
        if not (is_head and name == 'loss'):  # checked when built: it may lack its prefix
            _check_model(value, f'{key}.{name}')


def _check_component(config: Any, registry: Registry, key: str, extra: Iterable[str] = ()) -> None:
    if not isinstance(config, dict) or 'type' not in config:
        raise GradaError(f'{key} needs a type.')
    if reason := _REFUSED.get(str(config['type'])):
        raise GradaError(f'{key} cannot be {config["type"]}: {reason}.')
    component = _component(config['type'], registry)
    names = list(_arguments(component))
    if issubclass(component, mmengine.hooks.EMAHook):  # it passes the rest on to its averaged model
        names += _arguments(_component(config.get('ema_type', 'ExponentialMovingAverage'), mmengine.MODELS))
    supplied = _SUPPLIED if config['type'].startswith(MMPRETRAIN) else _SUPPLIED | _SIZES
    check_keys(config, ['type', *extra, *(name for name in names if name not in supplied)], f'{key}.')


def _component(name: Any, registry: Registry) -> type:
    registry.import_from_location()
    is_theirs = str(name).startswith(MMPRETRAIN)
    if registry is METRICS:
        known = metric_types(is_theirs)
    elif registry is MODELS:
        known = registry.module_dict | (mmpretrain_parts(*KINDS) if is_theirs else {})
    else:
        known = (registry.parent.module_dict if registry.parent else {}) | registry.module_dict
    if not isinstance(name, str) or name not in known:
        raise unknown(f'{registry.name} type', name, known)
    return known[name]


def _arguments(component: type) -> Iterator[str]:
    """The names that a constructor takes, following `**kwargs` up through its bases or into its `config_class`."""
    if config_class := getattr(component, 'config_class', None):
        yield from parameters_of(config_class)
    for base in component.__mro__[: 1 if config_class else -1]:
        if '__init__' in vars(base):
            parameters = parameters_of(vars(base)['__init__']).values()
            yield from (item.name for item in parameters if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL))
            if all(item.kind != item.VAR_KEYWORD for item in parameters):
                return

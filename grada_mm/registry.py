"""Child registries of MMEngine's, with the scope `grada_mm`."""

import inspect
from annotationlib import Format
from collections.abc import Mapping
from typing import Any

import mmengine
from mmengine import DefaultScope, Registry

from grada_mm.errors import GradaError, unknown

MMPRETRAIN = 'mmpretrain.'  # the prefix of its types in a config


def parameters_of(component: Any) -> Mapping[str, inspect.Parameter]:
    """Its annotations stay unevaluated, since they may name what only a type checker imports."""
    return inspect.signature(component, annotation_format=Format.FORWARDREF).parameters


def accepted_by(component: Any, **arguments: Any) -> dict[str, Any]:
    """Those of the arguments that a constructor names."""
    names = parameters_of(component)
    return {name: value for name, value in arguments.items() if name in names}


def build_dataclass[T](kind: type[T], config: object, key: str) -> T:
    """Build `kind` from the config section at `key`, and refuse a key that is not one of its fields."""
    if not isinstance(config, Mapping):
        raise GradaError(f'{key} must be a dict, not {config!r}.')
    for name in sorted(config.keys() - parameters_of(kind).keys()):
        raise unknown(f'key of {key}', name, parameters_of(kind))
    required = [name for name, parameter in parameters_of(kind).items() if parameter.default is parameter.empty]
    if missing := [name for name in required if name not in config]:
        raise GradaError(f'{key} lacks {", ".join(missing)}.')
    return kind(**config)


def build_registered(registry: Registry, config: dict[str, Any]) -> Any:
    """For settings that may come from a stored file: `Registry.build` would import and call any dotted name."""
    registry.import_from_location()
    arguments = dict(config)
    name = arguments.pop('type')
    if name not in registry.module_dict:
        raise unknown(registry.name, name, registry.module_dict)
    return registry.module_dict[name](**arguments)


def _build_in_scope(config: Any, registry: Registry, default_args: Any = None) -> Any:
    """MMEngine looks types up in the default scope, which another library may have made its own."""
    scope = DefaultScope.get_current_instance()
    with DefaultScope.overwrite_default_scope('grada_mm' if scope and scope.scope_name != 'grada_mm' else None):
        return registry.root.build_func(config, registry, default_args)


def _child(parent: Registry, *modules: str) -> Registry:
    locations = [f'grada_mm.{name}' for name in modules or ['registry']]
    return Registry(parent.name, _build_in_scope, parent=parent, scope='grada_mm', locations=locations)


MODELS = _child(mmengine.MODELS, 'models', 'teachers', 'algorithms')
DATASETS = _child(mmengine.DATASETS, 'datasets.datasets')
METRICS = _child(mmengine.METRICS, 'evaluation.metrics')
LOOPS = _child(mmengine.LOOPS, 'engine.episode_loop', 'engine.score_loops')
MODEL_WRAPPERS = _child(mmengine.MODEL_WRAPPERS, 'engine.parallel')
OPTIM_WRAPPERS = _child(mmengine.OPTIM_WRAPPERS, 'engine.optim')
HOOKS = _child(mmengine.HOOKS, 'engine.hooks')
PARAM_SCHEDULERS = _child(mmengine.PARAM_SCHEDULERS, 'engine.optim')
OPTIM_WRAPPER_CONSTRUCTORS = _child(mmengine.OPTIM_WRAPPER_CONSTRUCTORS, 'engine.optim')
POOLS = Registry('pool', scope='grada_mm', locations=['grada_mm.datasets.pools'])
SCORERS = Registry('scorer', scope='grada_mm', locations=['grada_mm.evaluation.scorers'])

# Empty, but MMEngine warns at every build from a registry that the default scope lacks.
OPTIMIZERS = _child(mmengine.OPTIMIZERS)
VISUALIZERS = _child(mmengine.VISUALIZERS)
VISBACKENDS = _child(mmengine.VISBACKENDS)

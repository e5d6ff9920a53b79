"""A user's own benchmark, from a config's `task.definition`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from grada_mm.datasets.benchmarks import Benchmark, Domain, name_key
from grada_mm.errors import GradaError, unknown

DOMAIN = '{domain}'  # in a layout, where a domain's name goes
_KEYS = ('domains', 'classes', 'layout', 'test_layout', 'metric', 'tasks')
_METRICS = ('accuracy', 'mean_class_accuracy')


def names_of(key: str, given: object, least: int = 1) -> tuple[str, ...]:
    """A setting that lists distinct names. A number counts as its digits."""
    is_list = isinstance(given, Sequence) and not isinstance(given, str)
    names = tuple(map(str, given)) if is_list else ()  # type: ignore[call-overload]
    if len(names) < least or not all(name.strip() for name in names):
        raise GradaError(f'{key} must be a list of at least {least} names, not {given!r}.')
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise GradaError(f'{key} has {repeated[0]!r} twice.')
    return names


def defined_benchmark(name: str, definition: object) -> Benchmark:
    if not isinstance(definition, Mapping):
        raise GradaError(f'task.definition must be a dict, not {definition!r}.')
    for key in sorted(definition.keys() - set(_KEYS)):
        raise unknown('config key', f'task.definition.{key}', [f'task.definition.{known}' for known in _KEYS])
    metric, tasks = definition.get('metric', 'accuracy'), definition.get('tasks')
    if metric not in _METRICS:
        raise unknown('task.definition.metric', metric, _METRICS)
    benchmark = Benchmark(
        name,
        title=name,
        page='',
        layout=_layout(definition, 'layout') or DOMAIN,
        class_names=names_of('task.definition.classes', definition.get('classes'), 2),
        domains=_domains(definition.get('domains')),
        pairs=() if tasks is None else names_of('task.definition.tasks', tasks),
        metric=metric,
        test_layout=_layout(definition, 'test_layout'),
        dataset='DefinedDataset',
    )
    benchmark.tasks()  # raises for a task that names no domain
    return benchmark


def _domains(given: object) -> tuple[Domain, ...]:
    names = names_of('task.definition.domains', given, 2)
    if len(set(map(name_key, names))) < len(names):
        raise GradaError('task.definition.domains has names that differ only in case or spacing.')
    for name in names:
        if set(name) & set('+:→') or '->' in name:
            raise GradaError(f"task.definition.domains has {name!r}, but '+', ':' and arrows are what join domains.")
    return tuple(Domain(name, name, images=0) for name in names)


def _layout(definition: Mapping[str, Any], key: str) -> str:
    layout = definition.get(key)
    if layout is not None and not (isinstance(layout, str) and DOMAIN in layout):
        raise GradaError(f"task.definition.{key} must be a path with {DOMAIN} in it, such as '{DOMAIN}/train'.")
    return layout or ''

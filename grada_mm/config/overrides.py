"""Setting a dotted key of a config."""

from collections.abc import Iterable
from typing import Any

from grada_mm.errors import GradaError, unknown

_DELETE = '_delete_'
# What a dict must hold to stand in for a whole section. A component also needs its `type`.
_ESSENTIAL = {
    'task': {'benchmark'},
    'model': {'student'},
    'train_dataloader': {'batch_size', 'resize', 'crop'},
    'train_cfg': {'episodes', 'steps_per_episode'},
    'optim_wrapper': {'optimizer'},
    'default_hooks': {'results'},
    'randomness': {'seed'},
    'auto_scale_lr': {'enable', 'base_batch_size'},
}
# MMPretrain's keys that have another place here.
_ELSEWHERE = {
    'train_dataloader.dataset': 'task.source',
    'val_dataloader': 'task.target',
    'test_dataloader': 'task.target',
    'train_cfg.max_epochs': 'train_cfg.episodes',
    'train_cfg.val_interval': 'default_hooks.evaluation.interval',
    'compile': 'hardware.compile',
    'find_unused_parameters': 'hardware.find_unused_parameters',
}


def unknown_key(key: str, known: Iterable[str]) -> GradaError:
    if key in _ELSEWHERE:
        return GradaError(f'Unknown config key {key!r}. Here that is {_ELSEWHERE[key]!r}.')
    return unknown('config key', key, known)


def assign(settings: dict[str, Any], key: str, value: Any) -> None:
    """Only the last part of a key may be new, and validation then checks it."""
    node: Any = settings
    *parents, last = key.split('.')
    for depth, part in enumerate([*parents, last]):
        prefix = ''.join(f'{parent}.' for parent in parents[:depth])
        if not isinstance(node, dict | list):
            raise GradaError(f'Cannot set {key}: {prefix.rstrip(".")} is {node!r}. Give it a whole dict(...).')
        known = list(map(str, range(len(node)))) if isinstance(node, list) else list(node)
        if part not in known and (depth < len(parents) or isinstance(node, list)):
            raise unknown_key(prefix + part, [prefix + name for name in known])
        index: Any = int(part) if isinstance(node, list) else part
        if depth < len(parents):
            node = node[index]
        else:
            node[index] = _combined(key, node[index] if part in known else None, value)


def _combined(key: str, old: Any, new: Any) -> Any:
    """A dict that can stand alone replaces the old one. Any other is merged into it, as MMEngine would."""
    if isinstance(old, int | float) and not isinstance(old, bool) and not isinstance(new, int | float | None):
        raise GradaError(f'{key} must be a number, not {new!r}.')
    if not isinstance(new, dict):
        return new
    items = {name: value for name, value in new.items() if name != _DELETE}
    if new.get(_DELETE) or not _is_partial(key, old, items):
        return {name: _combined(f'{key}.{name}', None, value) for name, value in items.items()}
    return old | {name: _combined(f'{key}.{name}', old.get(name), value) for name, value in items.items()}


def _is_partial(key: str, old: Any, new: Any) -> bool:
    if not (isinstance(old, dict) and isinstance(new, dict)) or new.get(_DELETE):
        return False
    is_component = 'type' in old and key not in ('task', 'optim_wrapper')
    if not new.keys() >= _ESSENTIAL.get(key, set()) | ({'type'} if is_component else set()):
        return True
    return any(_is_partial(f'{key}.{name}', old.get(name), value) for name, value in new.items())

"""Plain data as the text of an MMEngine config, in which every string stays a string."""

import keyword
from collections.abc import Mapping
from typing import Any

_WIDTH, _INDENT = 100, '    '


def config_text(settings: Mapping[str, Any]) -> str:
    return ''.join(f'{name} = {_literal(value, "")}\n' for name, value in settings.items())


def _literal(value: Any, indent: str) -> str:
    inner = indent + _INDENT
    if isinstance(value, dict) and all(map(_is_name, value)):
        return _enclosed('dict(', [f'{key}={_literal(item, inner)}' for key, item in value.items()], ')', indent)
    if isinstance(value, dict):
        pairs = [f'({_literal(key, inner)}, {_literal(item, inner)})' for key, item in value.items()]
        return _enclosed('dict([', pairs, '])', indent)
    if isinstance(value, list | tuple):
        items = [_literal(item, inner) for item in value]
        if isinstance(value, list):
            return _enclosed('[', items, ']', indent)
        return f'({items[0]},)' if len(items) == 1 else _enclosed('(', items, ')', indent)
    return ascii(value).replace('{', r'\x7b')  # MMEngine replaces {{ ... }} anywhere in a config's text


def _is_name(key: object) -> bool:
    return isinstance(key, str) and key.isascii() and key.isidentifier() and not keyword.iskeyword(key)


def _enclosed(start: str, items: list[str], end: str, indent: str) -> str:
    line = start + ', '.join(items) + end
    if '\n' not in line and len(indent + line) <= _WIDTH:
        return line
    return ''.join([start, '\n', *(f'{indent}{_INDENT}{item},\n' for item in items), indent, end])

"""Reading `--tasks` and `--grid`, and naming the folders of configs and grid points."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from grada_mm.config.load import Settings, parse_options, plain
from grada_mm.datasets.task import FOLDERS, Places, Task
from grada_mm.errors import GradaError

Grid = Mapping[str, Sequence[Any]] | Sequence[str]  # values by key, or words such as KEY=A,B

# Runs that compete must differ in their recipe alone.
_NOT_A_RECIPE = ('task', 'randomness.seed', 'work_dir', 'resume', 'name')
_PAIR_OF_PATHS = re.compile(r'((?:[A-Za-z]:[\\/]|[^:])*):((?:[A-Za-z]:[\\/])?[^:]*)')  # with Windows' drives
_LONGEST_NAME = 100


def task_pairs(task: Settings, names: Sequence[str], shots: int) -> list[tuple[Places, Places]]:
    """The source and the target of each task that `--tasks` names."""
    if list(names) != ['all']:
        return [_pair(name, task) for name in names]
    benchmark = Task(**task).catalogue
    return [*benchmark.tasks(shots)] if benchmark else [(task.get('source'), task.get('target'))]


def _pair(name: str, task: Settings) -> tuple[Places, Places]:
    ends = re.split('→|->', name)
    if len(ends) == 1 and name.count(':') == 1:
        ends = name.split(':')
    elif len(ends) == 1 and (found := _PAIR_OF_PATHS.fullmatch(name)):
        ends = list(found.groups())
    if len(ends) != 2 or not ends[1]:
        raise GradaError(f'--tasks takes "all" or pairs such as photo:sketch and photo+cartoon:sketch, not {name}.')
    source, target = ends
    is_one_path = task['benchmark'] == FOLDERS and os.path.exists(os.path.join(task.get('root') or '', source))
    if not source or is_one_path or '+' not in source:
        return source or None, target
    return tuple(source.split('+')), target


def grid_points(grid: Grid | None, options: Settings) -> list[Settings]:
    """Every combination of the grid's values. Without a grid there is one point, which sets nothing."""
    axes = _axes(grid or {})
    for key, values in axes.items():
        if key == 'randomness' or any(f'{key}.'.startswith(f'{fixed}.') for fixed in _NOT_A_RECIPE):
            raise GradaError(
                f'--grid chooses among recipes, so it cannot vary {key}. See --tasks, --shots and --seeds.'
            )
        if key in options:
            raise GradaError(f'{key} is in both --grid and --cfg-options.')
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise GradaError(f'The grid needs a list of values for {key}, not {values!r}.')
    keys = sorted(axes)  # so that a whole section comes before the keys within it
    points = [dict(zip(keys, map(plain, values), strict=True)) for values in product(*(axes[key] for key in keys))]
    return list({repr(point): point for point in points}.values())


def _axes(grid: Grid) -> Mapping[str, Sequence[Any]]:
    if isinstance(grid, Mapping):
        return {key: values.tolist() if isinstance(values, np.ndarray) else values for key, values in grid.items()}
    axes = {}
    for word in [grid] if isinstance(grid, str) else grid:
        key, _, text = word.partition('=')
        values = _between_commas(text)
        if not all(values):
            raise GradaError(f'--grid takes words such as optim_wrapper.optimizer.lr=1e-3,1e-2, not {word!r}.')
        if key in axes:
            raise GradaError(f'--grid has {key} twice. Give its values once, with commas between them.')
        axes[key] = [parse_options([f'{key}={value}'])[key] for value in values]
    return axes


def _between_commas(text: str) -> list[str]:
    """Commas within brackets or quotes belong to a value."""
    values, depth = [''], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", text, re.DOTALL):
        depth += (token in ('(', '[', '{')) - (token in (')', ']', '}'))
        if token == ',' and not depth:
            values.append('')
        else:
            values[-1] += token
    return [value.strip() for value in values]


def point_title(point: Settings) -> str:
    return ','.join(f'{key}={value}' for key, value in point.items())


def point_folder(point: Settings) -> str:
    """The title where every system can tell it from others as a folder's name, and else its start and a digest."""
    title = point_title(point)
    safe = re.sub(r'[^a-z0-9_.,=+-]|\.$', '_', title.lower())[:_LONGEST_NAME]
    return safe if safe == title else f'{safe}_{xxhash.xxh32_hexdigest(ascii(point).encode())}'


def config_folders(configs: Sequence[Path]) -> list[str]:
    """`<folder>_<stem>` for each config. Those that would share a name get as many more folders as it takes."""
    parts = [Path(os.path.abspath(config)).with_suffix('').parts[1:] for config in configs]
    depths = [2] * len(configs)
    while True:
        names = ['_'.join(own[-depth:]) for own, depth in zip(parts, depths, strict=True)]
        folded = [name.casefold() for name in names]
        shared = [row for row, name in enumerate(folded) if folded.count(name) > 1]
        deeper = [row for row in shared if depths[row] < len(parts[row])]
        if not deeper:
            return [f'{name}_{row + 1}' if row in shared else name for row, name in enumerate(names)]
        for row in deeper:
            depths[row] += 1

"""Every run of a sweep and its folder, validated before any of them trains."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

from grada_mm.apis.sweeping.words import config_folders, point_folder, task_pairs
from grada_mm.artifacts.runs import RunFolder
from grada_mm.config.load import Settings, derive, merge
from grada_mm.config.validation import validate
from grada_mm.datasets.task import FOLDERS, Task
from grada_mm.errors import GradaError, abridged

RUN = '{run}'  # in `load_from`, the name of each run's own folder


@dataclass(frozen=True)
class Job:
    """One run: what `grada-mm train` is given, and what it resolves to."""

    config: Path
    options: Settings
    settings: Settings
    task: Task
    seed: int
    folder: RunFolder

    @property
    def done(self) -> bool:
        return self.folder.metrics.is_file()

    @property
    def log(self) -> Path:
        return self.folder.path.with_name(f'{self.folder.path.name}.log')


@dataclass(frozen=True)
class Variant:
    """One config at one grid point. Its folder holds a run for each task and seed."""

    path: Path
    point: Settings
    settings: Settings  # merged, and not derived
    jobs: list[Job]


@dataclass(frozen=True)
class Method:
    """One config. With a grid its folder holds a variant's for each point, and without one it is the variant's."""

    name: str
    path: Path
    variants: list[Variant]

    @property
    def jobs(self) -> list[Job]:
        return [job for variant in self.variants for job in variant.jobs]


@dataclass(frozen=True)
class Axes:
    """What every config is swept over. Empty `shots` and `seeds` stand for the config's own."""

    tasks: Sequence[str]
    shots: Sequence[int]
    seeds: Sequence[int]
    points: list[Settings]


def method_folders(configs: Sequence[Path], root: Path) -> list[Path]:
    return [root] if len(configs) == 1 else [root / name for name in config_folders(configs)]


def method_names(configs: Sequence[Path]) -> list[str]:
    """For the table's rows: the folders' names, less the configs' stem if all share it."""
    stems = {config.stem for config in configs}
    shared = f'_{stems.pop()}' if len(stems) == 1 else ''
    return [name.removesuffix(shared) for name in config_folders(configs)]


def plan_method(name: str, config: Path, path: Path, axes: Axes, options: Settings) -> Method:
    variants = [_variant(config, path / point_folder(point), point, axes, options) for point in axes.points]
    if len({variant.path for variant in variants}) < len(variants):
        raise GradaError("Two of the grid's values read the same. Give each once.")
    return Method(name, path, variants)


def _variant(config: Path, path: Path, point: Settings, axes: Axes, options: Settings) -> Variant:
    options = options | point
    as_written, settings = merge(config, options), merge(config, options)
    validate(settings)
    _check_not_overruled(options, axes, is_benchmark=settings['task'].get('benchmark') != FOLDERS)
    tasks = [
        Task.resolve(settings['task'] | {'source': source, 'target': target, 'shots': shots})
        for shots in axes.shots or [settings['task'].get('shots', 0)]
        for source, target in task_pairs(settings['task'], axes.tasks, shots)
    ]
    runs = dict.fromkeys(product(tasks, axes.seeds or [settings['randomness']['seed']]))
    jobs = [_job(config, options, settings, task, seed, path) for task, seed in runs]
    if len({job.folder.path for job in jobs}) < len(jobs):
        raise GradaError('Two tasks have folders of the same names. Sweep them separately.')
    _check_stored_students(jobs, settings['load_from'])
    return Variant(path, point, as_written, jobs)


def _check_not_overruled(options: Settings, axes: Axes, is_benchmark: bool) -> None:
    """Refuse an option in whose place the sweep puts a value of its own."""
    flags = {'work_dir': '--work-dir'}
    if is_benchmark or list(axes.tasks) != ['all']:
        flags |= {'task.source': '--tasks', 'task.target': '--tasks'}
    if axes.shots:
        flags['task.shots'] = '--shots'
    if axes.seeds:
        flags['randomness.seed'] = '--seeds'
    for key in sorted(options.keys() & flags.keys()):
        raise GradaError(f'{key} has no effect on this sweep, where {flags[key]} decides. Leave it out.')


def _job(config: Path, options: Settings, settings: Settings, task: Task, seed: int, parent: Path) -> Job:
    folder = RunFolder(parent / task.folder_name(seed))
    own: Settings = {'work_dir': str(folder.path)}
    if settings['load_from']:
        own['load_from'] = os.fspath(settings['load_from']).replace(RUN, folder.path.name)
    derived = derive(settings | own | {'task': asdict(task), 'randomness': settings['randomness'] | {'seed': seed}})
    own |= {f'task.{key}': getattr(task, key) for key in ('source', 'target', 'shots')} | {'randomness.seed': seed}
    return Job(config, options | own, derived, Task.resolve(derived['task']), seed, folder)


def _check_stored_students(jobs: Sequence[Job], load_from: str | None) -> None:
    """A source-free task's source is only a name, so the table would be wrong if one student stood for several."""
    sources = {job.task.source for job in jobs if job.task.source_free}
    if len(sources) > 1 and RUN not in str(load_from):
        raise GradaError(
            f'load_from names one student for several sources ({abridged(sorted(map(str, sources)))}). '
            f'Write {RUN} in it for the name of each run, as in load_from=source_only/{RUN}.'
        )

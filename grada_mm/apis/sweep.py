"""Methods × tasks × shots × seeds × a grid of settings, and their table."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from grada_mm.apis.sweeping.plan import Axes, Method, method_folders, method_names, plan_method
from grada_mm.apis.sweeping.processes import run_all
from grada_mm.apis.sweeping.recipes import check_recipe, stored_holdout, write_recipe
from grada_mm.apis.sweeping.results import write_results
from grada_mm.apis.sweeping.scoring import NamedScorer, with_rivals
from grada_mm.apis.sweeping.words import Grid, grid_points, point_folder
from grada_mm.artifacts.files import PathLike
from grada_mm.artifacts.outputs import SELECTION_FILES, SWEEP_FILES, OutputFolder
from grada_mm.artifacts.runs import exclusive
from grada_mm.config.files import find_config
from grada_mm.config.load import Settings, merge, plain
from grada_mm.errors import GradaError, abridged

DEFAULT_SCORER = 'information_maximisation'
DEFAULT_HOLDOUT = 0.1  # of the source, for a scorer that needs it


def sweep(
    config: PathLike | Sequence[PathLike],
    tasks: Sequence[str] = ('all',),
    shots: Sequence[int] | None = None,
    seeds: Sequence[int] | None = None,
    work_dir: PathLike | None = None,
    data_root: PathLike | None = None,
    options: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
    select: str | Mapping[str, Any] | None = None,
) -> str:
    """Finish every run that is not finished, one on each GPU. Returns the table as Markdown.

    With a `grid`, the scorer that `select` names chooses one of its points for each config, task and seed.
    """
    if select is not None and not grid:
        raise GradaError('--select has no effect without --grid: there is nothing to choose among.')
    overrides = plain(dict(options or {}) | ({'task.root': data_root} if data_root else {}))
    axes = Axes(_listed(tasks), _listed(shots), _listed(seeds), grid_points(grid, overrides))
    configs = _distinct_configs(config)
    merged = []
    for path in configs:  # first, since their custom_imports may register scorers
        with _naming(path, configs):
            merged.append(merge(path, overrides))
    scorers = with_rivals(NamedScorer.build(select or DEFAULT_SCORER)) if grid else []
    root = Path(work_dir or Path('work_dirs', merged[0]['name'] if len(configs) == 1 else '', 'sweep'))
    root = root.expanduser().absolute()

    methods = []
    folders = method_folders(configs, root)
    for name, path, folder, settings in zip(method_names(configs), configs, folders, merged, strict=True):
        with _naming(path, configs):
            holdout = _holdout(settings, folder, axes, scorers[0]) if scorers else {}
            methods.append(plan_method(name, path, folder, axes, overrides | holdout))
    jobs = [job for method in methods for job in method.jobs]
    if not jobs:
        raise GradaError('A sweep needs at least one task.')
    if len(metrics := sorted({job.task.metric for job in jobs})) > 1:
        raise GradaError(f'One table cannot hold both {" and ".join(metrics)}. Sweep these configs separately.')

    with _claiming(root, methods, has_grid=bool(grid)):
        pending = [job for job in jobs if not job.done]
        print(f'{len(jobs) - len(pending)} of {len(jobs)} runs are already finished.', flush=True)
        run_all(pending, root)
        text = write_results(root, methods, scorers)
    if failed := [job.log for job in jobs if not job.done]:
        raise GradaError(f'{len(failed)} runs failed; see {abridged(failed, 3)}. The rest:\n\n{text}')
    also = '; scorers.md, .csv and .tex; and runs.csv' if grid else ''
    return f'{text}\nWrote {root / "table"}.md, .csv and .tex{also}'


def _listed(values: Any) -> list[Any]:
    """From nothing, one value, or any sequence or array of them."""
    if values is None:
        return []
    is_one = isinstance(values, str) or not isinstance(values, Iterable)
    return plain([values] if is_one else list(values))


def _distinct_configs(config: PathLike | Sequence[PathLike]) -> list[Path]:
    paths = [find_config(name) for name in ([config] if isinstance(config, str | os.PathLike) else config)]
    if not paths:
        raise GradaError('A sweep needs at least one config.')
    return list({path.resolve(): path for path in paths}.values())


@contextmanager
def _naming(config: Path, configs: Sequence[Path]) -> Iterator[None]:
    """Say which of several configs an error is about."""
    try:
        yield
    except GradaError as error:
        if len(configs) == 1:
            raise
        raise GradaError(f'{config}: {error}') from error


def _holdout(settings: Settings, folder: Path, axes: Axes, scorer: NamedScorer) -> Settings:
    """The option that holds out some source, unless the user has set it. Finished runs keep the share that they had."""
    own = settings['task'].get('source_holdout')
    stored = [stored_holdout(folder / point_folder(point)) for point in axes.points]
    share = next((share for share in (own, *stored) if share is not None), DEFAULT_HOLDOUT * scorer.needs_source)
    if scorer.needs_source and settings['task'].get('source_free'):
        raise GradaError(f'{scorer.name} needs source images, and this task is source-free. Choose another --select.')
    if scorer.needs_source and not share:
        reason = f'the runs in {folder} trained on all of them' if own is None else 'task.source_holdout is 0'
        raise GradaError(
            f'{scorer.name} needs source images that training never saw, but {reason}. '
            'Choose another --select, or train afresh with a share held out.'
        )
    return {'task.source_holdout': share} if share else {}


@contextmanager
def _claiming(root: Path, methods: Sequence[Method], has_grid: bool) -> Iterator[None]:
    """Hold every folder against other sweeps, and refuse all that can be refused before anything is written."""
    variants = [variant for method in methods for variant in method.variants]
    choosing = [root, *(method.path for method in methods)]
    with ExitStack() as stack:
        for path in dict.fromkeys([*choosing, *(variant.path for variant in variants)]):
            OutputFolder(path).check([*SWEEP_FILES, *(SELECTION_FILES if has_grid and path in choosing else ())])
            stack.enter_context(exclusive(path))
        for variant in variants:
            check_recipe(variant)
        for variant in variants:
            write_recipe(variant)
        yield

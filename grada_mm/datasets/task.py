"""Which data a run uses: the `task` of a config."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from grada_mm.datasets.benchmarks import BENCHMARKS, Benchmark, name_key
from grada_mm.datasets.definition import defined_benchmark, names_of
from grada_mm.datasets.depth import parse_ranges
from grada_mm.datasets.readers import Hints
from grada_mm.datasets.readers.memory import as_places
from grada_mm.errors import GradaError, require_whole, unknown

FOLDERS = 'folders'
_CHOICES = ('path_column', 'label_column', 'class_level')
# The settings that change what a task's score means. Results record those that are set.
SETTINGS = ('source_classes', 'target_classes', 'open_set', 'unknown_entropy', 'source_free', 'source_holdout')

Places = str | tuple[str, ...] | None  # one input, or several


def each(places: Places | list[str]) -> list[str]:
    return list(places) if isinstance(places, list | tuple) else [] if places is None else [places]


def title_of(source: Places, target: Places) -> str:
    """Such as 'photo+cartoon→sketch'. Without a source, a stored model stands in its place."""
    sources, targets = ('+'.join(Path(name).name for name in each(end)) for end in (source, target))
    return f'{sources or "model"}→{targets or "?"}'


@dataclass(frozen=True)
class Task:
    benchmark: str
    source: Places = None
    target: Places = None
    shots: int = 0
    root: str | None = None
    labelled: Places = None  # labelled target images, in place of `shots`
    lists: str | None = None  # the folder with a benchmark's lists, if it is not under `root`
    skip_bad: bool = False
    ignore_target_labels: bool = False
    list_order: bool = False  # group the teacher's batches as the target is listed, which leaks labels
    type: str | None = None  # a registered dataset to read with, in place of the benchmark's own
    path_column: str | None = None  # this and the next two choose where an input can be read in two ways
    label_column: str | None = None
    class_level: int | None = None  # 1: a source's top folders are its classes
    pixel_range: Any = field(default=None, hash=False)  # the black and white of deep images; by default, measured
    max_scores: int = 100_000_000  # classes times images
    definition: Any = field(default=None, hash=False)  # a user's own benchmark
    source_classes: tuple[str, ...] | None = None  # the model's classes; the source keeps only these
    target_classes: tuple[str, ...] | None = None  # the target keeps only these
    open_set: bool = False  # target images of classes that the source lacks are scored as unknown
    unknown_entropy: float | None = None  # from 0 to 1: above it an image is called unknown; by default, found
    source_free: bool = False  # `source` is only a name, and `load_from` is all that is known of it
    source_holdout: float = 0.0  # the share of the source that is kept from training, for scorers

    @classmethod
    def resolve(cls, settings: dict[str, Any]) -> Task:
        """Validate, and spell domains and paths in one way. No file is read, unless an input is not a path."""
        task = cls(**settings).checked()
        require_whole('task.shots', task.shots, 0)
        require_whole('task.max_scores', task.max_scores, 1)
        require_whole('task.class_level', 1 if task.class_level is None else task.class_level, 1)
        parse_ranges(task.pixel_range)
        task = replace(task, root=_absolute(task.root), lists=_absolute(task.lists))
        task = replace(task, labelled=task._places('labelled'))
        if task.shots and task.labelled:
            raise GradaError('Give either shots or a labelled target folder, not both.')
        benchmark = task.catalogue
        if not benchmark:
            return replace(task, source=task._places('source'), target=task._places('target'))
        sources, targets = (_domains(benchmark, end) for end in (task.source, task.target))
        if len(targets) > 1:
            raise GradaError(f'A benchmark has one target, not {" and ".join(targets)}.')
        if targets[0] in sources:
            raise GradaError(f'The source and the target are both {targets[0]}. Give --source and --target.')
        return replace(task, source=_one_or_more(sources), target=targets[0])

    def checked(self) -> Task:
        """Validate the SETTINGS, and make their lists tuples."""
        for name in ('open_set', 'source_free'):
            if not isinstance(getattr(self, name), bool):
                raise GradaError(f'task.{name} must be True or False, not {getattr(self, name)!r}.')
        _require_share('task.source_holdout', self.source_holdout)
        if self.source_holdout and self.source_free:
            raise GradaError('task.source_holdout has no effect on a source-free task, which reads no source image.')
        if self.unknown_entropy is not None:
            _require_share('task.unknown_entropy', self.unknown_entropy)
            if not self.open_set:
                raise GradaError('task.unknown_entropy has no effect without task.open_set=True.')
        source, target = self.source_classes, self.target_classes
        return replace(
            self,
            source_classes=None if source is None else names_of('task.source_classes', source, 2),
            target_classes=None if target is None else names_of('task.target_classes', target),
        )

    def _places(self, name: str) -> Places:
        given = getattr(self, name)
        if given is None:
            return None
        places = as_places(given, name, self.hints('source' if name == 'source' else 'target'))
        return _one_or_more([str(_absolute(path, self.root)) for path in each(places)])

    def hints(self, role: Literal['source', 'target']) -> Hints:
        return Hints(role, self.root, **{name: getattr(self, name) for name in _CHOICES})

    def check_used(self, hints: Hints) -> None:
        """Refuse a choice that no input followed."""
        for name in _CHOICES:
            if getattr(self, name) is not None and name not in hints.used:
                lacking = 'no source is labelled by folders' if name == 'class_level' else 'no table has that column'
                raise GradaError(f'task.{name} is {getattr(self, name)!r}, but {lacking}.')

    @property
    def catalogue(self) -> Benchmark | None:
        """The benchmark's domains and classes. A folders task has none."""
        is_ours = self.benchmark in (*BENCHMARKS, FOLDERS)
        if self.definition is None and not is_ours:
            raise unknown('benchmark', self.benchmark, [*BENCHMARKS, FOLDERS])
        if self.definition is None:
            return BENCHMARKS.get(self.benchmark)
        if is_ours or not isinstance(self.benchmark, str):
            raise GradaError(f'task.definition needs a name of its own in task.benchmark, not {self.benchmark!r}.')
        return defined_benchmark(self.benchmark, self.definition)

    @property
    def settings(self) -> dict[str, Any]:
        """Those of the SETTINGS that are not at their defaults."""
        return {name: getattr(self, name) for name in SETTINGS if getattr(self, name) != getattr(Task, name)}

    @property
    def dataset(self) -> str:
        return self.type or (self.catalogue.dataset if self.catalogue else 'FolderDataset')

    @property
    def metric(self) -> str:
        if self.open_set:
            return 'h_score'
        return self.catalogue.metric if self.catalogue else 'accuracy'

    @property
    def title(self) -> str:
        return title_of(self.source, self.target)

    def folder_name(self, seed: int) -> str:
        pair = re.sub(r'[^\w.-]', '_', name_key(self.title.replace('→', '-')))
        return pair + (f'_{self.shots}shot' if self.shots else '') + f'_seed{seed}'


def _domains(benchmark: Benchmark, given: Places) -> list[str]:
    """The full names of domains that are listed, or joined by '+'."""
    return [benchmark.domain(name).name for joined in each(given) or ['?'] for name in str(joined).split('+')]


def _require_share(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1:
        raise GradaError(f'{name} must be at least 0 and less than 1, not {value!r}.')


def _one_or_more(names: list[str]) -> Places:
    distinct = tuple(dict.fromkeys(names))
    return distinct[0] if len(distinct) == 1 else distinct


def _absolute(path: object, root: str | None = None) -> str | None:
    """A relative path is taken under `root` if there is one."""
    return None if path is None else os.path.abspath(os.path.join(root or '', os.path.expanduser(str(path))))

"""The one place that decides whether a path may be written, and the ledger in which a folder records what is ours."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from grada_mm.artifacts.files import IMAGE_SUFFIXES, PathLike, digest_file, read_json, stamp, write_json
from grada_mm.errors import GradaError

LEDGER = '.grada-mm.json'
CONFIG_HEADER = '# The resolved config of this run.\n'

# What each command writes into a folder, as glob patterns.
TRAINING_FILES = (
    'config.py',
    'last_checkpoint',
    'iter_*.pth',
    'epoch_*.pth',
    'best_*_iter_*.pth',
    'best_*_epoch_*.pth',
    'pseudo_labels/after_*.npz',
)
_FIRST_RESULTS = ('metrics.json', 'student.pth', 'predictions.csv', 'shots.csv', 'history.json', 'evaluation.npz')
RESULT_FILES = (*_FIRST_RESULTS, 'assessment.npz', 'labels.csv')
REVIEW_FILES = ('review.html', 'to_label.csv')  # never stale: users fill in the table where it lies
EXPORT_FILES = ('student.onnx', 'student.int8.onnx', 'export.json')
_FIGURES = 'curves shares pseudo_labels confusion_student confusion_teacher similarity tsne grad_cam landscape radar'
REPORT_FILES = (
    'report.html',
    *(
        f'figures/{run}{name}.{suffix}'
        for run in ('', 'run[0-9]*_')
        for name in _FIGURES.split()
        for suffix in ('png', 'svg')
    ),
)
# These are stale once a run trains on.
DERIVED_FILES = (*EXPORT_FILES, *REPORT_FILES, 'audit.json', 'assessment.npz', 'ratings.json')
_RUN_FILES = (*TRAINING_FILES, *RESULT_FILES, *DERIVED_FILES, *REVIEW_FILES)
TABLE_FILES = ('table.md', 'table.csv', 'table.tex')
SWEEP_FILES = ('sweep.json', *TABLE_FILES)
SELECTION_FILES = ('scorers.md', 'scorers.csv', 'scorers.tex', 'runs.csv')  # of a sweep with a grid

# A file named with --out is a table of results, so these are never an earlier one.
_MODELS, _ARCHIVES = ('.pth', '.pt', '.onnx', '.safetensors'), ('.zip', '.tar', '.tgz', '.gz', '.bz2', '.xz')
_NEVER_RESULTS = (*IMAGE_SUFFIXES, *_MODELS, *_ARCHIVES, '.npz', '.py')
_LABEL_FILES = ('metadata.csv', 'metadata.jsonl', '_classes.csv', 'annotations.xml', 'to_label.csv')


class OutputFolder:
    """A folder that commands write into. Its ledger holds a digest of each file that they wrote.

    A file that is not in the ledger, or has been edited since, is the user's: it is never replaced or removed.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        self._ledger = self.path / LEDGER

    @property
    def is_run(self) -> bool:
        has_checkpoint = (self.path / 'last_checkpoint').is_file() or any(self.path.glob('iter_*.pth'))
        return has_checkpoint or self._holds('config.py', CONFIG_HEADER.strip()) or self._is_stamped('history.json')

    def existing(self, patterns: Iterable[str]) -> list[Path]:
        return [file for pattern in patterns for file in self.path.glob(pattern)]

    def recorded(self) -> dict[str, str | None]:
        """The digest of each file that was written here, by its relative path. None stands for any content."""
        if self._ledger.is_file():
            return dict(read_json(self._ledger, 'ledger')['files'])
        return {self._name(file): None for file in self.existing(self._patterns_without_ledger())}

    @staticmethod
    def may_hold_results(names: Iterable[str]) -> bool:
        """A quick test on the names in a folder."""
        return not {'figures', 'predictions.csv'}.isdisjoint(names)

    def written(self) -> list[str]:
        """The relative paths of the files that are results, and so never data."""
        figures = self.existing(REPORT_FILES) if self.is_run else []
        return [*self.recorded(), *map(self._name, figures)]

    def check(self, patterns: Sequence[str], inputs: Iterable[PathLike] = ()) -> None:
        """Refuse to go on if writing files of these names would replace an input or a file of the user's."""
        _check_folder(self.path)
        files, recorded = self.existing(patterns), self.recorded()
        _check_not_inputs(files, inputs)
        for file in files:
            if self._is_own(file, recorded):
                continue
            state = 'was changed after grada-mm wrote it' if self._name(file) in recorded else 'exists'
            raise GradaError(f'{file} {state} and would be overwritten. Move it, or choose another folder.')

    def check_derived(self, patterns: Sequence[str], origin: PathLike) -> None:
        """As `check`, for an export or a report of the run in `origin`."""
        if self.is_run and not self.path.samefile(origin):
            raise GradaError(f'{self.path} holds another run, whose files would be overwritten. Choose another --out.')
        self.check(patterns)

    @contextmanager
    def writing(self, *files: Path) -> Iterator[None]:
        """Record the files that the block writes. They are entered first, so that a crash leaves none unclaimed."""
        self.check([self._name(file) for file in files])
        self._record(dict.fromkeys(files))
        try:
            yield
        finally:
            self._record({file: digest_file(file) for file in files if file.is_file()})

    def remove(self, patterns: Sequence[str], keep: Sequence[Path] = ()) -> None:
        """Delete those files of these names that are ours."""
        recorded = self.recorded()
        for file in self.existing(patterns):
            if file not in keep and self._is_own(file, recorded):
                file.unlink()

    def _name(self, file: Path) -> str:
        return file.relative_to(self.path).as_posix()

    def _is_own(self, file: Path, recorded: dict[str, str | None]) -> bool:
        name = self._name(file)
        if name == 'config.py':  # people edit it to train on, and training writes their settings back
            return self._holds(name, CONFIG_HEADER.strip())
        if any(file.match(pattern) for pattern in TRAINING_FILES):  # these come and go while a run trains
            return self.is_run
        if name == 'audit.json':
            return self._is_stamped(name)
        if name == 'to_label.csv':  # a killed writer's claim on any content would cover the user's labels too
            return file.is_file() and recorded.get(name) == digest_file(file)
        return name in recorded and file.is_file() and recorded[name] in (None, digest_file(file))

    def _record(self, digests: dict[Path, str | None]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self._ledger.with_suffix('.lock')):
            files = {name: digest for name, digest in self.recorded().items() if (self.path / name).exists()}
            files |= {self._name(file): digest for file, digest in digests.items()}
            write_json(self._ledger, stamp('ledger') | {'files': files})

    def _patterns_without_ledger(self) -> Iterator[str]:
        """Version 0.1 kept no ledger. Each group of its files is known by a member that names its writer."""
        if self.is_run and (self._is_stamped('history.json') or (self.path / 'student.pth').is_file()):
            yield from (name for name in _FIRST_RESULTS if name != 'shots.csv' or self._holds(name, 'path,label\r\n'))
        if self._is_stamped('export.json'):
            yield from EXPORT_FILES
        if self._holds('report.html', '<title>grada-mm: '):
            yield from REPORT_FILES
        if self._is_stamped('sweep.json'):
            yield from SWEEP_FILES

    def _is_stamped(self, name: str) -> bool:
        return self._holds(name, '"format": "grada-mm/')

    def _holds(self, name: str, mark: str) -> bool:
        """Whether a file has `mark` near its start."""
        if not (self.path / name).is_file():
            return False
        with open(self.path / name, 'rb') as file:
            return mark.encode() in file.read(512)


def check_file(out: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse a file that the user named with --out, if it is an input, a model, an image or a part of a run."""
    if os.path.isdir(out):
        raise GradaError(f'--out names a file to write, and {out} is a folder.')
    if os.path.exists(out) and not os.path.isfile(out):  # a pipe or a device
        return
    _check_not_inputs([Path(out)], inputs)
    for path in (Path(os.path.abspath(out)), Path(os.path.realpath(out))):
        _check_folder(path.parent)
        for folder in map(OutputFolder, path.parents[:2]):
            name = path.relative_to(folder.path)
            reserved = any(name.match(pattern) and len(name.parts) == pattern.count('/') + 1 for pattern in _RUN_FILES)
            recorded = path.exists() and (name.as_posix() in folder.recorded() or path.name == LEDGER)
            if recorded or (reserved and folder.is_run):
                raise GradaError(f'--out would overwrite {path}, which belongs to the results in {folder.path}.')
        if path.exists() and (path.name.lower().endswith(_NEVER_RESULTS) or path.name in _LABEL_FILES):
            raise GradaError(f'--out would overwrite {path}, which is not an earlier result. Choose another name.')


def _check_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise GradaError(f'Cannot write into {folder}: {nearest} is a file.')
    if not os.access(nearest, os.W_OK):
        raise GradaError(f'Cannot write into {folder}: permission denied.')


def _check_not_inputs(files: Sequence[Path], inputs: Iterable[PathLike]) -> None:
    for given in filter(os.path.isfile, inputs):
        for file in files:
            if file.exists() and file.samefile(given):
                raise GradaError(f'The input {given} would be overwritten. Move it, or choose another place to write.')

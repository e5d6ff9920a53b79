"""A run folder: its files, and who may write to it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from grada_mm.artifacts.files import PathLike, atomic_write, check_stamp, digest_file, partial_files, stamp
from grada_mm.artifacts.outputs import RESULT_FILES, TRAINING_FILES, OutputFolder
from grada_mm.artifacts.results import RunResult
from grada_mm.errors import GradaError


class RunFolder(OutputFolder):
    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        self.pointer = self.path / 'last_checkpoint'
        self.config = self.path / 'config.py'
        self.student = self.path / 'student.pth'
        self.predictions = self.path / 'predictions.csv'
        self.onnx = self.path / 'student.onnx'
        self.onnx_int8 = self.path / 'student.int8.onnx'
        self.export_summary = self.path / 'export.json'
        self.shots = self.path / 'shots.csv'
        self.labels = self.path / 'labels.csv'
        self.assessment = self.path / 'assessment.npz'
        self.history = self.path / 'history.json'
        self.evaluation = self.path / 'evaluation.npz'
        self.ratings = self.path / 'ratings.json'
        self.metrics = self.path / 'metrics.json'  # written last: it marks a finished run

    def checkpoint(self, step: int) -> Path:
        return self.path / f'iter_{step}.pth'

    def checkpoints(self) -> list[Path]:
        """Oldest first. Each is whole, since it gets its name only once it is written."""
        found = sorted((file for file in self.path.glob('iter_*.pth') if file.stem[5:].isdecimal()), key=_step)
        named = self._pointed_at()
        return [*found, named] if named and named not in found else found

    def _pointed_at(self) -> Path | None:
        """A CheckpointHook may give other names, or write elsewhere. The run's folder may have moved since."""
        if not self.pointer.is_file():
            return None
        written = Path(self.pointer.read_text(encoding='utf-8', errors='replace').strip())
        is_elsewhere = not (written.parent / self.pointer.name).exists()  # else it is the run that this was copied from
        places = [self.path / written.name, *[written] * is_elsewhere]
        return next((file for file in places if file.is_file()), None)

    def last_checkpoint(self) -> Path:
        if not self.checkpoints():
            raise GradaError(f'{self.path} holds no checkpoint.')
        return self.checkpoints()[-1]

    def pseudo_labels(self, episodes: int) -> Path:
        """The labels given after so many episodes."""
        return self.path / 'pseudo_labels' / f'after_{episodes:04d}.npz'

    def model_digests(self) -> list[str]:
        return [digest_file(file) for file in (self.student, self.onnx)]

    def result(self) -> RunResult:
        if not self.metrics.is_file():
            raise GradaError(f'{self.path} is not a finished run: it has no metrics.json.')
        return RunResult.read(self.metrics)

    def results(self) -> dict[str, Any]:
        """metrics.json as a plain dict."""
        return self.result().to_dict()

    def check_training(self, resume: bool, inputs: Iterable[PathLike] = ()) -> None:
        """Refuse to train here if that would replace a run, an input or a file of the user's."""
        if self.checkpoints() and not resume:
            raise GradaError(f'{self.path} already holds a run. Continue it with --resume, or choose another folder.')
        if not self.checkpoints() and (results := self.existing(['metrics.json', 'student.pth', 'student.onnx'])):
            raise GradaError(f'{results[0]} exists and would be overwritten. Choose another folder.')
        self.check([*TRAINING_FILES, *RESULT_FILES], inputs)

    @contextmanager
    def claim(self, resume: bool, inputs: Iterable[PathLike] = ()) -> Iterator[None]:
        """Hold the folder against other processes while a run trains in it."""
        with exclusive(self.path):
            self.check_training(resume, inputs)
            for pattern in (*TRAINING_FILES, *RESULT_FILES):
                for partial in partial_files(self.path, pattern):
                    partial.unlink()
            yield


def _step(checkpoint: Path) -> int:
    return int(checkpoint.stem[5:])


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """The operating system frees the lock when its process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / '.lock').acquire(timeout=0)
    except Timeout as error:
        raise GradaError(f'Another process is running in {folder}.') from error
    with lock:
        yield


def write_arrays(path: Path, kind: str, **arrays: Any) -> None:
    with atomic_write(path) as file:
        np.savez_compressed(file, **stamp(kind), **arrays)


def read_arrays(path: Path, kind: str) -> dict[str, Any]:
    """Scalars come back as Python values."""
    try:
        with np.load(path, allow_pickle=False) as stored:
            content = {name: array.item() if array.ndim == 0 else array for name, array in stored.items()}
    except Exception as error:  # zip, zlib and numpy each have their own
        raise GradaError(f'Cannot read {path}: {error}.') from error
    check_stamp(content, path, kind)
    return content

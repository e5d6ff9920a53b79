"""Student files and checkpoints: tensors and plain data, from which nothing is ever run."""

import io
import zipfile
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import Tensor

from grada_mm.artifacts.card import ModelCard
from grada_mm.artifacts.files import PathLike, atomic_write, check_stamp, stamp
from grada_mm.artifacts.migrations import migrate_stored_model
from grada_mm.artifacts.runs import RunFolder
from grada_mm.errors import GradaError, abridged

_STUDENT_PREFIX = 'student.'


@dataclass(frozen=True)
class StoredStudent:
    """The content of student.pth. A field with a default is optional in the file."""

    card: ModelCard
    state_dict: dict[str, Tensor]
    calibration: dict[str, Tensor] | None = None  # the state of a Calibration

    @classmethod
    def read(cls, path: PathLike) -> StoredStudent:
        """From a student file, a checkpoint, or a run folder with either."""
        folder = RunFolder(path)
        stored = read_model(folder.student if folder.student.is_file() else path)
        return stored.student if isinstance(stored, Checkpoint) else stored

    def write(self, path: PathLike) -> None:
        _write(path, 'student', self)


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on. A field with a default is optional in the file."""

    card: ModelCard
    state_dict: dict[str, Tensor]  # of the whole algorithm
    config: dict[str, Any]
    digests: dict[str, str]  # of each split of the training data
    optimizer: dict[Any, Any] | None  # each parameter's state, by its name; in version 1, by its place
    iter: int
    pseudo_labels: Tensor
    history: list[dict[str, Any]]  # a record for each finished episode
    losses: list[Tensor]  # a row of terms for each step of the running episode
    gradients: dict[str, Tensor] = field(default_factory=dict)  # accumulated, and not yet stepped
    loss_scaler: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)  # what hooks add, such as `ema_state_dict`
    student_digest: str | None = None  # in place of the student's weights, which are then those of student.pth
    calibration: dict[str, Tensor] | None = None  # of the finished student

    @classmethod
    def read(cls, path: PathLike) -> Checkpoint:
        """From a checkpoint, or the last one of a run folder."""
        if Path(path).is_dir():
            path = RunFolder(path).last_checkpoint()
        return _with_student(_from_content(cls, _read(path, 'checkpoint'), path), path)

    def write(self, path: PathLike) -> None:
        _write(path, 'checkpoint', self)

    @property
    def student(self) -> StoredStudent:
        own = (key for key in self.state_dict if key.startswith(_STUDENT_PREFIX))
        weights = {key.removeprefix(_STUDENT_PREFIX): self.state_dict[key] for key in own}
        return StoredStudent(self.card, weights, self.calibration)


def read_model(path: PathLike) -> StoredStudent | Checkpoint:
    """Whichever the file is. A run folder stands for its last checkpoint, or else its student."""
    folder = RunFolder(path)
    if folder.path.is_dir():
        path = folder.student if folder.student.is_file() and not folder.checkpoints() else folder.last_checkpoint()
    content = _read(path, 'student', 'checkpoint')
    if content['format'] == stamp('checkpoint')['format']:
        return _with_student(_from_content(Checkpoint, content, path), path)
    return _from_content(StoredStudent, content, path)


def slim_checkpoints(folder: RunFolder) -> None:
    """Keep a finished run's last checkpoint alone, without the optimiser's state and the weights in student.pth."""
    last = folder.last_checkpoint()
    whole = Checkpoint.read(last)
    own = {key: value for key, value in whole.state_dict.items() if not key.startswith(_STUDENT_PREFIX)}
    digest, student = _digest(whole.student.state_dict), StoredStudent.read(folder.student)
    if digest == _digest(student.state_dict):
        slim = replace(whole, state_dict=own, optimizer={}, gradients={}, student_digest=digest)
        replace(slim, calibration=student.calibration).write(last)
        folder.remove(['iter_*.pth'], keep=[last])


def _digest(weights: dict[str, Tensor]) -> str:
    hasher = xxhash.xxh3_128()
    for name in sorted(weights):
        hasher.update(weights[name].flatten().view(torch.uint8).numpy().tobytes())
    return hasher.hexdigest()


def _with_student(checkpoint: Checkpoint, path: PathLike) -> Checkpoint:
    if not checkpoint.student_digest:
        return checkpoint
    file = RunFolder(Path(path).parent).student
    weights = StoredStudent.read(file).state_dict if file.is_file() else {}
    if _digest(weights) != checkpoint.student_digest:
        raise GradaError(f'{path} needs the {file.name} that `adapt` wrote beside it, which is gone or has changed.')
    own = {_STUDENT_PREFIX + key: value for key, value in weights.items()}
    return replace(checkpoint, state_dict=own | checkpoint.state_dict, student_digest=None)


def _write(path: PathLike, kind: str, stored: StoredStudent | Checkpoint) -> None:
    """The card's keys, the extras and the other fields lie side by side in the file."""
    rest = {item.name: getattr(stored, item.name) for item in fields(stored) if item.name != 'card'}
    extras = rest.pop('extras', {})
    buffer = io.BytesIO()  # torch.save would turn a full disk into an error about stream positions
    torch.save(extras | stamp(kind) | stored.card.to_dict() | rest, buffer)
    with atomic_write(path) as file:
        file.write(buffer.getbuffer())


def _read(path: PathLike, *kinds: str) -> dict[str, Any]:
    if not Path(path).is_file():
        raise GradaError(f'{path} does not exist.')
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
        content: dict[str, Any] = torch.load(path, map_location='cpu', weights_only=True)
    except Exception as error:  # a foreign file can fail in any way
        raise GradaError(f'{path} is truncated, damaged or not a grada-mm {" or ".join(kinds)} file.') from error
    check_stamp(content, path, *kinds)
    return content


def _from_content[Stored: (StoredStudent, Checkpoint)](
    kind: type[Stored], content: dict[str, Any], path: PathLike
) -> Stored:
    own: list[Field[Any]] = [item for item in fields(kind) if item.name != 'card']
    required = [item.name for item in (*fields(ModelCard), *own) if item.default is item.default_factory is MISSING]
    if lacking := [name for name in required if name not in content]:
        raise GradaError(f'{path} is damaged: it lacks {abridged(lacking)}.')
    try:
        content = migrate_stored_model(content)
        card = ModelCard.from_dict(content)
    except (KeyError, TypeError) as error:
        raise GradaError(f'{path} is damaged: {error}.') from error
    known = {'format', 'version', *(item.name for item in (*fields(ModelCard), *own))}
    content['extras'] = {key: value for key, value in content.items() if key not in known}
    return kind(card, **{item.name: content[item.name] for item in own if item.name in content})

"""Where a run starts from: its own last checkpoint, or `load_from`."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from grada_mm.algorithms.base import Algorithm
from grada_mm.artifacts.models import Checkpoint, StoredStudent, read_model
from grada_mm.artifacts.runs import RunFolder
from grada_mm.engine.settings import Settings
from grada_mm.errors import GradaError

_BACKBONE = 'student.backbone.'


@dataclass(frozen=True)
class Start:
    path: Path
    stored: Checkpoint | StoredStudent
    resumed: Checkpoint | None  # `stored`, if training goes on from its step

    @classmethod
    def find(cls, settings: Settings) -> Start | None:
        """As in MMEngine, `resume` with a checkpoint file in `load_from` resumes that, unless the run has its own."""
        folder = RunFolder(settings['work_dir'])
        if settings['resume'] and folder.checkpoints():
            checkpoint = Checkpoint.read(folder.last_checkpoint())
            return cls(folder.last_checkpoint(), checkpoint, checkpoint)
        if not settings['load_from']:
            return None
        path = Path(settings['load_from']).expanduser()
        try:
            stored = read_model(path)
        except GradaError as error:
            hint = "Other libraries' weights go in the backbone's `pretrained` or `init_cfg`."
            raise GradaError(f'load_from: {error} {hint}') from error
        resumes = settings['resume'] and path.is_file() and isinstance(stored, Checkpoint)
        return cls(path, stored, stored if resumes else None)  # type: ignore[arg-type]

    @classmethod
    def resumes(cls, settings: Settings) -> bool:
        start = cls.find(settings) if settings['resume'] else None
        return bool(start and start.resumed)

    def weights(self, algorithm: Algorithm, classes: list[str]) -> tuple[str, dict[str, Tensor]]:
        """The largest part of the algorithm that the file can fill, and its whole state with that part replaced."""
        stored, own = self.stored, algorithm.state_dict()
        same_classes = stored.card.classes == classes
        if same_classes and isinstance(stored, Checkpoint) and stored.state_dict.keys() == own.keys():
            return 'model', stored.state_dict
        student = stored.student if isinstance(stored, Checkpoint) else stored
        part, prefix = ('student', 'student.') if same_classes else ("student's backbone", _BACKBONE)
        offered = {f'student.{key}': value for key, value in student.state_dict.items()}
        kept = {key: value for key, value in own.items() if not key.startswith(prefix)}
        return part, kept | {key: value for key, value in offered.items() if key.startswith(prefix)}

"""What `adapt --from` inherits from a finished run, which it never changes."""

from dataclasses import dataclass
from typing import Any

from grada_mm.artifacts.assessment import Assessment
from grada_mm.artifacts.files import PathLike
from grada_mm.artifacts.models import Checkpoint
from grada_mm.artifacts.runs import RunFolder
from grada_mm.datasets.classes import differing
from grada_mm.datasets.readers import Hints
from grada_mm.datasets.readers.memory import as_places
from grada_mm.datasets.splits import TaskData
from grada_mm.datasets.task import FOLDERS, each
from grada_mm.errors import GradaError, abridged

TRAINING_SECTIONS = ('model', 'train_dataloader', 'optim_wrapper', 'param_scheduler')


def make_replacing_options(config: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """Overrides that replace the sections `keys` of another config with those of `config`."""
    return {key: config[key] | {'_delete_': True} if isinstance(config[key], dict) else config[key] for key in keys}


@dataclass(frozen=True)
class PreviousRun:
    directory: RunFolder
    config: dict[str, Any]
    classes: list[str]
    assessment: Assessment | None

    @classmethod
    def from_path(cls, path: PathLike, output_directory: RunFolder) -> PreviousRun:
        directory = RunFolder(path)
        directory.result()  # it must be finished
        if output_directory.path.resolve() == directory.path.resolve():
            raise GradaError(f'--from leaves {directory.path} as it is, so --out must be another folder.')
        stored = Checkpoint.read(directory.last_checkpoint())
        if stored.config['task']['benchmark'] != FOLDERS:
            raise GradaError(
                f'{directory.path} is a run on a benchmark, and adapt reads folders. Use load_from instead.'
            )
        assessment = Assessment.read(directory.assessment) if directory.assessment.is_file() else None
        return cls(directory, stored.config, stored.card.classes, assessment)

    def make_options(self, labelled: Any) -> dict[str, Any]:
        """Its settings as overrides, with the labels of previous rounds before those in `labelled`."""
        label_files = [str(path) for path in (self.directory.labels, self.directory.shots) if path.is_file()][:1]
        if labelled is not None:
            label_files += each(as_places(labelled, 'labelled', Hints('target')))
        sections = [*TRAINING_SECTIONS, 'task', 'name', 'randomness', 'hardware', 'custom_imports']
        return make_replacing_options(self.config, sections) | {
            'task.shots': 0,
            'task.labelled': label_files or None,
            'load_from': str(self.directory.path),
            'default_hooks.student_validation': None,  # the student has seen the images that it would hold out
        }

    def check_classes(self, data: TaskData) -> None:
        if data.classes != self.classes:
            names = abridged(differing(self.classes, data.classes) or ['their order'])
            raise GradaError(f'The source and {self.directory.path} have different classes: {names}. Leave --from out.')

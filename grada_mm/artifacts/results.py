"""The content of a metrics.json: the scores, and what it takes to reproduce them."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from grada_mm.artifacts.files import PathLike, read_json, stamp, write_json
from grada_mm.errors import GradaError

Scores = dict[str, Any]  # by the metric's name, with `teacher_` before the teacher's; None without labels


@dataclass(frozen=True)
class TrainingFacts:
    """How a run trained. A score from `test` has none."""

    config: str
    episodes: int
    steps_per_episode: int
    ranks: int
    labels_from: str | None
    load_from: str | None = None
    precision: str | None = None  # of the training steps; version 0.1 recorded neither this nor the next
    winograd: bool | None = None
    kernels: dict[str, Any] | None = None  # the device, and the flags that decide its rounding


@dataclass(frozen=True)
class EstimatedAccuracy:
    """In percent, with a 95% interval. `labels` counts the true labels behind it."""

    value: float | None
    low: float
    high: float
    labels: int


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """In the file, `scores` and `training` lie beside the other fields, and an unset optional field is left out."""

    scores: Scores
    metric: str  # the benchmark's own
    scored_images: int
    list_order: bool
    selected_by_labels: bool = False
    task: dict[str, Any]
    shots_origin: str | None
    seed: int
    weights: dict[str, str]
    splits: dict[str, dict[str, Any]]
    pixel_range: dict[str, tuple[float, float]] = field(default_factory=dict)  # version 0.1 recorded none
    skipped_images: int
    versions: dict[str, str]
    network: str | None = None  # whom `test` scored
    training: TrainingFacts | None = None
    estimated_accuracy: EstimatedAccuracy | None = None  # this and the rest are `adapt`'s
    verdict: str | None = None
    evidence: list[str] | None = None
    student_choice: str | None = None  # why this student was selected

    @classmethod
    def read(cls, path: PathLike) -> RunResult:
        content = read_json(path, 'metrics')
        del content['format'], content['version']
        own, facts = _take(content, cls), _take(content, TrainingFacts)
        try:
            if 'estimated_accuracy' in own:
                own['estimated_accuracy'] = EstimatedAccuracy(**own['estimated_accuracy'])
            return cls(**own, scores=content, training=TrainingFacts(**facts) if facts else None)
        except TypeError as error:
            raise GradaError(f'{path} is damaged: {error}.') from error

    def write(self, path: PathLike) -> None:
        write_json(path, self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        content = asdict(self)
        scores, training = content.pop('scores'), content.pop('training') or {}
        unset = [item.name for item in fields(self) if item.default is None and getattr(self, item.name) is None]
        return stamp('metrics') | scores | {key: content[key] for key in content if key not in unset} | training


def _take(content: dict[str, Any], kind: type) -> dict[str, Any]:
    """Move the fields of a dataclass out of `content`."""
    return {item.name: content.pop(item.name) for item in fields(kind) if item.name in content}

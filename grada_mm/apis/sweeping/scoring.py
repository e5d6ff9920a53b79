"""Putting a finished run's stored student to the scorers, which never see the target's labels."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import isfinite, nan
from typing import Any

import numpy as np
import torch

from grada_mm.apis.sweeping.plan import Job
from grada_mm.artifacts.files import digest_file
from grada_mm.artifacts.models import StoredStudent
from grada_mm.artifacts.ratings import Ratings
from grada_mm.config.load import check_keys, parse_options
from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.cache import Images
from grada_mm.datasets.splits import load_task
from grada_mm.engine import checkpoints
from grada_mm.errors import GradaError, unknown
from grada_mm.evaluation.scorers import LabelledOutputs, Outputs, Scorer
from grada_mm.models.classifier import Classifier
from grada_mm.registry import SCORERS, build_registered, parameters_of
from grada_mm.utils.hardware import Hardware, place


@dataclass(frozen=True)
class NamedScorer:
    name: str  # with its arguments, if it was given any
    scorer: Scorer

    @classmethod
    def build(cls, select: str | Mapping[str, Any]) -> NamedScorer:
        """From a registered name, or a dict with a `type` and arguments, which may be written as text."""
        given = parse_options([f'select={select}'])['select'] if isinstance(select, str) else select
        arguments = dict(given) if isinstance(given, Mapping) else {'type': given}
        name = str(arguments.pop('type', None))
        if name == 'oracle':
            raise GradaError("--select takes a scorer that needs no labels. The oracle's column is always there.")
        if name not in _registered():
            raise unknown('scorer', name, _registered())
        check_keys(arguments, parameters_of(_registered()[name]), f'{name}.')
        if lacking := _required(_registered()[name]) - arguments.keys():
            raise GradaError(
                f'The scorer {name} needs {min(lacking)}: --select "dict(type=\'{name}\', {min(lacking)}=...)".'
            )
        listed = ', '.join(f'{key}={value!r}' for key, value in arguments.items())
        return cls(f'{name}({listed})' if listed else name, build_registered(SCORERS, {'type': name, **arguments}))

    @property
    def needs_source(self) -> bool:
        return getattr(self.scorer, 'needs_source', False)

    @property
    def key(self) -> str | None:
        """What a stored rating must match: it changes when the scorer's file is edited. None without such a file."""
        with suppress(TypeError, OSError):
            return f'{self.name} {digest_file(inspect.getfile(type(self.scorer)))}'
        return None


def _registered() -> dict[str, Any]:
    SCORERS.import_from_location()
    return SCORERS.module_dict


def _required(kind: Any) -> set[str]:
    parameters = parameters_of(kind).values()
    named = [item for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
    return {item.name for item in named if item.default is item.empty}


def with_rivals(chosen: NamedScorer) -> list[NamedScorer]:
    """The chosen scorer, then every other registered one that needs no arguments."""
    others = [name for name, kind in _registered().items() if name != chosen.name and not _required(kind)]
    return [chosen, *map(NamedScorer.build, others)]


def rate(job: Job, scorers: list[NamedScorer]) -> dict[str, float | None]:
    """Each applicable scorer's value, or None where it or the student's output is not finite. The run keeps them."""
    folder = job.folder
    scorers = [each for each in scorers if job.task.source_holdout or not each.needs_source]
    student = digest_file(folder.student)
    known = Ratings.read(folder.ratings).of(student) if folder.ratings.is_file() else {}
    values = {each.name: known[each.key] for each in scorers if each.key in known}
    if missing := [each for each in scorers if each.name not in values]:
        target, source = _outputs(job)
        has_diverged = not all(outputs.is_finite for outputs in (target, source) if outputs)
        for each in missing:
            value = nan if has_diverged else float(each.scorer(target, source))
            values[each.name] = value if isfinite(value) else None
        known |= {each.key: values[each.name] for each in missing if each.key}
        with folder.writing(folder.ratings):
            Ratings(student, known).write(folder.ratings)
    return values


def _outputs(job: Job) -> tuple[Outputs, LabelledOutputs | None]:
    """For the target that the run trained on, and for its held-out source."""
    stored = StoredStudent.read(job.folder.student)
    card, reading = stored.card, stored.card.preprocessing
    has_holdout = bool(job.task.source_holdout)
    data = load_task(job.settings['task'], reading.resize, job.seed, card.classes, has_holdout, reading.pixel_range)
    recorded = job.folder.result().splits
    for name, split in (('target', data.target), ('held_out', data.held_out)):
        if split and split.images.digest != recorded.get(name, {}).get('digest'):
            raise GradaError(f'The {name} images of {job.folder.path} changed since it was trained.')
    inference = BatchInference(Hardware(**job.settings['hardware']), reading.crop).exact()
    student = place(checkpoints.student_of(stored), inference.hardware.device)
    target = Outputs(*_answers(student, data.training.target, inference))
    if data.held_out is None:
        return target, None
    return target, LabelledOutputs(*_answers(student, data.held_out.images, inference), data.held_out.labels)


@torch.no_grad()
def _answers(student: Classifier, images: Images, inference: BatchInference) -> tuple[np.ndarray, np.ndarray]:
    features = inference(student.features, images)
    logits = student.head(features.to(inference.hardware.device)).cpu()
    return features.numpy(), logits.double().softmax(1).numpy()

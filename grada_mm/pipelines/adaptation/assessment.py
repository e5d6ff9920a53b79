"""The fifth stage: estimate the student's accuracy, calibrate it, and collect what `review` and the report need."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from grada_mm.artifacts.assessment import Assessment
from grada_mm.artifacts.results import EstimatedAccuracy
from grada_mm.artifacts.run_outputs import RunOutputs
from grada_mm.datasets.classes import NONE_OF_THESE
from grada_mm.datasets.sampling import rows_by_class
from grada_mm.datasets.splits import TrainingData
from grada_mm.engine import checkpoints
from grada_mm.engine.predictor import student_features
from grada_mm.evaluation.accuracy_proxy import predict_teacher_accuracy
from grada_mm.evaluation.calibration import calibrate
from grada_mm.evaluation.estimate import subtract_accuracy_gap
from grada_mm.evaluation.held_out import estimate_from_labels
from grada_mm.evaluation.selection import most_useful
from grada_mm.evaluation.source_checks import find_label_errors, find_near_duplicates
from grada_mm.evaluation.verdict import judge
from grada_mm.models.calibration import THRESHOLD
from grada_mm.pipelines.adaptation.loading import AdaptationJob
from grada_mm.pipelines.adaptation.student_training import TrainedStudent
from grada_mm.teachers.ensemble import TeacherOutput
from grada_mm.utils.console import announce
from grada_mm.utils.hardware import place

_EXAMPLES_PER_CLASS, _TOP_K = 3, 3
_PROBE_GAP_FACTOR = 0.5  # a probe's gap on held-out groups overstates the student's on new images


def assess_student(job: AdaptationJob, trained: TrainedStudent) -> RunOutputs:
    """The run's complete outputs. Of the target's labels, only those that the user gave are used."""
    announce('Estimating the accuracy')
    context, outputs = trained.context, trained.outputs
    data, teacher = context.data.training, context.algorithm.get_teacher_output()
    with context.tuned():
        estimate = _estimate_accuracy(job, trained, teacher)
        features, logits = _run_student(trained)

    is_unknown_class = np.isin(data.target.digests, data.unfamiliar)
    teacher_familiarity = teacher.target_familiarity if teacher else torch.from_numpy(~is_unknown_class).float()
    accuracy = None if estimate.value is None else estimate.value / 100
    calibration = calibrate(features, logits, teacher_familiarity, accuracy)
    probabilities, familiarity = calibration(features, logits)
    confidence, is_unfamiliar = probabilities.amax(1).numpy(), (familiarity < THRESHOLD).numpy()
    is_shot = np.isin(data.target.digests, data.shots.images.digests)
    is_settled = is_unknown_class | is_shot | _is_repeated(data.target.digests)
    assessment = Assessment(
        classes=np.array(data.classes),
        examples=_list_examples(data),
        paths=data.target.paths.astype(str),
        digests=data.target.digests,
        likeliest=logits.topk(min(_TOP_K, len(data.classes))).indices.numpy(),
        confidence=confidence,
        is_unfamiliar=is_unfamiliar,
        is_settled=is_settled,
        useful=most_useful(features.numpy(), confidence, is_settled),
        suspects=_list_label_errors(data, teacher),
        duplicates=_list_duplicates(data, teacher),
    )
    agreement, predicted = teacher.diagnostics.agreement if teacher else None, assessment.likeliest[:, 0]
    verdict = judge(estimate, agreement, data.classes, predicted[~is_unfamiliar], int(is_unfamiliar.sum()))
    return replace(
        outputs,
        student=replace(outputs.student, calibration=dict(calibration.state_dict())),
        result=replace(
            outputs.result, estimated_accuracy=estimate, student_choice=trained.selection.describe(), **vars(verdict)
        ),
        evaluation=outputs.evaluation | {'student': predicted, 'confidence': confidence},
        is_unfamiliar=is_unfamiliar,
        assessment=assessment,
        labels=outputs.shots + [(path, NONE_OF_THESE) for path in context.data.unfamiliar.values()],
    )


def _estimate_accuracy(job: AdaptationJob, trained: TrainedStudent, teacher: TeacherOutput | None) -> EstimatedAccuracy:
    context, previous = trained.context, job.previous_run.assessment if job.previous_run else None
    if not teacher:
        shots = context.data.shots
        return estimate_from_labels(shots.images.digests, shots.labels, None, None, previous)
    shots, expected = teacher.subset.shots, predict_teacher_accuracy(teacher.diagnostics, len(context.data.classes))
    estimate = estimate_from_labels(
        shots.images.digests, shots.labels, teacher.held_out_probabilities, expected, previous
    )
    if trained.validation:
        gap = max(0, trained.validation.accuracy_gap - trained.validation.standard_error)
    else:
        gap = _PROBE_GAP_FACTOR * (context.algorithm.estimate_accuracy_gap(context.inference) or 0)
    return subtract_accuracy_gap(estimate, gap / 100 / teacher.diagnostics.confidence)


@torch.no_grad()
def _run_student(trained: TrainedStudent) -> tuple[Tensor, Tensor]:
    """The target's features and logits, as the deployed student gives them."""
    context = trained.context
    student = place(checkpoints.student_of(trained.outputs.student), context.hardware.device)
    features = student_features(context.algorithm, student, context.data.target.images, context.inference.exact())
    return features, student.head.cpu()(features)


def _is_repeated(digests: np.ndarray) -> np.ndarray:
    return ~np.isin(np.arange(len(digests)), np.unique(digests, return_index=True)[1])


def _make_table(rows: list[tuple[str, ...]], column_count: int) -> np.ndarray:
    return np.array(rows, dtype=str).reshape(-1, column_count)


def _list_examples(data: TrainingData) -> np.ndarray:
    rows: list[tuple[str, ...]] = []
    for label, indices in rows_by_class(data.source.labels).items():
        rows += [(data.classes[label], path) for path in data.source.images.paths[indices[:_EXAMPLES_PER_CLASS]]]
    return _make_table(rows, 2)


def _list_label_errors(data: TrainingData, teacher: TeacherOutput | None) -> np.ndarray:
    """By the frozen features alone, since the fine-tuned network has learnt the wrong labels too."""
    if not teacher:
        return _make_table([], 3)
    source, names = teacher.subset.source, np.array(data.classes)
    errors = find_label_errors(teacher.frozen_features, teacher.subset.source_labels, len(names))
    indices, suggested = (part.numpy() for part in errors)
    columns = source.images.paths[indices], names[source.labels[indices]], names[suggested]
    return _make_table(list(zip(*columns, strict=True)), 3)


def _list_duplicates(data: TrainingData, teacher: TeacherOutput | None) -> np.ndarray:
    source, target = data.source.images, data.target
    by_digest = dict(zip(source.digests.tolist(), source.paths, strict=True))
    exact = np.flatnonzero(np.isin(target.digests, source.digests))
    originals = {target.paths[index]: by_digest[target.digests[index]] for index in exact}
    if teacher:
        subset = teacher.subset
        in_source, in_target = (part.numpy() for part in find_near_duplicates(teacher.frozen_features))
        paths = np.concatenate([subset.shots.images.paths, subset.target.paths])
        originals = dict(zip(paths[in_target], subset.source.images.paths[in_source], strict=True)) | originals
    return _make_table(sorted((original, copy) for copy, original in originals.items()), 2)

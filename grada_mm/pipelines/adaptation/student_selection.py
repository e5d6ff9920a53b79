"""The third stage: select the fastest student whose accuracy is close to the teacher's. No target label is used."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.engine.settings import is_deterministic
from grada_mm.errors import GradaError
from grada_mm.models.encoders import BackboneEncoder
from grada_mm.pipelines.adaptation.candidates import StudentCandidate
from grada_mm.pipelines.adaptation.loading import AdaptationJob
from grada_mm.pipelines.adaptation.teacher_fitting import FittedTeacher
from grada_mm.teachers.features import extract_backbone_features, extract_normalized_features
from grada_mm.teachers.linear_student import fit_linear_student
from grada_mm.utils import distributed


@dataclass(frozen=True)
class ScoredCandidate:
    candidate: StudentCandidate
    gmacs: float
    accuracy_gap: float  # points below the teacher on held-out groups of target images
    is_allowed: bool = True  # by --max-latency
    is_rejected: bool = False  # it was trained, and `accuracy_gap` is the measured one


@dataclass(frozen=True)
class StudentSelection:
    """`scores` are in increasing order of cost, and empty where the student is fixed."""

    scores: list[ScoredCandidate]
    tolerance: float = 0.0

    @classmethod
    def from_job(cls, job: AdaptationJob) -> StudentSelection:
        """The selection that a resumed run has recorded, and otherwise an empty one."""
        if not (job.config and (content := job.config.selection)):
            return cls([])
        scores = [
            ScoredCandidate(**row | {'candidate': StudentCandidate(**row['candidate'])}) for row in content['scores']
        ]
        return cls(scores, content['tolerance'])

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def selected(self) -> ScoredCandidate | None:
        """The cheapest candidate within `tolerance` of the best one. Among a backbone's poolings, the best."""
        remaining = self._list_remaining()
        if not remaining:
            return None
        limit = min(score.accuracy_gap for score in remaining) + self.tolerance
        cheapest = next(score for score in remaining if score.accuracy_gap <= limit)
        encoder = cheapest.candidate.encoder
        poolings = [score for score in remaining if encoder and score.candidate.encoder == encoder]
        return min(poolings, key=lambda score: score.accuracy_gap, default=cheapest)

    def reject_if_outperformed(self, gap: float, standard_error: float) -> StudentSelection | None:
        """The selection without the selected candidate, if its measured `gap` is clearly above another's estimate."""
        selected = self.selected
        others = [score.accuracy_gap for score in self._list_remaining() if score is not selected]
        if not others or gap - standard_error <= min(others) + self.tolerance:
            return None
        scores = [
            replace(score, accuracy_gap=gap, is_rejected=True) if score is selected else score for score in self.scores
        ]
        return replace(self, scores=scores)

    def describe(self) -> str | None:
        if not (selected := self.selected):
            return None
        sentences = [f'The student is {selected.candidate.name}, with {selected.gmacs:.2f} GMACs for an image.']
        trained = [score for score in self.scores if not score.candidate.encoder]
        best = min(self.scores, key=lambda score: score.accuracy_gap)
        if selected.candidate.encoder and trained:
            small = min(trained, key=lambda score: score.accuracy_gap)
            sentences.append(
                f'{small.candidate.name} needs {small.gmacs / selected.gmacs:.1%} of that, and would lose about '
                f'{small.accuracy_gap - selected.accuracy_gap:.0f} points of accuracy; --max-latency can enforce it.'
            )
        if not best.is_allowed:
            sentences.append(
                f'--max-latency excludes {best.candidate.name}, which would gain about '
                f'{selected.accuracy_gap - best.accuracy_gap:.0f} points.'
            )
        gaps = ', '.join(
            f'{score.candidate.name} {score.accuracy_gap:.1f}{" after training" if score.is_rejected else ""}'
            for score in self.scores
        )
        return ' '.join([*sentences, f'Estimated points below the teacher on held-out target images: {gaps}.'])

    def _list_remaining(self) -> list[ScoredCandidate]:
        return [score for score in self.scores if score.is_allowed and not score.is_rejected]


def check_latency(job: AdaptationJob, candidates: list[StudentCandidate]) -> list[StudentCandidate]:
    """The candidates within `--max-latency`, of which there must be one."""
    if (limit := job.request.max_latency) is None:
        return candidates

    def measure_latencies() -> list[float]:
        by_backbone: dict[str, float] = {}
        for candidate in candidates:
            if (key := candidate.encoder or candidate.name) not in by_backbone:
                by_backbone[key] = candidate.measure_latency(job.data.classes)
                print(
                    f'{candidate.name} takes {by_backbone[key]:.1f} ms for an image; the limit is {limit:g} ms.',
                    flush=True,
                )
        return [by_backbone[candidate.encoder or candidate.name] for candidate in candidates]

    latencies = distributed.on_first_rank(measure_latencies)
    if (lowest := min(latencies)) > limit:
        name = candidates[latencies.index(lowest)].name
        raise GradaError(f'--max-latency {limit:g} cannot be met: {name} takes {lowest:.1f} ms here.')
    return [candidate for candidate, latency in zip(candidates, latencies, strict=True) if latency <= limit]


def select_student(
    job: AdaptationJob, fitted: FittedTeacher, candidates: list[StudentCandidate], allowed: list[StudentCandidate]
) -> StudentSelection:
    """Candidates that are not `allowed` are scored too, to report what the latency limit costs."""
    assert job.config
    scores = []
    with job.hardware.tuned(is_deterministic(job.settings)):
        for candidate in candidates:
            gmacs, gap = candidate.count_gmacs(len(job.data.classes)), _estimate_gap(job, fitted, candidate)
            scores.append(ScoredCandidate(candidate, gmacs, gap, is_allowed=candidate in allowed))
    scores = distributed.gather(sorted(scores, key=lambda score: score.gmacs))[0]  # nodes may round differently
    return StudentSelection(scores, job.config.tolerance)


def _estimate_gap(job: AdaptationJob, fitted: FittedTeacher, candidate: StudentCandidate) -> float:
    """The accuracy gap of a linear head on the features with which the candidate starts."""
    output, model = fitted.teacher.get_output(), candidate.apply_to(fitted.settings)['model']
    inference, factor = BatchInference(job.hardware, candidate.input_size), 1.0
    if candidate.encoder and candidate.pooling:
        encoder = fitted.teacher.encoders[candidate.encoder]
        features = output.subset.extract(
            partial(extract_backbone_features, encoder, candidate.pooling, inference=inference)
        )
    elif output.fine_tuned_features and not model['tuned_network']:
        assert job.config
        features, factor = output.fine_tuned_features, job.config.fine_tuned_gap_factor
    else:
        encoder = BackboneEncoder(candidate.build_network(len(job.data.classes), is_pretrained=True))
        features = output.subset.extract(partial(extract_normalized_features, encoder, inference=inference))
    return factor * fit_linear_student(features, output).accuracy_gap

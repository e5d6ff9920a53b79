"""How far to trust a model, in plain words, with the evidence and the next step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from grada_mm.artifacts.results import EstimatedAccuracy
from grada_mm.errors import abridged

_GOOD, _POOR = 85.0, 60.0  # estimated accuracies
_GOOD_AGREEMENT = 0.7  # between the extractors' probes, unless labels bear the estimate out
_GOOD_LOWER_BOUND = 70.0
_MANY_UNFAMILIAR = 0.15
_RARE = 0.1  # times an even share
_SWALLOWING = 0.8  # the share of one class among three or more

_MEANINGS = {
    'good': 'the model looks reliable on images like the target',
    'check': 'the model may well be useful, but check it before you rely on it',
    'poor': 'the model is probably wrong on many images, so do not rely on it',
}
_REVIEW = (
    'label the images that `grada-mm review RUN` picks, then run `grada-mm adapt --from RUN --labelled FILE --out NEW`'
)
_NEXT_STEPS = {
    'good': f'Use it, and have people look at flagged images. To confirm the estimate, {_REVIEW}.',
    'check': f'To measure and improve it, {_REVIEW}.',
    'poor': f'Check that both folders mean the same classes. Then {_REVIEW}.',
}


@dataclass(frozen=True)
class Judgement:
    verdict: str
    evidence: list[str]


def judge(
    estimate: EstimatedAccuracy, agreement: float | None, classes: Sequence[str], labels: np.ndarray, unfamiliar: int
) -> Judgement:
    """`labels` are the predictions for the familiar images."""
    shares = np.bincount(labels, minlength=len(classes)) / max(1, len(labels))
    rare = [name for name, share in zip(classes, shares, strict=True) if share < _RARE / len(classes)]
    is_collapsed = len(rare) > len(classes) / 3 or (len(classes) > 2 and float(shares.max()) > _SWALLOWING)
    unfamiliar_share = unfamiliar / (unfamiliar + len(labels))
    evidence = [
        _agreement_text(agreement),
        _shares_text(classes[int(shares.argmax())], shares.max(), rare, is_collapsed),
        f'{unfamiliar:,} images ({unfamiliar_share:.0%}) look like none of the classes, and are flagged as unfamiliar.',
    ]
    is_confirmed = bool(estimate.labels) and estimate.low >= _GOOD_LOWER_BOUND
    is_sound = (
        (agreement or 0) >= _GOOD_AGREEMENT and not (rare or is_collapsed) and unfamiliar_share < _MANY_UNFAMILIAR
    )
    if estimate.value is not None and estimate.value < _POOR:
        return Judgement('poor', evidence)
    is_good = estimate.value is not None and estimate.value >= _GOOD and (is_confirmed or is_sound)
    return Judgement('good' if is_good else 'check', evidence)


def _agreement_text(agreement: float | None) -> str:
    if agreement is None:
        return 'There were no independent feature extractors to check each other.'
    return f"Independent classifiers, trained on the source alone, agree on {agreement:.0%} of the target's images."


def _shares_text(largest: str, share: float, rare: list[str], is_collapsed: bool) -> str:
    text = f'The largest class, {largest}, has {share:.0%} of the predictions.'
    text += f' Hardly any are of {abridged(rare)}.' if rare else ' No class has vanished.'
    return text + (' Unless the target is like that, the classes have collapsed.' if is_collapsed else '')


@dataclass(frozen=True)
class VerdictText:
    verdict: str
    headline: str
    accuracy: str
    evidence: list[str]
    next_step: str

    @classmethod
    def of(cls, metrics: Mapping[str, Any]) -> VerdictText | None:
        """From a metrics.json. Only `adapt` gives a verdict."""
        if not (verdict := metrics.get('verdict')):
            return None
        headline = f'Verdict: {verdict}. {_MEANINGS[verdict].capitalize()}.'
        accuracy = _accuracy_text(EstimatedAccuracy(**metrics['estimated_accuracy']))
        return cls(verdict, headline, accuracy, metrics['evidence'], f'Next: {_NEXT_STEPS[verdict]}')

    def __str__(self) -> str:
        return '\n'.join([self.headline, self.accuracy, *(f'- {line}' for line in self.evidence), self.next_step])


def _accuracy_text(estimate: EstimatedAccuracy) -> str:
    if estimate.value is None:
        return 'Its accuracy cannot be estimated without a random sample of labels that it was not trained on.'
    figures = f'{estimate.value:.0f}% (95% interval {estimate.low:.0f} to {estimate.high:.0f})'
    if not estimate.labels:
        return f'Its accuracy is about {figures}. This is only an estimate: no label of the target checked it.'
    return (
        f'Its accuracy is about {figures}, by {estimate.labels:,} labels, each held out from the model that it scored.'
    )

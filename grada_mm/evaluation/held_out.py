"""Scoring a user's labels by models that were not given them."""

import numpy as np
from torch import Tensor

from grada_mm.artifacts.assessment import Assessment
from grada_mm.artifacts.results import EstimatedAccuracy
from grada_mm.evaluation.estimate import STRATA, estimate_accuracy, strata_of


def estimate_from_labels(
    digests: np.ndarray, labels: np.ndarray, held_out: Tensor | None, expected: float | None, earlier: Assessment | None
) -> EstimatedAccuracy:
    """`held_out` has the teacher's probabilities for each labelled image, from a fit without its label.

    If an `earlier` round's images have new labels, those alone are scored: its strata say how they were drawn, and its
    student, which has not seen them, has a vote beside the teacher. Other labels count as a random sample.
    """
    places = {} if earlier is None else _unsettled_rows(earlier)
    new = np.flatnonzero([digest in places for digest in digests.tolist()])
    if earlier is None or not len(new):
        correct = np.array([], bool) if held_out is None else held_out.argmax(1).numpy() == labels
        prior = None if expected is None else np.array([expected])
        return estimate_accuracy(np.ones(1), prior, np.zeros(len(correct), np.int64), correct)

    rows = np.array([places[digest] for digest in digests[new].tolist()])
    votes = np.zeros((len(new), len(earlier.classes))) if held_out is None else held_out[new].numpy()
    votes[np.arange(len(new)), earlier.likeliest[rows, 0]] += earlier.confidence[rows]
    strata, is_counted = strata_of(earlier.confidence), ~earlier.is_unfamiliar
    sizes = np.bincount(strata[is_counted], minlength=STRATA) + 1e-3
    errors = np.bincount(strata[is_counted], 1 - earlier.confidence[is_counted], STRATA)
    # The errors that are expected now, in the strata where the earlier confidence put them.
    spread = errors / sizes / max(errors.sum() / sizes.sum(), 1e-6)
    prior = None if expected is None else 1 - ((1 - expected) * spread).clip(0, 1)
    return estimate_accuracy(sizes, prior, strata[rows], votes.argmax(1) == labels[new])


def _unsettled_rows(assessment: Assessment) -> dict[bytes, int]:
    return {assessment.digests[row].item(): row for row in np.flatnonzero(~assessment.is_settled).tolist()}

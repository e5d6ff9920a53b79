"""Which images are most worth labelling."""

import numpy as np

from grada_mm.evaluation.estimate import strata_of
from grada_mm.structures import random_for

_MOST_CANDIDATES, _MOST_RANKED = 1500, 400


def most_useful(features: np.ndarray, confidence: np.ndarray, is_labelled: np.ndarray) -> np.ndarray:
    """The least confident stratum's rows. Each next one is the most like the doubtful images that no label is near.

    That is greedy facility location, with each image weighted by its chance of being wrong.
    """
    doubtful = np.flatnonzero((strata_of(confidence) == 0) & ~is_labelled)
    candidates = doubtful[:_MOST_CANDIDATES]  # sorted by digest, so a fair sample
    unit = features - features.mean(0)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True) + 1e-9
    similarity = unit[candidates] @ unit[candidates].T
    covered = (unit[candidates] @ unit[is_labelled].T).max(1, initial=0)
    doubt, ranked = 1 - confidence[candidates], list[int]()
    for _ in range(min(len(candidates), _MOST_RANKED)):
        gains = (similarity - covered).clip(min=0) @ doubt
        gains[ranked] = -1
        ranked.append(int(gains.argmax()))
        covered = np.maximum(covered, similarity[ranked[-1]])
    return np.concatenate([candidates[ranked], np.setdiff1d(doubtful, candidates[ranked])])


def to_label(useful: np.ndarray, is_labelled: np.ndarray, count: int, *key: int | str) -> tuple[np.ndarray, np.ndarray]:
    """The first of the `useful` rows, and a random draw from the rest: half of `count` each, if there are so many."""
    chosen = useful[: (count + 1) // 2]
    others = np.setdiff1d(np.flatnonzero(~is_labelled), chosen)
    return chosen, random_for('review', *key).permutation(others)[: count - len(chosen)]

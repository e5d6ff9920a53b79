"""Which images make each batch. Stateless: a draw depends on its key alone."""

import numpy as np

from grada_mm.structures import random_for


def shuffled(count: int, draws: int, *key: int | str) -> np.ndarray:
    """`draws` rows out of `count`, using every row once before any is used again."""
    rng = random_for(*key)
    return np.concatenate([rng.permutation(count) for _ in range(-(-draws // count))])[:draws]


def rows_by_class(labels: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(labels, kind='stable')
    classes, starts = np.unique(labels[order], return_index=True)
    return dict(zip(classes.tolist(), np.split(order, starts[1:]), strict=True))


def balanced(
    groups: dict[int, np.ndarray], preference: np.ndarray, classes: int, size: int, *key: int | str
) -> np.ndarray:
    """Equally many rows of the first `classes` in `preference` that have any. Rows repeat only in a small class."""
    rng = random_for(*key)
    chosen = [groups[label] for label in preference.tolist() if label in groups][:classes]
    each = size // classes
    return np.concatenate([np.resize(rng.choice(rows, min(each, len(rows)), replace=False), each) for rows in chosen])

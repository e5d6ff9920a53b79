"""Which source images are kept from training, so that a scorer can validate on them."""

import numpy as np
import xxhash


def held_out_rows(digests: np.ndarray, labels: np.ndarray, share: float, seed: int, seen: np.ndarray) -> np.ndarray:
    """A mask of about `share` of each class, by content and seed. Every class keeps an image to train on.

    Copies of an image stay together, and one that training will have `seen` in another split is never held out.
    """
    chosen: list[bytes] = []
    excluded = set(seen.tolist())
    for label in np.unique(labels):
        distinct = set(digests[labels == label].tolist())
        count = min(round(share * len(distinct)), len(distinct) - 1)
        drawn = sorted(distinct - excluded, key=lambda digest: xxhash.xxh3_128_digest(b'%d/%b' % (seed, digest)))
        chosen += drawn[:count]
    return np.isin(digests, np.array(chosen, dtype=digests.dtype))

"""What an algorithm and the engine say to each other."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xxhash

if TYPE_CHECKING:
    from torch import Tensor

NO_LABEL = -1


@dataclass(frozen=True)
class Stream:
    """A request for `size` images at every step, on each device.

    Pools: `source`; `shots`, the labelled target images; `labelled`, both of those; `combined`, those and the
    pseudo-labelled images; `target`, every unlabelled image; `selected`, the pseudo-labelled images and the shots. With
    `classes`, the batch holds equally many images of that many classes, and all such streams draw the same classes in
    a step. `jitter` overrides magnitudes of the `jitter` view.
    """

    pool: str
    size: int
    views: tuple[str, ...] = ('weak',)
    classes: int = 0
    jitter: dict[str, float] | None = None


@dataclass(frozen=True)
class Batch:
    """One stream's images in one step."""

    views: tuple[Tensor, ...]  # uint8, (N, 3, H, W), in the order that the stream names them
    labels: Tensor  # NO_LABEL throughout the `target` pool
    from_target: Tensor  # true where the image is an unlabelled one, so that its label is a pseudo-label
    numbers: Tensor  # each image's place among the source, the shots and the target, in that order

    @property
    def images(self) -> Tensor:
        return self.views[0]


@dataclass(frozen=True)
class Progress:
    """Where training stands."""

    episode: int  # from 0
    fraction: float  # of all steps, from 0 to 1


def random_for(*key: int | str) -> np.random.Generator:
    """A generator that depends on its key alone. All randomness comes from here, so resuming needs no RNG state."""
    return np.random.default_rng(xxhash.xxh3_128_intdigest('/'.join(map(str, key)).encode()))

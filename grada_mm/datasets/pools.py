"""The sets of images that a stream can draw from. Each is a registered function that picks their numbers."""

from dataclasses import dataclass

import numpy as np

from grada_mm.registry import POOLS
from grada_mm.structures import NO_LABEL


@dataclass(frozen=True)
class Numbering:
    """The numbers of each split's images, and every image's label. The target's are its pseudo-labels."""

    source: np.ndarray
    shots: np.ndarray
    target: np.ndarray
    labels: np.ndarray


@POOLS.register_module()
def source(images: Numbering) -> np.ndarray:
    return images.source


@POOLS.register_module()
def shots(images: Numbering) -> np.ndarray:
    return images.shots


@POOLS.register_module()
def target(images: Numbering) -> np.ndarray:
    return images.target


@POOLS.register_module()
def labelled(images: Numbering) -> np.ndarray:
    return np.concatenate([images.source, images.shots])


@POOLS.register_module()
def selected(images: Numbering) -> np.ndarray:
    """The shots, and the target images that have a pseudo-label."""
    return np.concatenate([images.shots, images.target[images.labels[images.target] != NO_LABEL]])


@POOLS.register_module()
def combined(images: Numbering) -> np.ndarray:
    return np.flatnonzero(images.labels != NO_LABEL)

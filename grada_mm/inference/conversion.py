"""What the exports to other libraries have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from grada_mm.errors import GradaError
from grada_mm.inference.deployed import Deployed
from grada_mm.structures import random_for

Predictor = Callable[[np.ndarray], np.ndarray]  # from uint8 RGB images, before the crop, to probabilities


class Inexpressible(GradaError):
    """The library has no counterpart of a part of the student. The message completes 'cannot express ...'."""


@dataclass(frozen=True)
class Conversion:
    files: dict[str, bytes]  # by name, the weights first
    caveats: list[str]  # why the probabilities differ from ours; empty if they do not


class Library(Protocol):
    """Each module that writes a library's format is such an object."""

    FILES: tuple[str, ...]
    WAY_OUT: str  # what to do with a student that the format cannot hold

    def convert(self, deployed: Deployed, pixels: np.ndarray | None) -> Conversion:
        """`pixels` are cropped target images, if any are at hand."""

    def load(self, folder: Path) -> Predictor:
        """Read the files back as the library's users would, with its own preprocessing."""


def noise(side: int) -> np.ndarray:
    """Stands in for target images where there are none."""
    return random_for('export').integers(256, size=(8, side, side, 3), dtype=np.uint8)


def geometry_caveats(deployed: Deployed) -> list[str]:
    """Where torchvision's and MMCV's transforms cannot give the very pixels that the student sees."""
    resize, crop = deployed.preprocessing['resize'], deployed.preprocessing['crop']
    caveats = []
    if round((resize - crop) / 2) != (resize - crop) // 2:
        caveats.append(f"The library's crop of {crop} from {resize} px lies one pixel from ours.")
    if deployed.student.normalise.size != crop:
        caveats.append(f'The library scales the crop to {deployed.student.normalise.size} px in its own way.')
    return caveats

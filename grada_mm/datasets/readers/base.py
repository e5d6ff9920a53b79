"""What every reader is, and what it is told."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from grada_mm.datasets.listing import Listing
from grada_mm.errors import GradaError


class TwoReadings(GradaError):
    """An input alone does not say what its classes are. Those of the task's other inputs may."""


class NoImageTable(GradaError):
    """A file is no table of images at all, as against one with a fault."""


@dataclass(frozen=True)
class Hints:
    """The user's choices, and what the task's other inputs have shown."""

    role: Literal['source', 'target', 'images'] = 'images'  # `images`: labels are not read
    root: str | None = None
    classes: Sequence[str] = ()  # names that are known to be classes or, for a source, that the target has
    heard_others: bool = False  # `classes` holds all that the task's other inputs can say
    taken: frozenset[str] = frozenset()  # the source's files, which a target's list is unlikely to mean
    path_column: str | None = None
    label_column: str | None = None
    class_level: int | None = None
    used: set[str] = field(default_factory=set)  # the choices above that some reader has followed


class Reader(Protocol):
    """One form of input. Each module in this package that reads a form is such an object."""

    def accepts(self, path: Path) -> bool: ...

    def read(self, path: Path, hints: Hints) -> Listing: ...

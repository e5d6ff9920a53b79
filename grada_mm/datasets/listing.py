"""Image paths with whatever labels came with them, and how the images of a folder are found."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from grada_mm.artifacts.files import IMAGE_SUFFIXES
from grada_mm.artifacts.outputs import OutputFolder

VIDEO_SUFFIXES = ('.mp4', '.mov', '.avi', '.mkv', '.webm', '.m4v', '.mpg', '.mpeg', '.wmv')
_CLUTTER = {'__MACOSX', '__pycache__', '@eaDir', '$RECYCLE.BIN', 'Thumbs.db'}


@dataclass
class Listing:
    """Images in the order of their folder or list. An empty label means that the image has none."""

    origin: str
    paths: list[str]
    labels: list[str]
    numbered: bool = False  # the labels are a list's own numbers, which another list may assign differently
    folders: list[str] | None = None  # in a list, the folder that each line names
    tentative: bool = False  # nothing says that the labels are classes: they may be days, cameras or sites
    tables: list[str] = field(default_factory=list)  # the files that were read, other than images
    notes: list[str] = field(default_factory=list)  # what was understood, for the user to see

    def take(self, rows: list[int]) -> Listing:
        folders = self.folders and [self.folders[row] for row in rows]
        paths, labels = [self.paths[row] for row in rows], [self.labels[row] for row in rows]
        return replace(self, paths=paths, labels=labels, folders=folders)

    def with_labels(self, labels: list[str]) -> Listing:
        """The same images, with labels that are class names."""
        return replace(self, labels=labels, numbered=False, folders=None)

    def unlabelled(self) -> Listing:
        return self.with_labels([''] * len(self.paths))


@dataclass
class Listings:
    """What a dataset finds for a task."""

    classes: list[str]
    source: Listing | None  # None only when a trained model supplies the classes
    target: Listing
    shots: Listing | None = None  # None: draw `task.shots` from the target
    test: Listing | None = None  # None: score the target
    expected: dict[str, int] = field(default_factory=dict)  # a benchmark's known totals, by split
    source_parts: list[list[str]] = field(default_factory=list)  # where there are several sources, each one's paths
    other_classes: list[str] = field(default_factory=list)  # the dataset's that the model does not have
    unknown: frozenset[str] = frozenset()  # the paths of an open target's images of classes that the source lacks


def joined(origin: str, parts: Sequence[Listing]) -> Listing:
    """One listing of several. An image that an earlier part has under the same label is not repeated."""
    whole = Listing(origin, [], [], numbered=any(part.numbered for part in parts))
    folders: list[str] = []
    for part in parts:
        seen = set(zip(whole.paths, whole.labels, strict=True))
        new = part.take([row for row, pair in enumerate(zip(part.paths, part.labels, strict=True)) if pair not in seen])
        whole.paths += new.paths
        whole.labels += new.labels
        folders += new.folders or [''] * len(new.paths)
        whole.tables += new.tables
        whole.notes += new.notes
    return replace(whole, folders=folders) if whole.numbered else whole


def is_clutter(name: str) -> bool:
    return name.startswith('.') or name in _CLUTTER


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(entry.path) for entry in entries if entry.is_dir() and not is_clutter(entry.name))


def walk_files(folder: str, ancestors: frozenset[str] = frozenset(), ours: Sequence[str] = ()) -> Iterator[str]:
    """Every file below `folder`, by name, but for what grada-mm wrote. Links are followed, unless they lead back up."""
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    with os.scandir(folder) as scan:
        entries = sorted((entry.name, entry.is_dir()) for entry in scan if not is_clutter(entry.name))
    if OutputFolder.may_hold_results(name for name, _ in entries):
        ours = [*ours, *(os.path.join(folder, name) for name in OutputFolder(folder).written())]
    for name, is_folder in entries:
        path = os.path.join(folder, name)
        if is_folder:
            yield from walk_files(path, ancestors | {real}, ours)
        elif path not in ours:
            yield path


def walk_images(folder: str) -> Iterator[str]:
    return filter(is_image, walk_files(folder))


def count_types(files: Sequence[str]) -> str:
    """Such as '3 .mp4, 1 .txt'."""
    types = Counter(os.path.splitext(file)[1].lower() or 'without a type' for file in files)
    return ', '.join(f'{count:,} {suffix}' for suffix, count in types.most_common(6))

"""A task's checked images in canonical order, with the target's labels kept apart from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xxhash

from grada_mm.datasets.cache import Images, digest_files, measure_files, open_images
from grada_mm.datasets.class_sets import narrowed
from grada_mm.datasets.classes import differing, encode
from grada_mm.datasets.depth import Extent, Ranges, fit_ranges, parse_ranges
from grada_mm.datasets.given_labels import settle_labels
from grada_mm.datasets.holdout import held_out_rows
from grada_mm.datasets.listing import Listing, Listings
from grada_mm.datasets.task import Task
from grada_mm.errors import GradaError, abridged
from grada_mm.registry import DATASETS, build_registered
from grada_mm.structures import NO_LABEL, random_for

_BYTES_PER_SCORE = 30


@dataclass(frozen=True)
class Split:
    """Images sorted by the digest of their content, so that neither names nor list order reach a result."""

    images: Images
    labels: np.ndarray
    positions: np.ndarray  # each image's place in its list

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> Split:
        return Split(self.images.take(rows), self.labels[rows], self.positions[rows])


def _no_digests() -> np.ndarray:
    return np.array([], dtype='S32')


@dataclass(frozen=True)
class TrainingData:
    """All that training may see. The target is images alone."""

    classes: list[str]
    source: Split
    shots: Split
    target: Images
    unfamiliar: np.ndarray = field(default_factory=_no_digests)  # of the images labelled as none of the classes

    @property
    def first_target(self) -> int:
        """The first target image's place in `Batch.numbers`, which count the source and the shots before it."""
        return len(self.source) + len(self.shots)

    @property
    def numbered_parts(self) -> list[Images]:
        """Those of the source, the shots and the target that have images, in the order of `Batch.numbers`."""
        return [images for images in (self.source.images, self.shots.images, self.target) if len(images)]

    def digests(self) -> dict[str, str]:
        labelled = {'source': self.source, 'shots': self.shots}
        digests = {
            name: xxhash.xxh3_128_hexdigest(split.images.digests.tobytes() + split.labels.tobytes())
            for name, split in labelled.items()
        } | {'target': self.target.digest}
        if len(self.unfamiliar):
            digests['shots'] = xxhash.xxh3_128_hexdigest(digests['shots'].encode() + self.unfamiliar.tobytes())
        return digests


@dataclass(frozen=True)
class TaskData:
    """The training data and, for evaluation and reports, the target with its labels."""

    task: Task
    classes: list[str]
    source: Split
    shots: Split
    target: Split
    test: Split  # `target` itself unless the benchmark holds a test list out
    shots_origin: str | None
    skipped: list[str]
    expected: dict[str, int]
    tables: list[str] = field(default_factory=list)  # the files that were read, other than images
    notes: list[str] = field(default_factory=list)  # how the inputs were understood
    unfamiliar: dict[bytes, str] = field(default_factory=dict)  # the path by digest, of images labelled as of no class
    unknown: np.ndarray = field(default_factory=_no_digests)  # of an open target's images of other classes
    held_out: Split | None = None  # source images that training never sees

    @property
    def pixel_range(self) -> Ranges:
        """How a model of this task reads deep images: as the target's are read, or else as the source's."""
        ranges = parse_ranges(self.task.pixel_range)
        for split in (self.source, self.shots, self.target):
            ranges |= split.images.pixel_range
        return ranges

    @property
    def training(self) -> TrainingData:
        unfamiliar = np.array(sorted(self.unfamiliar), dtype='S32')
        return TrainingData(self.classes, self.source, self.shots, self.target.images, unfamiliar)

    def is_unknown(self, split: Split) -> np.ndarray:
        """Which of the target's or the test's images are of a class that the source lacks. They have no label."""
        return np.isin(split.images.digests, self.unknown) & (split.labels == NO_LABEL)

    def order(self, split: Split) -> np.ndarray | None:
        """The rows in list order if the task asks for that, else None."""
        return np.argsort(split.positions) if self.task.list_order else None

    def excluding(self, digests: np.ndarray) -> TaskData:
        """Leave images with this content out of every score."""
        target, test = (
            replace(split, labels=np.where(np.isin(split.images.digests, digests), NO_LABEL, split.labels))
            for split in (self.target, self.test)
        )
        return replace(self, target=target, test=test, unknown=np.setdiff1d(self.unknown, digests))


def load_task(
    settings: dict[str, Any],
    size: int,
    seed: int,
    classes: Sequence[str] | None = None,
    with_source: bool = True,
    target_range: Ranges | None = None,
) -> TaskData:
    """Read, check and decode a task. `classes` and `target_range` are a trained model's."""
    task = Task.resolve(settings)
    found: Listings = build_registered(DATASETS, {'type': task.dataset, 'task': task}).listings(classes)
    found = narrowed(found, task)
    if classes is not None and (strangers := differing(classes, found.classes)):
        raise GradaError(f'The model and the data have different classes: {abridged(strangers)}.')
    names = list(classes or found.classes)
    labelled, unfamiliar = settle_labels(found.shots, names)
    listings = {'source': found.source if with_source else None, 'shots': labelled, 'target': found.target}
    listings |= {'test': found.test} if found.test else {}
    _check_size(task, len(names), sum(len(listing.paths) for listing in listings.values() if listing))
    files = {name: _Files.read(listing or Listing('', [], []), names) for name, listing in listings.items()}
    ranges = _pixel_ranges(files, found.source_parts, parse_ranges(task.pixel_range), target_range or {})
    skipped: list[str] = []
    splits = {name: part.open(size, ranges, skipped) for name, part in files.items()}
    if skipped and not task.skip_bad:
        raise GradaError(
            f'{len(skipped):,} images are missing, empty or undecodable:\n  ' + abridged(skipped, 8, '\n  ') + '\n'
            'Mend them, or leave them out with --cfg-options task.skip_bad=True.'
        )

    origin = found.shots.origin if found.shots else None
    if task.shots and not found.shots:
        splits['shots'], splits['target'] = _draw_shots(splits['target'], task.shots, names, seed)
        origin = f'seeded split (seed {seed})'
    for name, split in splits.items():
        if listings[name] and not len(split):
            raise GradaError(f'No usable image is left in the {name}.')
        if name in ('source', 'shots') and (split.labels == NO_LABEL).any():
            loose = split.images.paths[split.labels == NO_LABEL].tolist()
            raise GradaError(f'Images of the {name} have no class: {abridged(loose, 3)}.')
    source, shots, target = splits['source'], splits['shots'], splits['target']
    read = [listing for listing in (found.source, found.shots, found.target, found.test) if listing]
    tables = [table for listing in read for table in listing.tables]
    notes = [note for listing in read for note in listing.notes]
    test = splits.get('test', target)
    data = TaskData(task, names, source, shots, target, test, origin, skipped, found.expected, tables, notes)
    unknown = np.concatenate([_digests_of(split, found.unknown) for split in (target, test)])
    told = np.array(list(unfamiliar), dtype='S32')  # like the shots, these are never scored
    data = replace(data, unfamiliar=unfamiliar, unknown=np.setdiff1d(unknown, told))
    if task.source_holdout and len(source):
        data = _hold_out(data, seed)
    return data.excluding(shots.images.digests)


def _digests_of(split: Split, paths: frozenset[str]) -> np.ndarray:
    return split.images.digests[np.array([path in paths for path in split.images.paths], dtype=bool)]


def _hold_out(data: TaskData, seed: int) -> TaskData:
    source, share = data.source, data.task.source_holdout
    seen = np.concatenate([data.shots.images.digests, data.target.images.digests])
    is_held = held_out_rows(source.images.digests, source.labels, share, seed, seen)
    if not is_held.any():
        raise GradaError(f'task.source_holdout={share} holds out no image of so small a source. Raise it.')
    return replace(data, source=source.take(np.flatnonzero(~is_held)), held_out=source.take(np.flatnonzero(is_held)))


def _check_size(task: Task, classes: int, images: int) -> None:
    """Training holds several tables with a score for each image and class."""
    if classes * images > task.max_scores:
        raise GradaError(
            f'{classes:,} classes times {images:,} images is more than {task.max_scores:,} scores, and would need up '
            f'to {classes * images * _BYTES_PER_SCORE / 1e9:.0f} GB of memory. Use fewer, or if the machine has that '
            f'much, add --cfg-options task.max_scores={classes * images}.'
        )


@dataclass(frozen=True)
class _Files:
    """A listing's readable files in canonical order, before they are decoded."""

    listing: Listing
    rows: np.ndarray  # in the listing
    paths: np.ndarray
    labels: np.ndarray
    digests: np.ndarray
    extents: dict[str, Extent]  # of the deep images, by path
    unread: dict[int, str]

    @classmethod
    def read(cls, listing: Listing, classes: list[str]) -> _Files:
        labels, paths = encode(listing, classes), np.array(listing.paths, dtype=object)
        digests, unread = digest_files(listing.paths)
        rows = np.setdiff1d(np.arange(len(paths)), np.array(list(unread), dtype=np.int64))
        rows = rows[np.lexsort((labels[rows], digests[rows]))]  # labels only order copies of one image
        measured = zip(paths[rows], measure_files(paths[rows], digests[rows]), strict=True)
        extents = {path: extent for path, extent in measured if extent}
        return cls(listing, rows, paths[rows], labels[rows], digests[rows], extents, unread)

    def open(self, size: int, ranges: dict[str, Ranges], skipped: list[str]) -> Split:
        by_row = np.array([ranges.get(path) for path in self.paths], dtype=object) if self.extents else None
        images, undecoded = open_images(self.paths, self.digests, size, by_row)
        problems = self.unread | {int(self.rows[row]): reason for row, reason in undecoded.items()}
        skipped.extend(f'{self.listing.paths[row]} ({reason})' for row, reason in sorted(problems.items()))
        return Split(images, self.labels, self.rows).take(np.flatnonzero(~np.isin(self.rows, list(problems))))


def _pixel_ranges(
    files: dict[str, _Files], source_parts: list[list[str]], chosen: Ranges, stored: Ranges
) -> dict[str, Ranges]:
    """How each deep image is read, by path. Each source has its own range, and all of the target's domain share one."""
    extents = {path: extent for part in files.values() for path, extent in part.extents.items()}
    targets = [path for name, part in files.items() if name != 'source' for path in part.extents]
    domains = [(paths, chosen) for paths in source_parts or [list(files['source'].extents)]]
    by_path: dict[str, Ranges] = {}
    for paths, given in [*domains, (targets, stored | chosen)]:
        deep = {path: extents[path] for path in paths if path in extents}
        ranges = fit_ranges(deep.values()) | given
        by_path |= {path: {extent.kind: ranges[extent.kind]} for path, extent in deep.items()}
    return by_path


def _draw_shots(target: Split, shots: int, classes: list[str], seed: int) -> tuple[Split, Split]:
    """`shots` images of every class in the target, and the rest. A seed's smaller draws lie within its larger ones."""
    if (target.labels == NO_LABEL).all():
        raise GradaError('Shots are drawn from the labels of the target, which has none. Give --labelled instead.')
    order = random_for(seed, 'shots').permutation(len(target))
    chosen = np.zeros(len(target), dtype=bool)
    for label in np.setdiff1d(target.labels, [NO_LABEL]):
        rows = order[target.labels[order] == label]
        if len(rows) < shots:
            raise GradaError(f'The target has {len(rows)} images of {classes[label]!r}, too few for {shots} shots.')
        chosen[rows[:shots]] = True
    return target.take(np.flatnonzero(chosen)), target.take(np.flatnonzero(~chosen))

"""What is worth knowing about a task's data before training on it."""

from itertools import combinations

import numpy as np

from grada_mm.datasets.classes import look_alikes
from grada_mm.datasets.depth import describe_ranges
from grada_mm.datasets.splits import Split, TaskData
from grada_mm.errors import abridged
from grada_mm.structures import NO_LABEL


def named_splits(data: TaskData) -> dict[str, Split]:
    splits = {'source': data.source, 'held_out': data.held_out, 'shots': data.shots, 'target': data.target}
    splits |= {'test': data.test} if data.test.images is not data.target.images else {}
    return {name: split for name, split in splits.items() if split}


def class_counts(split: Split, classes: int) -> np.ndarray:
    return np.bincount(split.labels[split.labels != NO_LABEL], minlength=classes)


def describe(data: TaskData) -> list[str]:
    """What was understood: the classes, the counts, and what was left out."""
    counts = class_counts(data.source, len(data.classes))
    classes = [f'{name} ({count:,})' for name, count in zip(data.classes, counts, strict=True)]
    sizes = ', '.join(f'{name} {len(split):,}' for name, split in named_splits(data).items())
    origin = 'with their source images'
    if data.task.source_free:
        classes, origin = data.classes, 'from the stored student'
    return [
        f'{len(classes):,} classes, {origin}: {abridged(classes, 30)}',
        f'Images: {sizes}',
        *findings(data),
    ]


def findings(data: TaskData) -> list[str]:
    """How inputs were read, totals that differ from the benchmark's, and images skipped, absent or shared."""
    splits, notes = named_splits(data), list(data.notes)
    if alike := [' and '.join(map(repr, group)) for group in look_alikes(data.classes).values() if group[1:]]:
        notes.append(f'These look alike, and are kept as different classes: {abridged(alike, 3, "; ")}.')
    for name, split in splits.items():
        count = len(split) + (len(data.shots) if name == 'target' and data.task.shots else 0)
        count += len(data.held_out or ()) if name == 'source' else 0
        if count != data.expected.get(name, count):
            notes.append(f'The {name} has {count:,} images; the full benchmark has {data.expected[name]:,}.')
        counts = class_counts(split, len(data.classes))
        absent = [data.classes[label] for label in np.flatnonzero(counts == 0)]
        if not counts.any():
            notes.append(f'The {name} has no labels, so its accuracy is unknown.')
        elif absent:
            notes.append(f'The {name} has no image of: {abridged(absent)}.')
        if name in ('target', 'test') and (unknown := data.is_unknown(split).sum()):
            notes.append(f'{unknown:,} images in the {name} are of classes that the source lacks.')
        if copies := len(split) - len(np.unique(split.images.digests)):
            notes.append(f'{copies:,} images in the {name} are copies of another.')
        if ranges := split.images.pixel_range:
            notes.append(
                f'Deep images in the {name} are read as {describe_ranges(ranges)}; task.pixel_range sets that.'
            )
        if split.images.pixels is None:
            notes.append(f'The {name} does not fit the image cache and is decoded as it is used.')
    for (first, one), (second, other) in combinations(splits.items(), 2):
        shared = other.images.paths[np.isin(other.images.digests, one.images.digests)].tolist()
        if shared:
            effect = ' They are not scored.' if first == 'shots' else ''
            notes.append(
                f'{len(shared):,} images of the {second} are also in the {first}: {abridged(shared, 2)}.{effect}'
            )
    if data.skipped:
        notes.append(f'Skipped {len(data.skipped):,} unreadable images: {abridged(data.skipped, 3)}.')
    return notes

"""Partial and open targets: which classes the source and the target keep.

The target's labels decide here which images a task holds. Training is not told which classes those have.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from grada_mm.datasets.classes import match
from grada_mm.datasets.listing import Listing, Listings
from grada_mm.datasets.task import Task
from grada_mm.errors import GradaError, abridged, unknown


def with_model_classes(found: Listings, task: Task) -> Listings:
    """Keep `task.source_classes` as the classes: in the dataset's order, or in a stored student's."""
    if task.source_classes is None:
        return found
    every = [*found.classes, *found.other_classes]
    if task.source_free:
        classes = list(task.source_classes)
    else:
        chosen = _named('task.source_classes', task.source_classes, every)
        classes = [name for name in every if name in chosen]
    kept = set(match(classes, every).values())
    others = [name for number, name in enumerate(every) if number not in kept]
    return replace(found, classes=classes, other_classes=others)


def narrowed(found: Listings, task: Task) -> Listings:
    """The listings with only the images that the task keeps. Those of unknown classes lose their labels."""
    found = with_model_classes(found, task)
    every = _every_class(found)
    if task.source_free:
        found = replace(found, source=None)
    if task.source_classes and found.source:
        expected = {name: count for name, count in found.expected.items() if name != 'source'}
        found = replace(found, source=_of_classes(found.source, found.classes, every), expected=expected)
    if task.target_classes:
        found = _partial(found, task, every)
    return _open(found, task, every) if task.open_set else found


def _partial(found: Listings, task: Task, every: list[str]) -> Listings:
    if not any(found.target.labels):
        raise GradaError("task.target_classes chooses images by the target's labels, and it has none.")
    chosen = _named('task.target_classes', task.target_classes or (), every)
    return replace(
        found,
        target=_of_classes(found.target, chosen, every),
        test=found.test and _of_classes(found.test, chosen, every),
        shots=_listed_shots(found, task, chosen, every),
        expected={name: count for name, count in found.expected.items() if name == 'source'},
    )


def _open(found: Listings, task: Task, every: list[str]) -> Listings:
    strangers = set(every) - set(found.classes)
    scored = found.test or found.target
    unknown_images = len(_of_classes(scored, strangers, every).paths)
    if any(scored.labels) and not unknown_images:
        raise GradaError(
            'task.open_set is True, but the source has every class of the target. '
            'Name the known classes in task.source_classes.'
        )
    if unknown_images and unknown_images == sum(map(bool, scored.labels)):
        raise GradaError(
            f'task.open_set needs known classes too, and the target has none of {abridged(found.classes)}.'
        )
    listings = filter(None, (found.target, found.test))
    paths = frozenset(path for listing in listings for path in _of_classes(listing, strangers, every).paths)
    return replace(
        found,
        target=_without_labels(found.target, paths),
        test=found.test and _without_labels(found.test, paths),
        shots=_listed_shots(found, task, found.classes, every),
        unknown=paths,
    )


def _listed_shots(found: Listings, task: Task, kept: Collection[str], every: list[str]) -> Listing | None:
    """A benchmark's list of shots covers every class. A user's own labels stay as they are."""
    return _of_classes(found.shots, kept, every) if found.shots and task.shots else found.shots


def _every_class(found: Listings) -> list[str]:
    """The dataset's classes, and those that only the target has."""
    classes = [*found.classes, *found.other_classes]
    labels = {*found.target.labels, *(found.test.labels if found.test else ())} - {''}
    return classes + [label for label, number in match(sorted(labels), classes).items() if number is None]


def _named(key: str, names: Sequence[str], every: Sequence[str]) -> set[str]:
    chosen = set()
    for name, number in match(names, every).items():
        if number is None:
            raise unknown(f'class in {key}', name, every)
        chosen.add(every[number])
    return chosen


def _of_classes(listing: Listing, kept: Collection[str], every: Sequence[str]) -> Listing:
    """Labels are matched among `every` class, so that one which only looks like a kept class is not taken for it."""
    numbers = match(set(listing.labels) - {''}, every)
    wanted = {label for label, number in numbers.items() if number is not None and every[number] in kept}
    return listing.take([row for row, label in enumerate(listing.labels) if label in wanted])


def _without_labels(listing: Listing, paths: frozenset[str]) -> Listing:
    rows = zip(listing.paths, listing.labels, strict=True)
    return listing.with_labels(['' if path in paths else label for path, label in rows])

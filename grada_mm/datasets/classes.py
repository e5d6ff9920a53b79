"""Turning the labels of several listings into one set of classes. Classes are matched by name."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from grada_mm.artifacts.files import readable
from grada_mm.datasets.benchmarks import name_key
from grada_mm.datasets.listing import Listing
from grada_mm.errors import GradaError, abridged
from grada_mm.structures import NO_LABEL

MAX_CLASSES = 10_000
NONE_OF_THESE = '(none)'  # the label of an image that belongs to none of the classes
_IN_THEIR_FOLDER = 2 / 3  # the share of a list's images that must lie in the folder of their number


def class_key(name: str) -> str:
    """What spellings of one class share: all but case, spaces against underscores, and a number's leading zeros."""
    key = name_key(readable(name))
    return key.lstrip('0') or '0' if key.isdecimal() else key


def _exact(name: str) -> str:
    return unicodedata.normalize('NFC', readable(name))


def look_alikes(names: Iterable[str]) -> dict[str, list[str]]:
    """The names by their keys."""
    groups = defaultdict(list)
    for name in sorted(names):
        groups[class_key(name)].append(name)
    return groups


def common_spellings(inputs: Sequence[Collection[str]]) -> dict[str, str]:
    """One spelling for each class of several inputs. Names that one input tells apart, as `A` and `a`, stay apart."""
    distinct = {key for names in inputs for key, group in look_alikes(set(map(_exact, names))).items() if group[1:]}
    groups = look_alikes(set().union(*inputs))
    return {name: _exact(name) if key in distinct else group[0] for key, group in groups.items() for name in group}


def match(labels: Iterable[str], classes: Sequence[str]) -> dict[str, int | None]:
    """The class of each label: the one spelt exactly so, or else the only one that looks alike."""
    exact = {_exact(name): number for number, name in enumerate(classes)}
    alike = {key: exact[_exact(group[0])] for key, group in look_alikes(classes).items() if len(group) == 1}
    return {label: exact.get(_exact(label), alike.get(class_key(label))) for label in labels}


def differing(first: Sequence[str], second: Sequence[str]) -> list[str]:
    """The classes that only one of two sets has."""
    found = match(first, second)
    unmatched = {second[number] for number in set(range(len(second))) - set(found.values())}
    return sorted({name for name, number in found.items() if number is None} | unmatched)


def _rows_by_folder(listing: Listing) -> Counter[tuple[str, str]]:
    """How many rows have each pair of folder and number."""
    pairs = zip(listing.folders or (), listing.labels, strict=False)
    return Counter((folder, number) for folder, number in pairs if number not in ('', NONE_OF_THESE))


def folder_names(listing: Listing) -> dict[str, str]:
    """The folder of each number, if a list's numbers and folders pair off, but for a few rows that it corrects."""
    counts = _rows_by_folder(listing) if listing.numbered else Counter()
    names: dict[str, str] = {}
    for (folder, number), count in counts.most_common():
        chosen = names.setdefault(number, folder)
        if name_key(chosen) != name_key(folder) and counts[chosen, number] == count:
            return {}
    folders = {name_key(folder) for folder, _ in counts}
    agreeing = sum(count for (folder, number), count in counts.items() if name_key(names[number]) == name_key(folder))
    pair_off = len(set(names.values())) == len(names) and set(map(name_key, names.values())) == folders
    is_sure = pair_off and '' not in folders and agreeing >= _IN_THEIR_FOLDER * counts.total()
    return {number: readable(folder) for number, folder in names.items()} if is_sure else {}


def renamed(listing: Listing, names: dict[str, str]) -> Listing:
    return listing.with_labels([names.get(label, label) for label in listing.labels])


def named_sources(sources: Sequence[Listing]) -> list[Listing]:
    """Each source with class names for labels, spelt alike in all."""
    named = [renamed(source, folder_names(source)) for source in sources]
    worded = [row for row, source in enumerate(named) if not all(label.isdecimal() for label in source.labels if label)]
    for row, source in enumerate(sources):
        if worded and row not in worded and source.numbered:
            named[row] = with_names(source, sources[worded[0]], sorted(set(named[worded[0]].labels) - {''}))
    spelling = common_spellings([set(source.labels) - {''} for source in named])
    return [renamed(source, spelling) for source in named]


def source_classes(source: Listing) -> list[str]:
    """The classes that a source with named labels defines, in an order that depends on their names alone."""
    names = set(source.labels) - {''}
    if not names:
        raise GradaError(
            f'The images of {source.origin} have no class. Put each in a folder named after its class, or give a '
            'table with a column headed "label".'
        )
    if not 2 <= len(names) <= MAX_CLASSES:
        raise GradaError(
            f'{source.origin} has {len(names):,} classes ({abridged(sorted(names), 3)}); '
            f'a source needs from 2 to {MAX_CLASSES:,}.'
        )
    return sorted(names, key=lambda name: (name.zfill(20) if name.isdecimal() else name_key(name), name))


def with_names(listing: Listing, source: Listing | None, classes: Sequence[str]) -> Listing:
    """Replace a list's numbers with class names: its own folders' if they settle it, else the source's numbering."""
    if not listing.numbered:
        return listing
    own = folder_names(listing)
    names_classes = any(number is not None for number in match(own.values(), classes).values())
    if source is not None and source.numbered:
        if names_classes and _has_own_numbering(listing, own, classes):
            return renamed(listing, own)
        _check_numbering(listing, source, names_classes)
        theirs = folder_names(source)
        found = match(set(listing.labels) - {''}, list(theirs))
        names = list(theirs.values())
        return renamed(listing, {label: names[row] for label, row in found.items() if row is not None})
    if names_classes:
        return renamed(listing, own)
    if not any(name.isdecimal() for name in classes):
        raise GradaError(
            f'{listing.origin} gives classes as numbers, and neither its folders nor the source say which class a '
            f'number means. Write names in its place ({abridged(classes, 3)}), or set task.ignore_target_labels=True.'
        )
    return renamed(listing, {})


def _has_own_numbering(listing: Listing, own: dict[str, str], classes: Sequence[str]) -> bool:
    """A few rows may be corrections in the source's numbering. A list of many, or one that counts up, is not."""
    numbers = sorted(map(int, own))
    counts_up = numbers[0] in (0, 1) and numbers[-1] - numbers[0] == len(numbers) - 1
    return len(own) > 1 and (counts_up or len(own) >= len(classes) or len(listing.paths) > 2 * len(own))


def _check_numbering(listing: Listing, source: Listing, names_classes: bool) -> None:
    """Refuse a list in which a folder has none of the number that the source gives it."""
    ours: dict[str, set[str]] = defaultdict(set)
    theirs: dict[str, str] = {}
    for folder, number in _rows_by_folder(listing):
        ours[name_key(folder)].add(number)
    for (folder, number), _ in _rows_by_folder(source).most_common():
        theirs.setdefault(name_key(folder), number)
    mixed = not folder_names(source) and len(_rows_by_folder(source)) > len(theirs)  # its folders are not classes
    clashes = [
        f'{folder!r} is {theirs[folder]} in the first, {"/".join(sorted(ours[folder]))} in the second'
        for folder in sorted(ours.keys() & theirs.keys())
        if class_key(theirs[folder]) not in map(class_key, ours[folder])
    ]
    if clashes and not mixed and (names_classes or len(ours) > 1):
        raise GradaError(
            f'{source.origin} and {listing.origin} number classes differently: {abridged(clashes, 3, "; ")}. '
            'Write class names in place of the numbers.'
        )


def encode(listing: Listing, classes: Sequence[str]) -> np.ndarray:
    """Class indices for a listing with named labels."""
    numbers = match(set(listing.labels), classes) | {'': NO_LABEL}
    strangers = sorted(repr(label) for label, number in numbers.items() if number is None)
    if strangers:
        raise GradaError(
            f'{listing.origin} has classes that the source lacks: {abridged(strangers)}. '
            f'The classes are {abridged(classes, 12)}. '
            'If these are not classes, set task.ignore_target_labels=True. '
            "To score a target's other classes as unknown, set task.open_set=True."
        )
    return np.array([numbers[label] for label in listing.labels], dtype=np.int64)

"""A folder, labelled by its subfolders or by the tables that lie in it."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from grada_mm.datasets.classes import folder_names, match, renamed
from grada_mm.datasets.listing import VIDEO_SUFFIXES, Listing, count_types, is_image, joined, walk_files
from grada_mm.datasets.readers.base import Hints, NoImageTable, TwoReadings
from grada_mm.datasets.readers.hierarchy import folder_labels
from grada_mm.datasets.readers.legends import with_number_names
from grada_mm.datasets.readers.words import IMAGES, MASKS, has_only, is_condition, split_of, words
from grada_mm.errors import GradaError, abridged

# Where Hugging Face, Roboflow, CVAT and MMPretrain keep a folder's labels.
_STANDARD_TABLE = re.compile(r'(.*/)?(metadata\.(csv|jsonl)|_classes\.csv|annotations\.xml|meta/(train|val|test)\.txt)')
_TABLE_SUFFIXES = ('.csv', '.tsv', '.txt', '.json', '.jsonl')
_MOST_TABLES = 12  # more in one folder are notes on single images
_OUR_HEADERS = (b'path,label,confidence', b'path,label,suggestion')  # of predictions and of to_label.csv

ReadFile = Callable[[Path, Hints], Listing]


def by_subfolders(folder: Path, hints: Hints, images: Sequence[str]) -> Listing:
    labels = folder_labels(str(folder), images, hints) if hints.role != 'images' else [''] * len(images)
    return Listing(str(folder), list(images), labels, tentative=True)


def read(folder: Path, hints: Hints, read_file: ReadFile) -> Listing:
    files = list(walk_files(str(folder)))
    images = [file for file in files if is_image(file)]
    others = [file for file in files if not is_image(file)]
    if not images:
        raise no_images(folder, others)
    if hints.role == 'images' or (hints.class_level and hints.role == 'source'):
        listing = by_subfolders(folder, hints, images)
    else:
        kept = _without_masks(folder, images)
        listing = _labelled(folder, kept, [Path(file) for file in others], hints, read_file)
        if masks := sorted(set(images) - set(listing.paths)):
            listing.notes.append(f'{folder}: passed over {len(masks):,} masks or previews: {abridged(masks, 2)}.')
    if unread := sorted(set(others) - set(listing.tables)):
        listing.notes.append(f'{folder}: passed over files that are not images: {count_types(unread)}.')
    return listing


def no_images(folder: object, files: Sequence[str]) -> GradaError:
    has_videos = any(file.lower().endswith(VIDEO_SUFFIXES) for file in files)
    advice = ' Save the frames of a video as images first.' if has_videos else ''
    return GradaError(f'{folder} holds no images' + (f', only {count_types(files)}.' if files else '.') + advice)


def _without_masks(top: Path, images: Sequence[str]) -> list[str]:
    """`masks/` beside `images/` holds no data, whereas `mask/` beside `no_mask/` is a class."""
    parts = {parent: Path(parent).relative_to(top).parts for parent in set(map(os.path.dirname, images))}
    siblings = defaultdict(set)
    for names in parts.values():
        for depth, name in enumerate(names):
            siblings[names[:depth]].add(name)
    beside_images = {above for above, names in siblings.items() if any(has_only(name, IMAGES) for name in names)}

    def holds_masks(names: tuple[str, ...]) -> bool:
        return any(names[:depth] in beside_images and has_only(name, MASKS) for depth, name in enumerate(names))

    masks = {parent for parent, names in parts.items() if holds_masks(names)}
    return [image for image in images if os.path.dirname(image) not in masks]


def _labelled(folder: Path, images: list[str], files: list[Path], hints: Hints, read_file: ReadFile) -> Listing:
    """By a standard table that states its classes; else by the subfolders or by other tables, whichever has them."""
    standard = [file for file in files if _STANDARD_TABLE.fullmatch(file.relative_to(folder).as_posix())]
    tables, errors = _read_tables(standard, hints, read_file)
    if tables and not errors and not any(table.tentative for table in tables):
        return _by_tables(folder, images, tables)
    if errors and not isinstance(errors[0], TwoReadings):
        raise errors[0]
    are_standard = bool(tables or errors)
    if not are_standard:
        tables, errors = _read_tables(list(_other_tables(folder, files)), hints, read_file)
        own = set(images)
        tables = [table for table in tables if len(_classes(table)) > 1 and not own.isdisjoint(table.paths)]
    stated = [table for table in tables if not table.tentative]
    try:
        by_folders = by_subfolders(folder, hints, images)
    except TwoReadings:
        if not stated:
            raise
        by_folders = Listing(str(folder), images, [''] * len(images))
    if hints.role == 'target':
        return _target(by_folders, tables, hints)
    if _are_class_folders(_classes(by_folders)):
        return _settled(by_folders, tables if are_standard else stated, hints)
    if errors and not stated:
        raise errors[0]
    tables = stated or tables  # beside train.csv with its labels, test.csv has only details
    if not _are_one_set(tables):
        raise GradaError(
            f'{folder} has no class folders, and several tables with labels: '
            f'{abridged([table.origin for table in tables])}. Give the right one in place of the folder.'
        )
    return _by_tables(folder, images, tables) if tables else by_folders


def _target(by_folders: Listing, tables: Sequence[Listing], hints: Hints) -> Listing:
    """A target needs no labels, so only those that are known to be classes count."""
    fitting = [table for table in tables if _has_known_class(table, hints)]
    if fitting and _are_one_set(fitting) and not _has_known_class(by_folders, hints):
        return _by_tables(Path(by_folders.origin), by_folders.paths, fitting)
    return by_folders


def _read_tables(files: Sequence[Path], hints: Hints, read_file: ReadFile) -> tuple[list[Listing], list[GradaError]]:
    """The tables that label images, and what is wrong with those that name images but cannot be read."""
    tables, errors = [], []
    for file in files:
        try:
            tables.append(read_file(file, hints))
        except NoImageTable as error:
            if _is_standard(file) and file.stat().st_size:
                errors.append(GradaError(error))
        except GradaError as error:
            errors.append(error)
    return [table for table in tables if any(table.labels)], errors


def _other_tables(folder: Path, files: Sequence[Path]) -> Iterator[Path]:
    """The files near the top that may label images. Our own outputs do not."""
    near = [file for file in files if len(file.relative_to(folder).parts) <= 3]
    near = [file for file in near if file.suffix.lower() in _TABLE_SUFFIXES]
    crowds = Counter(file.parent for file in near)
    for file in near:
        if crowds[file.parent] > _MOST_TABLES or re.search('submission|prediction|readme', file.name, re.IGNORECASE):
            continue
        with open(file, 'rb') as content:
            if not content.read(64).startswith(_OUR_HEADERS):
                yield file


def _classes(listing: Listing) -> list[str]:
    return sorted(set(renamed(listing, folder_names(listing)).labels) - {''})


def _has_known_class(listing: Listing, hints: Hints) -> bool:
    return any(number is not None for number in match(_classes(listing), hints.classes).values())


def _are_class_folders(names: Collection[str]) -> bool:
    """`images_part_1` and `images_part_2` are not."""
    are_parts = len(set(map(words, names))) == 1 and all(map(is_condition, names))
    return len(names) > 1 and not are_parts


def _are_one_set(tables: Sequence[Listing]) -> bool:
    files = [Path(table.origin) for table in tables]
    return len(files) < 2 or all(_is_standard(file) or split_of(file.stem) for file in files)


def _is_standard(file: Path) -> bool:
    return bool(_STANDARD_TABLE.fullmatch(file.as_posix()))


def _by_tables(folder: Path, images: Sequence[str], tables: Sequence[Listing]) -> Listing:
    """The images that the tables name, and the folder's others without labels."""
    names = max(map(folder_names, tables), key=len)  # a flat val/ takes the names of the folders in train/
    unnamed = [table.numbered and names and not folder_names(table) for table in tables]
    parts = [with_number_names(table, names) if lacks else table for table, lacks in zip(tables, unnamed, strict=True)]
    rest = sorted(set(images).difference(*(table.paths for table in tables)))
    listing = joined(str(folder), [*parts, Listing('', rest, [''] * len(rest))])
    files = [os.path.relpath(table.origin, folder) for table in tables]
    listing.notes.append(f'{folder}: labels from {abridged(files)}.')
    return replace(listing, tentative=all(table.tentative for table in tables))


def _settled(by_folders: Listing, tables: Sequence[Listing], hints: Hints) -> Listing:
    """The subfolders' classes, unless a table contradicts them. Then the other inputs' classes may decide."""
    table = next((table for table in tables if not _agree(by_folders, table)), None)
    if table is None:
        return by_folders
    folders_fit, table_fits = (_has_known_class(listing, hints) for listing in (by_folders, table))
    if hints.heard_others and folders_fit != table_fits and _are_one_set(tables):
        return by_folders if folders_fit else _by_tables(Path(by_folders.origin), by_folders.paths, tables)
    raise TwoReadings(
        f'{by_folders.origin} can be read in two ways, which disagree:\n'
        f'  by its folders, with the classes {abridged(_classes(by_folders))}: '
        f'add --cfg-options task.class_level={_class_level(by_folders)}\n'
        f'  by {table.origin}, with the classes {abridged(_classes(table))}: give that file in place of the folder'
    )


def _agree(by_folders: Listing, table: Listing) -> bool:
    """Whether folders and labels pair off."""
    of_file = dict(zip(by_folders.paths, by_folders.labels, strict=True))
    pairs = {(of_file.get(path), label) for path, label in zip(table.paths, table.labels, strict=True)}
    pairs = {(folder, label) for folder, label in pairs if folder and label}
    return len(pairs) == len({folder for folder, _ in pairs}) == len({label for _, label in pairs})


def _class_level(listing: Listing) -> int:
    for path, label in zip(listing.paths, listing.labels, strict=True):
        names = Path(path).relative_to(listing.origin).parts
        if label in names:
            return names.index(label) + 1
    return 1

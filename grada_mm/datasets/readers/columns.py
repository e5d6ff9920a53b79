"""Which column of a table holds the images, and which the labels."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from grada_mm.datasets.benchmarks import name_key
from grada_mm.datasets.classes import MAX_CLASSES
from grada_mm.datasets.listing import is_image
from grada_mm.datasets.readers.base import Hints, NoImageTable, TwoReadings
from grada_mm.datasets.readers.locate import Locator, as_path
from grada_mm.datasets.readers.words import IMAGES, MASKS, has_only, means_no_label, split_of, vocabulary, words
from grada_mm.errors import GradaError, abridged

NUMBER = re.compile(r'-?\d{1,18}(?:[.,]0+)?')
MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 2_000_000, 2 * MAX_CLASSES, 20_000_000

# Titles of a column of labels, without their spaces and underscores, the surest first.
_PLAIN_LABEL_TITLES = ('label', 'class')
_NAME_TITLES = ('classname', 'labelname', 'category', 'categoryname', 'labels', 'classes', 'choice')
_NUMBER_TITLES = ('gtlabel', 'groundtruth', 'classid', 'labelid', 'categoryid', 'classindex', 'labelindex', 'target')
_LABEL_TITLES = (*_PLAIN_LABEL_TITLES, *_NAME_TITLES, *_NUMBER_TITLES)
_FILES = vocabulary('file files filename filenames fname path paths filepath filepaths')
# Columns that are about an image, but are not its class.
_DETAILS = vocabulary(
    'split splits subset set fold partition usage is train valid val test folder dir directory width height size '
    'index idx id unnamed annotator annotation created updated at lead time date timestamp url caption text prompt '
    'notes comment confidence suggestion reason flag license'
)
_DUMMY_PREFIX = re.compile(r'^(label|class|category|target)_(?=\D)', re.IGNORECASE)  # as pandas.get_dummies writes
_FEW_ROWS = 10
_TRUTH = {'true': True, 'yes': True, 'x': True, 'false': False, 'no': False, 'nan': False, '': False}


@dataclass(frozen=True)
class Table:
    file: Path
    header: list[str]  # empty where there is none
    rows: list[list[str]]
    lines: Sequence[int]  # where each row is in the file

    @cached_property
    def width(self) -> int:
        return max(map(len, [self.header, *self.rows]))

    def column(self, number: int) -> list[str]:
        return [row[number] if number < len(row) else '' for row in self.rows]

    def title(self, number: int) -> str:
        return self.header[number] if number < len(self.header) else ''

    def titles(self, numbers: Sequence[int]) -> str:
        return abridged([repr(self.title(number) or f'column {number + 1}') for number in numbers], 8)

    def find(self, title: str | None) -> int | None:
        keys = list(map(name_key, self.header))
        key = None if title is None else name_key(str(title))
        return keys.index(key) if key in keys else None


def check_size(file: Path, rows: int, columns: int) -> None:
    limits = {'rows': (rows, MAX_ROWS), 'columns': (columns, MAX_COLUMNS), 'cells': (rows * columns, MAX_CELLS)}
    for unit, (count, limit) in limits.items():
        if count > limit:
            raise GradaError(f'{file} has more than the {limit:,} {unit} that a table may have.')


def is_header(cells: Sequence[str]) -> bool:
    """Whether a row names a column of images or of labels."""
    known = IMAGES | _FILES | {'id', 'name', *_LABEL_TITLES}
    return any(has_only(cell, known) and not re.search(r'\d', cell) for cell in cells)


def path_column(table: Table, hints: Hints, locator: Locator | None) -> int:
    if (chosen := table.find(hints.path_column)) is not None:
        hints.used.add('path_column')
        return chosen
    head = Table(table.file, table.header, table.rows[:200], table.lines[:200])
    eligible = [number for number in range(head.width) if _may_hold_images(table.title(number))]
    paths = {number: list(map(as_path, head.column(number))) for number in eligible}
    found = [number for number in paths if any(map(is_image, paths[number]))]
    if not found and locator:  # ids, which are names without an extension
        distinct = [number for number in paths if len(set(paths[number])) > len(head.rows) / 2]
        found = [number for number in distinct if locator.share_found(paths[number]) > 0.5]
    if not found:
        raise NoImageTable(
            f'{table.file} names no image that can be found. Expected lines such as "dog/1.jpg 0" or "1.jpg,dog". '
            'If it has ids, give the folder of the images with --data-root.'
        )
    return _likeliest_paths(table, {number: paths[number] for number in found})


def _may_hold_images(title: str) -> bool:
    return _title_key(title) not in _LABEL_TITLES and not words(title) & MASKS


def _likeliest_paths(table: Table, paths: dict[int, list[str]]) -> int:
    """Of several columns that name images, the one that its title picks out, or that holds the others' endings."""
    found = list(paths)

    def spells_out_the_rest(number: int) -> bool:
        return all(all(map(str.endswith, paths[number], paths[other], strict=False)) for other in found)

    preferences: list[Callable[[int], object]] = [
        table.title,  # a DataFrame's index has none
        lambda number: words(table.title(number)) & (IMAGES | _FILES),
        lambda number: '://' not in paths[number][0],
        lambda number: 'original' not in words(table.title(number)),
        spells_out_the_rest,
        lambda number: words(table.title(number)) & IMAGES,
    ]
    for prefers in preferences:
        found = list(filter(prefers, found)) or found
    if any(paths[number] != paths[found[0]] for number in found):
        raise GradaError(
            f'{table.file} has images in several columns: {table.titles(found)}. Give the table a header if it has '
            'none, and name the right one with --cfg-options task.path_column=NAME (for predict, --path-column).'
        )
    return found[0]


def read_labels(table: Table, paths: int, hints: Hints) -> tuple[list[str], str, bool]:
    """Each row's label, where the labels are, and whether the table says that they are classes."""
    if hints.role == 'images':
        return [''] * len(table.rows), '', True
    filled = [number for number in range(table.width) if number != paths and any(table.column(number))]
    if table.header and max(filled, default=0) >= len(table.header):
        raise GradaError(f'{table.file} has rows with more cells than its header. Quote cells that hold the separator.')
    chosen = table.find(hints.label_column)
    if chosen is not None:
        hints.used.add('label_column')
    else:
        chosen = _titled_as_label(table, filled)
    if chosen is not None:
        return table.column(chosen), table.titles([chosen]), True
    if one_hot := _one_hot_columns(table, filled):
        labels = _hot_titles(table, one_hot)
        _check_no_column_is_lost(table, labels, sorted(set(filled) - set(one_hot)))
        return labels, f'the one-hot columns {table.titles(one_hot)}', True
    chosen = _untitled_label(table, filled, hints)
    if chosen is None:
        return [''] * len(table.rows), '', True
    return table.column(chosen), table.titles([chosen]), not table.header


def _untitled_label(table: Table, filled: list[int], hints: Hints) -> int | None:
    """The only column that could hold classes, or the only one that holds those of the task's other inputs."""
    found = [number for number in filled if not _is_detail(table, number)]
    values = {number: set(table.column(number)) for number in found}
    known = set(map(name_key, hints.classes))
    matching = [number for number in found if not known.isdisjoint(map(name_key, values[number]))]
    may_have_none = hints.role == 'target' and known and table.header
    if len(found) > 1 and (may_have_none or (matching and hints.heard_others)):
        found = matching
    elif len(table.rows) > _FEW_ROWS:  # a column in which nothing repeats holds ids
        found = [number for number in found if len(values[number]) < len(table.rows)] or found
    if len(found) > 1:
        raise _several_columns(table, found)
    return found[0] if found else None


def _several_columns(table: Table, numbers: Sequence[int]) -> TwoReadings:
    return TwoReadings(
        f'{table.file} has several columns that may hold the classes: {table.titles(numbers)}. '
        'Head the right one "label", or name it with --cfg-options task.label_column=NAME.'
    )


def _title_key(title: str) -> str:
    return re.sub(r'[\W_]', '', title.lower())


def _titled_as_label(table: Table, filled: list[int]) -> int | None:
    """Where one column numbers the classes and another names them, the names."""
    keys = list(map(_title_key, table.header))
    titled = [keys.index(title) for title in _LABEL_TITLES if title in keys]
    titled = [number for number in titled if not _holds_images(table, number)]  # segmentation calls its masks labels
    candidates = [number for number in titled if number in filled] or titled
    if len(candidates) < 2:
        return next(iter(candidates), None)
    first = table.column(candidates[0])
    agreeing = [number for number in candidates if _pair_off(first, table.column(number))]
    if agreeing != candidates and keys[candidates[0]] not in _PLAIN_LABEL_TITLES:
        raise _several_columns(table, candidates)
    named = (number for number in agreeing if not any(map(NUMBER.fullmatch, set(table.column(number)))))
    return next(named, candidates[0])


def _pair_off(first: Sequence[str], second: Sequence[str]) -> bool:
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def _holds_images(table: Table, number: int) -> bool:
    cells = set(table.column(number)) - {''}
    return bool(cells) and all(is_image(as_path(cell)) for cell in cells)


def _is_detail(table: Table, number: int) -> bool:
    title, cells = table.title(number), set(table.column(number)) - {''}
    if table.header and (not title or words(title) & MASKS or has_only(title, _DETAILS | _FILES | IMAGES)):
        return True
    are_splits = all(len(words(cell)) == 1 and split_of(cell) for cell in cells)
    return _holds_images(table, number) or (are_splits and bool(table.header or len(cells) > 1))


def _truth(cell: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}[float(cell.replace(',', '.'))]
    except ValueError, KeyError:
        return _TRUTH.get(cell.lower())


def _one_hot_columns(table: Table, filled: list[int]) -> list[int]:
    titled = [number for number in filled if table.title(number) and not words(table.title(number)) & {'is', 'fold'}]
    binary = [number for number in titled if None not in map(_truth, set(table.column(number)))]
    return binary if len(binary) > 1 else []


def _check_no_column_is_lost(table: Table, labels: list[str], others: list[int]) -> None:
    """One odd cell must not turn a class's column into a detail, and its images into unlabelled ones."""
    for number in (number for number in others if not _is_detail(table, number)):
        cells = table.column(number)
        truths = list(map(_truth, cells))
        marks_unlabelled = any(truth is not False for truth, label in zip(truths, labels, strict=True) if not label)
        if 0 < truths.count(None) < truths.count(False) and marks_unlabelled:
            row = truths.index(None)
            raise GradaError(
                f'{table.file}, line {table.lines[row]}: {cells[row]!r} under {table.title(number)!r} is not 0 or 1.'
            )


def _hot_titles(table: Table, numbers: list[int]) -> list[str]:
    labels = [''] * len(table.rows)
    are_dummies = all(_DUMMY_PREFIX.match(table.title(number)) for number in numbers)
    for number in numbers:
        name = _DUMMY_PREFIX.sub('', table.title(number)) if are_dummies else table.title(number)
        cells = table.column(number)
        hot = set() if means_no_label(name) else set(filter(_truth, set(cells)))
        for row in (row for row, cell in enumerate(cells) if cell in hot):
            if labels[row]:
                raise GradaError(
                    f'{table.file}, line {table.lines[row]}: both {labels[row]!r} and {name!r} are marked, but an '
                    'image has one class. If one column holds it, name that with --cfg-options task.label_column=NAME.'
                )
            labels[row] = name
    return labels

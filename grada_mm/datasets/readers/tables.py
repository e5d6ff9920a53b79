"""From the rows of any table to a listing."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import webencodings

from grada_mm.datasets.classes import NONE_OF_THESE
from grada_mm.datasets.listing import Listing, is_image
from grada_mm.datasets.readers.base import Hints, NoImageTable
from grada_mm.datasets.readers.columns import MAX_ROWS, NUMBER, Table, path_column, read_labels
from grada_mm.datasets.readers.exports import one_label
from grada_mm.datasets.readers.locate import Locator, as_path
from grada_mm.datasets.readers.words import means_no_label
from grada_mm.errors import GradaError

MAX_LIST_BYTES = 128 * 2**20
_NO_NUMBER = {'NA', 'N/A', 'NULL', 'None'}
_QUOTED = '"[^"]*"|\'[^\']*\''
_WRITTEN_LIST = re.compile(rf'\[(?:(?:{_QUOTED}),? ?)*\]')  # a list of Python's or JSON's, saved in a cell
_CLUTTER = re.compile(r'\._.*|\.DS_Store|Thumbs\.db')


def read_text(file: Path) -> str:
    if file.stat().st_size > MAX_LIST_BYTES:
        raise GradaError(f'{file} is larger than the {MAX_LIST_BYTES >> 20} MiB that a list may have.')
    content = file.read_bytes()
    if max(content.count(b'\n'), content.count(b'\r')) > MAX_ROWS:
        raise GradaError(f'{file} has more than the {MAX_ROWS:,} lines that a list may have.')
    try:
        return str(webencodings.decode(content, 'utf-8', errors='strict')[0])
    except UnicodeDecodeError as error:
        raise NoImageTable(f'{file} is not UTF-8 text. If it is a list, save it as UTF-8 ("CSV UTF-8").') from error


def to_listing(table: Table, hints: Hints, locate: bool = True) -> Listing:
    """Without `locate`, the paths stay as written but for their slashes."""
    locator = Locator(table.file, hints) if locate else None
    column = path_column(table, hints, locator)
    table = _image_rows(_with_header(table, column, locator), column, locator)
    paths = list(map(as_path, table.column(column)))
    labels, where, are_classes = read_labels(table, column, hints)
    labels, numbered = _tidied(labels, hints.classes, are_names=table.find('suggestion') is not None)
    found = locator.locate(paths, labels, table.rows) if locator else paths
    folders = [path.rpartition('/')[0].rpartition('/')[2] for path in paths]
    if locator and not any(folders) and len({os.path.dirname(file) for file in found}) > 1:
        folders = [os.path.basename(os.path.dirname(file)) for file in found]
    notes = [f'{table.file}: labels from {where}.'] if where and (table.width > 2 or not are_classes) else []
    notes += locator.notes if locator else []
    listing = Listing(str(table.file), found, labels, numbered, folders, not are_classes, [str(table.file)], notes)
    return _once_each(listing) if table.find('annotator') is not None else listing


def _with_header(table: Table, column: int, locator: Locator | None) -> Table:
    """In a table of ids, the first row is a header if it names no image and none of its cells comes again."""
    if table.header or not locator or len(table.rows) < 3:
        return table
    first, rest = table.rows[0], replace(table, rows=table.rows[1:], lines=table.lines[1:])
    path = as_path(table.column(column)[0])
    if is_image(path) or re.search(r'\d', path) or locator.share_found([path]):
        return table
    is_unique = not any(cell in rest.column(number) for number, cell in enumerate(first) if cell)
    return replace(rest, header=first) if is_unique else table


def _once_each(listing: Listing) -> Listing:
    """Label Studio writes a row for each annotator of an image."""
    rows = defaultdict(list)
    for row, path in enumerate(listing.paths):
        rows[path].append(row)
    for path, group in rows.items():
        one_label(filter(None, (listing.labels[row] for row in group)), path)
    return listing.take([max(group, key=listing.labels.__getitem__) for group in rows.values()])


def _image_rows(table: Table, column: int, locator: Locator | None) -> Table:
    """The table without its comments and clutter. A row that starts with `#` counts if it names an image."""
    paths = list(map(as_path, table.column(column)))
    has_extensions = sum(map(is_image, paths)) > sum(not path.startswith('#') for path in paths) / 3

    def is_comment(row: list[str], path: str) -> bool:
        if not row[0].startswith('#'):
            return False
        if has_extensions:
            return not is_image(path) or (path.startswith('# ') and not (locator and locator.exists(path)))
        return not (locator and locator.share_found([path]))

    kept = []
    for number, (row, path) in enumerate(zip(table.rows, paths, strict=True)):
        if is_comment(row, path) or _CLUTTER.fullmatch(path.rpartition('/')[2]):
            continue
        if not path or (has_extensions and not is_image(path)):
            raise GradaError(f'{table.file}, line {table.lines[number]}: {path!r} is not the path of an image.')
        kept.append(number)
    return replace(table, rows=[table.rows[row] for row in kept], lines=[table.lines[row] for row in kept])


def _tidied(labels: list[str], classes: Sequence[str], are_names: bool) -> tuple[list[str], bool]:
    """The labels with an empty one for none, and whether they are a numbering. Those of to_label.csv never are."""
    known = set(classes)
    names = {label: label if label in known else _plain(label) for label in set(labels)}
    given = set(names.values()) - {'', NONE_OF_THESE}
    numbers = set(filter(NUMBER.fullmatch, given))
    are_names = are_names or not all(map(str.isdecimal, numbers & known))  # such as the grades 1.0 and 2.0
    if are_names or not numbers or not given - numbers <= _NO_NUMBER:
        return [names[label] for label in labels], False
    whole = {number: re.split('[.,]', number)[0] for number in numbers}  # spreadsheets write 3 as 3.0
    whole |= dict.fromkeys(given - numbers, '')
    return [whole.get(names[label], names[label]) for label in labels], True


def _plain(label: str) -> str:
    if _WRITTEN_LIST.fullmatch(label):
        label = one_label(re.findall(_QUOTED, label), f'An image with the label {label}').strip('\'"')
    if means_no_label(label) or label in ('-1', '-1.0'):
        return ''
    return NONE_OF_THESE if label.lower() == NONE_OF_THESE else label

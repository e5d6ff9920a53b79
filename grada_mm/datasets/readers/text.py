"""List files (`path label` lines) and CSV files, as people and spreadsheets save them."""

import csv
import io
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from grada_mm.artifacts.files import IMAGE_SUFFIXES, unguard
from grada_mm.datasets.listing import Listing, is_image
from grada_mm.datasets.readers.base import Hints
from grada_mm.datasets.readers.columns import Table, check_size, is_header
from grada_mm.datasets.readers.locate import Locator, as_path
from grada_mm.datasets.readers.tables import read_text, to_listing

_SUFFIX = '|'.join(map(re.escape, IMAGE_SUFFIXES))
_NAMES_IMAGE = re.compile(rf'(?:{_SUFFIX})\b', re.IGNORECASE)
_DELIMITER = re.compile(rf'(?:{_SUFFIX})"? *([,;|\t])', re.IGNORECASE)
_SPACED_LINE = re.compile(rf'"?(.*?(?:{_SUFFIX}))"?(?:\s+"?(.*?)"?)?', re.IGNORECASE)
_NUMBERED_LINE = re.compile(r'"?(.+?)"?\s+(-?\d+)')
_HEAD = 50  # the lines in which the header and the separator are looked for

Row = tuple[int, list[str]]  # the number of a row's last line, and its cells


def accepts(path: Path) -> bool:
    return True


def read(path: Path, hints: Hints) -> Listing:
    return to_listing(_with_labels_first(read_table(path), hints), hints)


def _with_labels_first(table: Table, hints: Hints) -> Table:
    """`dog 1.jpg` is one path, unless there is no such image and there is a `1.jpg`."""
    if table.header or not table.rows or not all(' ' in row[0] and not any(row[1:]) for row in table.rows):
        return table
    turned = replace(table, rows=[row[0].split(' ', 1)[::-1] for row in table.rows])
    locator = Locator(table.file, hints)
    as_given, when_turned = (locator.share_found(list(map(as_path, each.column(0)))) for each in (table, turned))
    return turned if not as_given and when_turned > 0.5 else table


def read_list(file: Path) -> Listing:
    """The lines of a list, with its paths as written but for their slashes."""
    return to_listing(read_table(file), Hints('source'), locate=False)


def read_table(file: Path) -> Table:
    lines = io.StringIO(read_text(file).rstrip('\x1a') + '\n', newline='').readlines()
    start = _first_row(lines)
    delimiter = _delimiter(lines, start, file)
    if not delimiter:
        rows = list(_spaced_rows(lines, start))
        return Table(file, [], [cells for _, cells in rows], [number for number, _ in rows])
    check_size(file, len(lines) - start - 1, max(line.count(delimiter) for line in lines[: start + 1]) + 1)
    rows = [(number, cells) for number, cells in _delimited_rows(lines, delimiter) if any(cells)]
    width = next((len(cells) for number, cells in rows if number > start), 0)
    # A lone cell above wider rows is a title or a comment.
    above = [cells for number, cells in reversed(rows) if number <= start and (len(cells) > 1 or width == 1)]
    titles = (cells for cells in above if is_header(cells) and any(cells[1:]))  # a row of units may lie under them
    header = next(titles, above[0] if above else [])
    body = [(number, cells) for number, cells in rows if number > start and cells != header]
    return Table(file, header, [cells for _, cells in body], [number for number, _ in body])


def _first_row(lines: list[str]) -> int:
    """The first line that names an image or, in a table of ids, the one after the header."""
    head = lines[: 20 * _HEAD]
    naming = [row for row, line in enumerate(head) if _NAMES_IMAGE.search(line)]
    if naming:
        return next((row for row in naming if not head[row].startswith('# ')), naming[0])
    cells = [re.split('[,;|\t]', line.strip()) for line in head[:_HEAD]]
    headers = [row for row, line in enumerate(cells) if is_header(line) and len(line) == max(map(len, cells))]
    return headers[0] + 1 if headers else 0


def _delimiter(lines: list[str], start: int, file: Path) -> str | None:
    """What separates the cells, or None where blanks do."""
    sample = [line for line in lines[start : start + _HEAD] if line.strip()] or ['']
    header = next((line for line in reversed(lines[:start]) if line.strip()), '')
    has_titles = is_header(re.split('[,;|\t]', header))
    shared = [mark for mark in '\t;|,' if mark in (header or sample[0]) and any(mark in line for line in sample)]
    if has_titles and len(shared) == 1 and not header.startswith('#'):
        return shared[0]
    after_path = next(filter(None, map(_DELIMITER.search, sample)), None)
    if after_path and after_path[1] != '\t':
        return after_path[1]
    if after_path:
        return '\t' if all('\t' in line for line in sample if not line.startswith('#')) else None
    if file.suffix.lower() in ('.csv', '.tsv', '.lst') or has_titles or not _NAMES_IMAGE.search(sample[0]):
        return next(iter(shared), None)
    return None


def _spaced_rows(lines: list[str], start: int) -> Iterator[Row]:
    has_extensions = bool(_NAMES_IMAGE.search(''.join(lines[start : start + _HEAD])))
    for number, line in enumerate(map(str.strip, lines[start:]), start + 1):
        match = _NUMBERED_LINE.fullmatch(line)
        match = match if match and is_image(match[1]) else _SPACED_LINE.fullmatch(line)
        if match:
            yield number, [unguard(match[1]), sys.intern(match[2] or '')]
        elif line:
            yield number, [line] if has_extensions else _id_and_label(line)


def _id_and_label(line: str) -> list[str]:
    """Several numbers after an id are columns, and several words are one name."""
    cells = line.split()
    return cells if all(map(str.isdecimal, cells[1:])) else line.split(maxsplit=1)


def _delimited_rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    """A quote that would swallow the next row, or never closes, is a stray one and is dropped."""

    def parse(some_lines: Iterator[str]) -> tuple[list[str], int]:
        reader = csv.reader(some_lines, delimiter=delimiter, skipinitialspace=delimiter != '\t')
        try:
            return next(reader), reader.line_num
        except csv.Error:  # a cell longer than any real one
            return ['\n'], 1

    def image_columns(line: str) -> list[int]:
        return [column for column, cell in enumerate(line.split(delimiter)) if is_image(cell.strip(' "\r\n'))]

    def is_like(line: str, other: str) -> bool:
        return delimiter in line and delimiter in other and image_columns(line)[:1] == image_columns(other)[:1]

    row = 0
    while row < len(lines):
        line = lines[row]
        cells, span = parse(map(lines.__getitem__, range(row, len(lines))))
        if '"' in line and any('\n' in cell or '\r' in cell for cell in cells):
            runs_out = span == 1 or row + span == len(lines) and cells[-1].endswith('\n')
            if runs_out or any(is_like(line, other) for other in lines[row + 1 : row + span]):
                cells, span = parse(iter([''.join(line.rsplit('"', 1))]))
        yield row + span, [sys.intern(unguard(cell.strip())) for cell in cells]
        row += span

"""A file near a numbered list that says which class each number is."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from grada_mm.datasets.classes import NONE_OF_THESE, folder_names
from grada_mm.datasets.listing import Listing, is_image
from grada_mm.datasets.readers.records import read_json
from grada_mm.datasets.readers.tables import read_text
from grada_mm.datasets.readers.words import LIST_FOLDERS, words
from grada_mm.errors import GradaError

_LEGEND = re.compile(r'(classes|synsets|labels|(class|label)_?names)\.(txt|json)|(class|label).*map.*\.json', re.I)
_NUMBERED_NAME = re.compile(r'(\d+)[\s,:]+(\S.*)')


def with_legend(listing: Listing, table: Path) -> Listing:
    """A numbered list whose folders do not name its classes, with a legend's names in their place."""
    if not listing.numbered or folder_names(listing):
        return listing
    numbers = set(listing.labels) - {'', NONE_OF_THESE}
    for file in _legends_near(table):
        with suppress(GradaError):  # another file of that name
            names = _read(file)
            # A file called labels may as well have a line for each image.
            if numbers == names.keys() or (numbers < names.keys() and file.stem.lower() != 'labels'):
                note = f'{table}: its numbers are the classes of {file.name}.'
                named = with_number_names(listing, names)
                return replace(named, tables=[*listing.tables, str(file)], notes=[*listing.notes, note])
    return listing


def with_number_names(listing: Listing, names: dict[str, str]) -> Listing:
    """The list stays numbered, so that others can follow its numbering; each row's folder is its class."""
    return replace(listing, folders=[names.get(label, '') for label in listing.labels])


def _legends_near(table: Path) -> Iterator[Path]:
    for folder in table.parents[: 2 if words(table.parent.name) & LIST_FOLDERS else 1]:
        yield from sorted(file for file in folder.iterdir() if _LEGEND.fullmatch(file.name) and file != table)


def _read(file: Path) -> dict[str, str]:
    """The name of each number. Names that come without numbers count from 0."""
    is_json = file.suffix.lower() == '.json'
    content = read_json(file) if is_json else [line.strip() for line in read_text(file).splitlines() if line.strip()]
    if isinstance(content, dict):
        are_numbers = all(isinstance(value, int) for value in content.values())
        pairs = [(value, key) if are_numbers else (key, value) for key, value in content.items()]
    elif isinstance(content, list):
        numbered = [(match[1], match[2]) for line in content if (match := _NUMBERED_NAME.fullmatch(str(line)))]
        pairs = numbered if len(numbered) == len(content) else list(enumerate(content))
    else:
        return {}
    are_names = all(isinstance(name, str) and not any(map(is_image, re.split(r'[\s,]', name))) for _, name in pairs)
    are_distinct = are_names and len({name for _, name in pairs}) == len(pairs)
    return {str(number): name for number, name in pairs} if are_distinct else {}

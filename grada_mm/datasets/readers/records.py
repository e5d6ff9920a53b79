"""JSON and JSON Lines, as scripts, Hugging Face and annotation tools write them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from grada_mm.datasets.listing import Listing
from grada_mm.datasets.readers.base import Hints, NoImageTable
from grada_mm.datasets.readers.columns import MAX_ROWS, Table, check_size, is_header
from grada_mm.datasets.readers.exports import EXPORTS, Record
from grada_mm.datasets.readers.tables import read_text, to_listing
from grada_mm.errors import GradaError

_MAX_CONTAINERS = 2 * MAX_ROWS
_NOT_BLANK = re.compile(r'\S')


def accepts(path: Path) -> bool:
    return path.suffix.lower() in ('.json', '.jsonl', '.ndjson')


def read(path: Path, hints: Hints) -> Listing:
    return to_listing(table_of(path, _records(path)), hints)


def table_of(file: Path, records: Sequence[Record]) -> Table:
    keys = list(dict.fromkeys(key for record in records for key in record))
    check_size(file, len(records), len(keys))
    rows = [[_cell(record.get(key)) for key in keys] for record in records]
    return Table(file, list(map(str, keys)), rows, range(1, len(rows) + 1))


def read_json(path: Path) -> Any:
    """A file's one value or, of JSON Lines under any name, the list of its values."""
    text, decoder = read_text(path), json.JSONDecoder()
    if text.count('{') + text.count('[') > _MAX_CONTAINERS:
        raise GradaError(f'{path} has more than the {_MAX_CONTAINERS:,} objects and arrays that a JSON file may have.')
    values, end = [], 0
    try:
        while start := _NOT_BLANK.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise NoImageTable(f'{path} is not valid JSON: {error}.') from error
    is_one_value = len(values) == 1 and (path.suffix.lower() == '.json' or isinstance(values[0], list))
    return values[0] if is_one_value else values


def _records(path: Path) -> list[Record]:
    content = read_json(path)
    try:
        exported = (records for export in EXPORTS if (records := export(content)))
        return next(exported, None) or plain_records(content)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        example = '{"file_name": "1.jpg", "label": "dog"}'
        raise NoImageTable(f'{path} is not a list of records such as {example}.') from error


def plain_records(content: Any) -> list[Record]:
    """Records, (path, label) pairs or paths, alone or under one key; or a mapping."""
    if isinstance(content, list):
        return list(map(_as_record, content))
    lists = {key: value for key, value in content.items() if isinstance(value, list)}
    if len(lists) == len(content) > 1 and is_header(list(map(str, lists))):  # columns
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if len(lists) == 1:
        return plain_records(*lists.values())
    if lists:  # the images of each class
        return [{'path': path, 'label': label} for label, paths in lists.items() for path in paths]
    if all(isinstance(column, dict) for column in content.values()):  # as pandas writes a table
        rows: dict[str, Any] = next(iter(content.values()), {})
        return [{title: column[row] for title, column in content.items()} for row in rows]
    return [{'path': path, 'label': label} for path, label in content.items()]


def _as_record(item: Any) -> Record:
    if isinstance(item, dict):
        return item
    path, label = (item, '') if isinstance(item, str) else item
    return {'path': path, 'label': label}


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        return _cell(value[0]) if value else ''
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return '' if value is None else str(value).strip()

"""Lists of paths and DataFrames. Each is saved as a table in the cache, so that a run's config can name it."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import xxhash

from grada_mm.artifacts.files import cache_folder, write_text
from grada_mm.datasets.listing import is_image
from grada_mm.datasets.readers.base import Hints
from grada_mm.datasets.readers.records import plain_records, table_of
from grada_mm.datasets.readers.tables import to_listing
from grada_mm.errors import GradaError


def is_frame(given: object) -> bool:
    """A DataFrame of pandas or Polars."""
    return hasattr(given, 'columns')


def as_places(given: Any, name: str, hints: Hints) -> str | list[str]:
    """One input, or a list of several, as the paths of folders and files."""
    if isinstance(given, str | os.PathLike):
        return str(given)
    if is_frame(given):
        return _saved(_frame_records(given), name, hints)
    if not isinstance(given, Iterable):  # a folder named by a number, from --cfg-options
        return str(given)
    items = _items(given, name)
    if all(isinstance(item, str | os.PathLike) and is_image(str(item)) for item in items):
        return _saved([{'path': item} for item in items], name, hints)
    if all(isinstance(item, tuple | list) and len(item) == 2 and not is_image(str(item[1])) for item in items):
        return _saved([{'path': path, 'label': label} for path, label in items], name, hints)
    if all(isinstance(item, Mapping) for item in items):
        return _saved(items, name, hints)
    if not all(isinstance(item, str | os.PathLike | list) or is_frame(item) for item in items):
        raise GradaError(
            f'The {name} must be paths, (path, label) pairs or a DataFrame, not {type(items[0]).__name__}.'
        )
    places = [as_places(item, name, hints) for item in items]
    flat = [path for place in places for path in ([place] if isinstance(place, str) else place)]
    return flat[0] if len(flat) == 1 else flat


def _has_paths_as_index(given: Any) -> bool:
    return hasattr(given, 'iloc') and any(is_image(str(key)) for key in given.index[:1])


def _frame_records(frame: Any) -> list[dict[Any, Any]]:
    columns = {title: list(frame[title]) for title in frame.columns}
    if _has_paths_as_index(frame):
        columns = {frame.index.name or '': list(frame.index)} | columns
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _items(given: Any, name: str) -> list[Any]:
    """The members of a collection. A mapping's are records, and a Series indexed by paths is one."""
    if isinstance(given, Mapping) or _has_paths_as_index(given):
        try:
            return plain_records(dict(given))
        except (TypeError, ValueError) as error:
            raise GradaError(f'The {name} must map paths to labels, or names to lists: {error}.') from error
    return list(given.tolist() if hasattr(given, 'tolist') else given)


def _saved(records: list[Any], name: str, hints: Hints) -> str:
    """Relative paths start in the current folder or under the data root."""
    if not records:
        raise GradaError(f'The {name} is empty.')
    table = table_of(Path(hints.root or '', f'the {name} given from Python').absolute(), records)
    listing = to_listing(table, hints)
    # The columns keep the names that the settings give them.
    path_title, label_title = hints.path_column or 'path', hints.label_column or 'label'
    label_title = 'group' if listing.tentative else label_title
    pairs = zip(listing.paths, listing.labels, strict=True)
    text = ''.join(json.dumps({path_title: path, label_title: label}) + '\n' for path, label in pairs)
    file = cache_folder('tables') / xxhash.xxh3_128_hexdigest(text.encode()) / f'{name}.jsonl'
    write_text(file, text)
    return str(file)

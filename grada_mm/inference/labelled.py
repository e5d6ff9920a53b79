"""Labelled images in any form, read with a trained model's classes in place of a source's."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from grada_mm.datasets.classes import match, with_names
from grada_mm.datasets.listing import Listing, joined
from grada_mm.datasets.readers import Hints, read_images
from grada_mm.datasets.readers.archives import archive_in
from grada_mm.datasets.readers.hierarchy import TwoReadings
from grada_mm.datasets.readers.memory import as_places
from grada_mm.errors import GradaError, abridged

# The readers advise in a config's terms, and here there is no config.
_COLUMN_SETTING = re.compile(r'--cfg-options task\.(path|label)_column=NAME( \(.*?\))?')


def read_labelled(
    images: Any, classes: Sequence[str], path_column: str | None = None, label_column: str | None = None
) -> Listing:
    """A listing in which at least one label is among `classes`. The others may be empty, or name anything."""
    hints = Hints('target', classes=classes, heard_others=True, path_column=path_column, label_column=label_column)
    try:
        given = as_places(images, 'images', hints)
        places = [given] if isinstance(given, str) else given
        parts = [_read(os.path.abspath(os.path.expanduser(place)), hints) for place in places]
    except GradaError as error:
        raise GradaError(_COLUMN_SETTING.sub(r'--\1-column NAME', str(error))) from error
    origin = str(images) if isinstance(images, str | os.PathLike) else 'The input'
    for choice, column in (('path_column', path_column), ('label_column', label_column)):
        if column and choice not in hints.used:
            raise GradaError(f'{origin} has no column {column!r}.')
    listing = joined(origin, parts)
    _check_labels(listing, classes)
    return listing


def _read(path: str, hints: Hints) -> Listing:
    listing = read_images(path, hints)
    is_table = os.path.isfile(path) and not archive_in(Path(path))  # an empty one must not take its folders' names
    if not is_table and not _names_a_class(listing, hints.classes):
        with suppress(TwoReadings):  # as a source, a folder is also labelled by a table of any name that lies in it
            listing = read_images(path, replace(hints, role='source'))
    try:
        return with_names(listing, None, hints.classes)
    except GradaError as error:
        raise GradaError(
            f'{path} gives classes as numbers, and its folders do not say which class a number means. '
            f'Write names in their place ({abridged(hints.classes, 3)}), or list the names in a classes.txt beside it.'
        ) from error


def _names_a_class(listing: Listing, classes: Sequence[str]) -> bool:
    return any(number is not None for number in match(set(listing.labels) - {''}, classes).values())


def _check_labels(listing: Listing, classes: Sequence[str]) -> None:
    labels = sorted(set(listing.labels) - {''})
    if not labels:
        raise GradaError(
            f'{listing.origin} has no labels. Put each image in a folder named after its class, or fill in a '
            'table\'s column headed "label".'
        )
    if not _names_a_class(listing, classes):
        raise GradaError(
            f'{listing.origin} has the labels {abridged(list(map(repr, labels)))}, and none is a class of the model. '
            f'Its classes are {abridged(list(map(repr, classes)), 12)}.'
        )

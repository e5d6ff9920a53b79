"""Input as people have it. `read_images` turns any form into a listing; each form has a module here."""

import os
from dataclasses import replace
from pathlib import Path

from grada_mm.datasets.listing import VIDEO_SUFFIXES, Listing, is_image
from grada_mm.datasets.readers import archives, cvat, folders, legends, records, text
from grada_mm.datasets.readers.base import Hints, Reader
from grada_mm.errors import GradaError

__all__ = ['READERS', 'Hints', 'read_images']

# The first that accepts a file reads it, so a reader of your own goes in front.
READERS: list[Reader] = [records, cvat, text]

_ADVICE = {
    VIDEO_SUFFIXES: 'is a video. Save its frames as images first, as with: ffmpeg -i VIDEO frames/%06d.jpg',
    ('.xlsx', '.xls', '.ods', '.numbers'): 'is a workbook. Save its sheet as "CSV UTF-8".',
    ('.parquet', '.arrow'): 'cannot be read directly. Save its images as files, and its table as CSV.',
    ('.rar', '.7z', '.gz', '.bz2', '.xz'): 'is neither a zip nor a tar archive. Unpack it first.',
    ('.dcm', '.nii', '.npy', '.npz', '.h5', '.pdf', '.svg', '.exr', '.jp2'): 'must be converted to PNG or TIFF first.',
}


def read_images(path: str, hints: Hints) -> Listing:
    """A user's folder, archive, table or single image."""
    if archive := archives.archive_in(Path(path)):
        return _read_archive(path, archive, hints)
    where = Path(path)
    if not where.exists():
        raise GradaError(f'{path} does not exist.')
    listing = folders.read(where, hints, _read_file) if where.is_dir() else _read_file(where, hints)
    if not listing.paths:
        raise GradaError(f'{path} holds no images.')
    if hints.role == 'source' and where.is_file() and not any(listing.labels):  # paths alone: their folders label them
        top = os.path.commonpath([os.path.dirname(file) for file in listing.paths])
        listing = replace(folders.by_subfolders(Path(top), hints, listing.paths), tables=listing.tables)
    return replace(listing, origin=path)


def _read_archive(path: str, archive: Path, hints: Hints) -> Listing:
    """Read in the cache, but with every file named as inside the archive."""
    home = archives.unpacked(archive)

    def as_given(text: str) -> str:
        return text.replace(str(home), str(archive))

    taken = frozenset(file.replace(str(archive), str(home)) for file in hints.taken)
    try:
        listing = read_images(str(home / Path(path).relative_to(archive)), replace(hints, taken=taken))
    except GradaError as error:
        raise type(error)(as_given(str(error))) from error
    paths, notes = list(map(as_given, listing.paths)), list(map(as_given, listing.notes))
    return replace(listing, origin=path, paths=paths, notes=notes, tables=[*listing.tables, str(archive)])


def _read_file(file: Path, hints: Hints) -> Listing:
    if is_image(file.name):
        return Listing(str(file), [str(file)], [''])
    for suffixes, advice in _ADVICE.items():
        if file.suffix.lower() in suffixes:
            raise GradaError(f'{file} {advice}')
    reader = next(reader for reader in READERS if reader.accepts(file))
    return legends.with_legend(reader.read(file, hints), file)

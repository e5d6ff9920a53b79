"""Decoded images: once into a memory-mapped file that ranks and runs share, or streamed where that would not fit."""

import json
import os
import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock, Timeout

from grada_mm.artifacts.files import atomic_write, cache_folder, digest_file, partial_files, write_json, write_text
from grada_mm.datasets.depth import Extent, Ranges
from grada_mm.datasets.images import UnreadableImage, decode, in_threads, measure
from grada_mm.datasets.readers.archives import on_disk
from grada_mm.errors import GradaError
from grada_mm.utils.console import track

DECODER_VERSION = 1  # part of every cache key: raise it when `decode` gives other pixels for the same `Images.keys`
_INDEX_VERSION = 2  # raise it when `decode` refuses other files
DEFAULT_LIMIT_GB = 64
_UNREAD = 'unread'


@dataclass(frozen=True)
class Images:
    """Square uint8 images. Indexing with an array of rows gives (N, size, size, 3)."""

    paths: np.ndarray
    digests: np.ndarray
    size: int
    pixels: np.ndarray | None = None  # None: decode on demand
    slots: np.ndarray | None = None  # each row's place in `pixels`
    ranges: np.ndarray | None = None  # for each row, the `Ranges` by which a deep image is read, and else None

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if self.pixels is not None and self.slots is not None:
            return np.asarray(self.pixels[self.slots[rows]])
        return np.stack(list(in_threads(self.decode, np.arange(len(self))[rows], per_task=1)))

    def decode(self, row: int) -> np.ndarray:
        return decode(self.paths[row], self.size, None if self.ranges is None else self.ranges[row])

    def take(self, rows: np.ndarray) -> Images:
        slots, ranges = (None if column is None else column[rows] for column in (self.slots, self.ranges))
        return replace(self, paths=self.paths[rows], digests=self.digests[rows], slots=slots, ranges=ranges)

    def streamed_at(self, size: int) -> Images:
        return replace(self, size=size, pixels=None, slots=None)

    @property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.digests.tobytes())

    @property
    def keys(self) -> np.ndarray:
        """What decides each image's pixels, for caches: its digest, with its range mixed in if it is deep."""
        keys = self.digests.copy()
        for row, ranges in enumerate(() if self.ranges is None else self.ranges):
            if ranges:
                keys[row] = xxhash.xxh3_128_hexdigest(keys[row] + np.array(list(ranges.values()), float).tobytes())
        return keys

    @property
    def pixel_range(self) -> Ranges:
        """How the deep images among these are read."""
        found: Ranges = {}
        for ranges in () if self.ranges is None else self.ranges:
            found |= ranges or {}
        return dict(sorted(found.items()))


def digest_files(paths: Sequence[str]) -> tuple[np.ndarray, dict[int, str]]:
    """A digest of each file's bytes, and why some rows have none."""
    problems = {}

    def digest(row: int) -> str:
        try:
            return digest_file(on_disk(paths[row]))
        except (OSError, ValueError) as error:
            problems[row] = 'missing' if isinstance(error, FileNotFoundError) else str(error)
            return ''

    # One thread: for small files, several spend longer trading the interpreter lock than reading.
    return np.array([digest(row) for row in track(range(len(paths)), 'Reading files')], dtype='S32'), problems


def measure_files(paths: np.ndarray, digests: np.ndarray) -> list[Extent | None]:
    """The values of each deep image, and None for the others. Only what was read is cached, never a failure."""
    unique, first, slots = np.unique(digests, return_index=True, return_inverse=True)
    index = cache_folder('images') / f'{xxhash.xxh3_128_hexdigest(unique.tobytes())}-extents-v{_INDEX_VERSION}.json'
    found = json.loads(index.read_bytes()) if index.is_file() else [_UNREAD] * len(unique)
    pending = [slot for slot, extent in enumerate(found) if extent == _UNREAD]

    def read(slot: int) -> None:
        with suppress(UnreadableImage):
            found[slot] = measure(paths[first[slot]])

    if pending:
        deque(track(in_threads(read, pending, per_task=64), 'Measuring images', len(pending)), maxlen=0)
        write_text(index, json.dumps(found))
    extents = [None if extent in (None, _UNREAD) else Extent(*extent) for extent in found]
    return [extents[slot] for slot in slots]


def open_images(
    paths: np.ndarray, digests: np.ndarray, size: int, ranges: np.ndarray | None = None
) -> tuple[Images, dict[int, str]]:
    """The images, and why some rows do not decode. The cache is keyed by content, so a changed file renews it."""
    images = Images(paths, digests, size, ranges=ranges)
    keys, first, slots = np.unique(images.keys, return_index=True, return_inverse=True)
    unique = images.take(first)
    name = f'{xxhash.xxh3_128_hexdigest(keys.tobytes())}-{size}-v{DECODER_VERSION}-{_INDEX_VERSION}'
    file = cache_folder('images') / f'{name}.u8'
    index = file.with_suffix('.json')  # the slots that did not decode; written last, so it also marks a finished pass
    length = len(unique) * size * size * 3
    with FileLock(file.with_suffix('.lock')):
        for partial in partial_files(file.parent, name):
            partial.unlink(missing_ok=True)
        # The fault may have been the disk's, so each failure is tried again, and one that is gone voids the pass.
        failed = json.loads(index.read_bytes()) if index.is_file() else []
        problems = _problems(unique, failed)
        checked = index.is_file() and len(problems) == len(failed)
        cached = checked and file.is_file() and file.stat().st_size == length
        if not cached:
            file.unlink(missing_ok=True)
        if not cached and length and _make_room(file.parent, length):
            problems = {}
            index.unlink(missing_ok=True)
            with atomic_write(file) as out:
                out.writelines(_decode_all(unique, range(len(unique)), problems))
            write_json(index, sorted(problems))
            cached = True
        elif not checked:
            problems = _problems(unique, range(len(unique)))
            write_json(index, sorted(problems))
        pixels = np.memmap(file, np.uint8, 'r', shape=(len(unique), size, size, 3)) if cached else None
        if cached:
            file.touch()
    bad_rows = np.flatnonzero(np.isin(slots, list(problems)))
    return replace(images, pixels=pixels, slots=slots), {int(row): problems[slots[row]] for row in bad_rows}


def _problems(images: Images, rows: Sequence[int]) -> dict[int, str]:
    problems: dict[int, str] = {}
    deque(_decode_all(images, rows, problems), maxlen=0)
    return problems


def _decode_all(images: Images, rows: Sequence[int], problems: dict[int, str]) -> Iterator[bytes]:
    def pixels(row: int) -> bytes:
        try:
            return images.decode(row).tobytes()
        except UnreadableImage as error:
            problems[row] = error.reason
            return bytes(images.size * images.size * 3)

    return track(in_threads(pixels, rows), 'Decoding images', len(rows))


def _make_room(folder: Path, length: int) -> bool:
    """Evict the least recently used files until `length` fits the limit and half the free disk, if it ever could."""
    try:
        limit = float(os.environ.get('GRADA_CACHE_GB', DEFAULT_LIMIT_GB)) * 1e9
    except ValueError as error:
        raise GradaError(f'GRADA_CACHE_GB must be a number: {error}.') from error
    with FileLock(folder / 'eviction.lock'):
        for partial in partial_files(folder, '*.u8'):  # left by a killed run, unless its lock is held
            _evict(partial)
        entries = sorted((file.stat().st_mtime, file.stat().st_size, file) for file in folder.glob('*.u8'))
        used = sum(size for _, size, _ in entries)
        limit = min(limit, (shutil.disk_usage(folder).free + used) / 2)
        for _, size, file in entries:
            if length > limit or used + length <= limit:
                break
            used -= size * _evict(file)
        return used + length <= limit


def _evict(file: Path) -> bool:
    """Delete a file that nobody is writing or opening. Runs that have it mapped keep reading it."""
    try:
        with FileLock(file.with_name(file.name.lstrip('.').partition('.')[0] + '.lock'), timeout=0):
            file.unlink(missing_ok=True)
    except Timeout, PermissionError:
        return False
    return True

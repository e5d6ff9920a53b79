"""Writing files so that a crash leaves the old one or the new one, and the place for caches."""

import csv
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import xxhash
from platformdirs import user_cache_path

from grada_mm.errors import GradaError

PathLike = str | os.PathLike[str]

# HEIC is listed so that it is reported as undecodable, not passed over in silence.
IMAGE_SUFFIXES: tuple[str, ...] = (
    '.jpg',
    '.jpeg',
    '.jfif',
    '.png',
    '.bmp',
    '.gif',
    '.tif',
    '.tiff',
    '.webp',
    '.avif',
    '.ppm',
    '.pgm',
)
IMAGE_SUFFIXES += ('.heic', '.heif')

UNSURE_BELOW = 0.6  # the confidence of a prediction that is flagged

# The formats that are past version 1. Version 2 of a model says how deep images are read.
_VERSIONS = {'student': 2, 'checkpoint': 3, 'export': 2}

# What a spreadsheet would evaluate, behind any apostrophes. Plain numbers are harmless.
_FORMULA = re.compile(r"'*(?![+-]?\d+(\.\d+)?$)[=+\-@\t\r]")


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get('GRADA_CACHE') or user_cache_path('grada-mm')).expanduser() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def digest_file(path: PathLike) -> str:
    hasher = xxhash.xxh3_128()
    with open(path, 'rb', buffering=0) as file:
        while block := file.read(2**18):
            hasher.update(block)
    return hasher.hexdigest()


def readable(text: str) -> str:
    """Text with a file's name in it, as valid Unicode: the name's bytes that are not UTF-8 become `%E9`."""
    if text.isascii():
        return text
    decoded = text.encode(errors='surrogateescape').decode(errors='surrogateescape')
    return re.sub('[\udc80-\udcff]', lambda byte: f'%{ord(byte[0]) & 0xFF:02X}', decoded)


@contextmanager
def atomic_write(path: PathLike, text: bool = False) -> Iterator[IO[Any]]:
    """Write beside `path`, then take its place and its mode. A link is followed; a pipe or device is written to."""
    options: dict[str, Any] = {'encoding': 'utf-8', 'newline': ''} if text else {}
    kind = 't' if text else 'b'
    is_stream = str(path).startswith(('/dev/std', '/dev/fd/')) or (os.path.exists(path) and not os.path.isfile(path))
    try:
        if is_stream:
            with open(path, f'a{kind}', **options) as file:
                yield file
            return
        with _replacing(Path(os.path.realpath(path))) as partial, open(partial, f'w{kind}', **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise GradaError(f'Could not write {path}: {error.strerror or error}.') from error


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A temporary file of this writer's own, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f'.{path.name}.{secrets.token_hex(4)}.partial')
    try:
        partial.touch(0o600 if path.exists() else 0o666, exist_ok=False)
        yield partial
        if path.exists():
            shutil.copymode(path, partial)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def partial_files(folder: Path, pattern: str) -> list[Path]:
    """The temporary files for names that match `pattern`. Where no writer is at work, a killed one left them."""
    parent, _, name = pattern.rpartition('/')
    return list((folder / parent).glob(f'.{name}*.partial'))


def write_text(path: PathLike, text: str) -> None:
    with atomic_write(path, text=True) as file:
        file.write(readable(text))


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + '\n')


def write_csv(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write rows as they come. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with atomic_write(path, text=True) as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for row in rows:
            writer.writerow(guard(readable(cell)) if isinstance(cell, str) else cell for cell in row)


def guard(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unguard(cell: str) -> str:
    """A cell without the apostrophe that `write_csv` adds."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def stamp(kind: str) -> dict[str, Any]:
    """The keys that open every stored format."""
    return {'format': f'grada-mm/{kind}', 'version': _VERSIONS.get(kind, 1)}


def check_stamp(content: object, path: PathLike, *kinds: str) -> None:
    """Refuse anything but one of `kinds`, in a version that this release reads."""
    if not isinstance(content, dict) or content.get('format') not in [stamp(kind)['format'] for kind in kinds]:
        raise GradaError(f'{path} is not a grada-mm {" or ".join(kinds)} file.')
    if content.get('version') not in range(1, stamp(content['format'].partition('/')[2])['version'] + 1):
        raise GradaError(f'{path} has format version {content.get("version")!r}. Upgrade grada-mm to read it.')


def read_json(path: PathLike, kind: str) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise GradaError(f'{path} is damaged: {error}.') from error
    check_stamp(content, path, kind)
    return content


def flag_of(confidence: float | None, is_unfamiliar: bool = False) -> str:
    if is_unfamiliar:
        return 'unfamiliar'
    return 'unsure' if confidence is not None and confidence < UNSURE_BELOW else ''


def write_predictions(path: PathLike, rows: Iterable[tuple[Any, ...]]) -> None:
    """A row is a path, a label, a confidence or None and, if that is known, whether the image is unfamiliar."""

    def cells(image: str, label: str, confidence: float | None, is_unfamiliar: bool = False) -> tuple[str, ...]:
        return image, label, '' if confidence is None else f'{confidence:.6f}', flag_of(confidence, is_unfamiliar)

    write_csv(path, ('path', 'label', 'confidence', 'flag'), (cells(*row) for row in rows))

"""Zip and tar archives. Each is unpacked once into the cache, and read there as a folder."""

import os
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO

from filelock import FileLock

from grada_mm.artifacts.files import cache_folder, digest_file
from grada_mm.errors import GradaError
from grada_mm.utils.console import track

_SUFFIXES = ('.zip', '.tar', '.tar.gz', '.tgz', '.tar.bz2', '.tar.xz')
_INTO_ARCHIVE = re.compile(rf'({"|".join(map(re.escape, _SUFFIXES))})[/\\]', re.IGNORECASE)
_UTF8_FLAG = 0x800


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def archive_in(path: Path) -> Path | None:
    """The archive that a path is, or leads into as `photos.zip/train.csv` does."""
    return next(filter(is_archive, (path, *path.parents)), None)


def on_disk(path: str) -> str:
    """Where to open a file. One that is named as inside an archive, `photos.zip/dog/1.jpg`, lies in the cache."""
    archive = archive_in(Path(path).parent) if _INTO_ARCHIVE.search(path) else None
    return str(unpacked(archive) / Path(path).relative_to(archive)) if archive else path


def unpacked(archive: Path) -> Path:
    state = archive.stat()
    home = cache_folder('archives') / _digest(archive, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    if home.is_dir():
        return home
    with FileLock(home.with_suffix('.lock')):
        partial = home.with_suffix('.partial')
        shutil.rmtree(partial, ignore_errors=True)
        try:
            if not home.is_dir():  # else another process was first
                _unpack(archive, partial)
                partial.rename(home)
        except GradaError:
            raise
        except Exception as error:  # each compression has errors of its own
            raise GradaError(f'Cannot unpack {archive}: {error}.') from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return home


@lru_cache(256)
def _digest(archive: Path, *state: int) -> str:
    """Read once for each `state` of the file, and not for each of its images."""
    return digest_file(archive)


def _unpack(archive: Path, folder: Path) -> None:
    folder.mkdir()
    room = shutil.disk_usage(folder).free // 2
    for name, size, content in track(_files(archive), f'Unpacking {archive.name}'):
        parts = [part for part in name.replace('\\', '/').split('/') if part not in ('', '.')]
        if '..' in parts or os.path.splitdrive(name)[0]:
            raise GradaError(f'{archive} holds {name!r}, which lies outside it.')
        if (room := room - size) < 0:
            raise GradaError(f'{archive} needs more than half the free disk. Set GRADA_CACHE to a roomier folder.')
        file = folder.joinpath(*parts)
        file.parent.mkdir(parents=True, exist_ok=True)
        with content, open(file, 'xb') as out:
            shutil.copyfileobj(content, out)


def _files(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """The name, size and content of each plain file."""
    if archive.suffix.lower() != '.zip':
        with tarfile.open(archive) as tar:
            for member in tar:
                if (member.isfile() or member.islnk()) and (content := tar.extractfile(member)):
                    yield member.name, member.size, content
        return
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            # macOS and Linux write UTF-8 names without the flag that says so.
            name = os.fsdecode(info.filename.encode('utf-8' if info.flag_bits & _UTF8_FLAG else 'cp437'))
            if not name.endswith(('/', '\\')):
                yield name, info.file_size, zipped.open(info)

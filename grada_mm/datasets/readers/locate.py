"""Finding the file that each row of a list means."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote_to_bytes

from grada_mm.artifacts.files import readable
from grada_mm.datasets.benchmarks import name_key
from grada_mm.datasets.listing import is_image, walk_images
from grada_mm.datasets.readers.archives import is_archive, on_disk, unpacked
from grada_mm.datasets.readers.base import Hints
from grada_mm.datasets.readers.words import LIST_FOLDERS, MASKS, split_of, words
from grada_mm.errors import GradaError, abridged

_FOREIGN = re.compile(r'/|~/|\.\./|[A-Za-z]:/|\w+://')  # such a path may start where nothing is on this machine
_UPLOAD = re.compile(r'(?:.*/)?data/upload/(?:\d+/)?(?:[0-9a-f]{8}-)?(.*)')  # Label Studio renames what is uploaded
_SAMPLE = 64


def as_path(cell: str) -> str:
    """A cell with forward slashes, and without what a URL adds to a path."""
    if cell.startswith('/') and ('\\' in cell or '?' in cell) and _is_file(cell):  # they are in its name
        return cell
    path = cell.replace('\\', '/')
    if '?d=' in path:  # Label Studio's local storage
        return '/' + path.partition('?d=')[2]
    return path.partition('?')[0] if '://' in path else path


class Locator:
    """Looks where the paths say. Failing that, it searches by name, and accepts only what is unambiguous."""

    def __init__(self, table: Path, hints: Hints) -> None:
        self.table, self.hints = Path(os.path.abspath(table)), hints
        self.notes: list[str] = []
        home, given = self.table.parent, [Path(hints.root)] if hints.root else []
        self._roots = [os.path.abspath(root) for root in (home, *given, home.parent, Path())]
        self._searched = [*given, home.parent if words(home.name) & LIST_FOLDERS else home]

    def share_found(self, paths: Sequence[str]) -> float:
        """How many of a sample of these are the names of images nearby, with or without their extension."""
        sample = _sample(paths)
        return sum(bool(self._matches(path)) for path in sample) / max(1, len(sample))

    def exists(self, path: str) -> bool:
        return any(_is_file(_under(root, path)) for root in self._roots)

    def locate(self, paths: Sequence[str], labels: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
        """Absolute paths. A row that is not found gets one that does not exist, to be reported as missing."""
        found, complete = self._as_written(paths)
        if not complete and self.share_found(paths) > max(0.5, _share(found, self._is_free)):
            found = self._by_name(paths, [[label, *row] for label, row in zip(labels, rows, strict=True)])
            folders = sorted(set(map(os.path.dirname, found)))
            self.notes.append(f'{self.table}: its images were found by name in {abridged(folders, 3)}.')
        self._check_distinct(paths, found)
        if self._are_the_sources(paths, found):
            raise GradaError(
                f"The paths in {self.table} lead to the source's own images, such as {found[0]}. Move the list into "
                'the folder where its paths start, or write them in full.'
            )
        return found

    def _is_free(self, file: str) -> bool:
        return _is_file(file) and file not in self.hints.taken

    def _as_written(self, paths: Sequence[str]) -> tuple[list[str], bool]:
        """Under the root that holds most of a sample, and whether that settles it.

        Absolute paths from another machine lose as few leading folders as it takes to find them.
        """
        sample = _sample(paths)
        depth = min((path.count('/') for path in sample if _FOREIGN.match(path)), default=0)

        def resolve(some_paths: Sequence[str], root: str, dropped: int) -> list[str]:
            return [_under(root, path.split('/', dropped)[-1] if _FOREIGN.match(path) else path) for path in some_paths]

        if _share(resolve(sample, self._roots[0], 0), _is_file) == 1:
            return resolve(paths, self._roots[0], 0), True
        options = [(root, dropped) for dropped in range(depth + 1) for root in self._roots]
        tests = (self._is_free, _is_file)
        best = max(options, key=lambda option: [_share(resolve(sample, *option), test) for test in tests])
        return resolve(paths, *best), _share(resolve(sample, *best), self._is_free) > 0.9

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        """The images nearby, by their names without extension. Where there are none, those in archives nearby."""
        folders = [os.path.abspath(folder) for folder in self._searched if folder.is_dir()]
        files = [file for folder in folders for file in walk_images(folder)]
        index = defaultdict(list)
        for file in dict.fromkeys(files or _archived_images(folders)):
            index[_loose_key(_stem(file))].append(file)
        return index

    @cached_property
    def _folder_names(self) -> set[str]:
        return {_key(name) for name in {file.split(os.sep)[-2] for files in self._index.values() for file in files}}

    def _matches(self, path: str) -> list[str]:
        """The images whose paths end as this one does."""
        upload = _UPLOAD.fullmatch(path)
        for spelling in _spellings(path):
            if found := self._ending_as(spelling, is_foreign=bool(_FOREIGN.match(path)), is_upload=bool(upload)):
                return found
        return self._matches(upload[1]) if upload else []

    def _ending_as(self, path: str, is_foreign: bool, is_upload: bool) -> list[str]:
        *folders, name = [_key(part) for part in path.split('/') if part not in ('', '.')] or ['']
        stem, suffix = os.path.splitext(name) if is_image(name) else (name, '')
        alike = [file for file in self._index.get(_loose_key(stem), ()) if file.lower().endswith(suffix)]
        exact = [file for file in alike if _key(_stem(file)) == stem]
        files = exact or [file for file in alike if _may_be(stem, file)]
        shared = {file: _shared_end(folders, file.split(os.sep)[:-1]) for file in files}
        if not is_foreign:
            return [file for file in files if shared[file] == len(folders)]
        # Where its folder is here, a file of the same name in another folder is another image.
        least = int(not is_upload and bool(folders) and folders[-1] in self._folder_names)
        most = max([least, *shared.values()])
        return [file for file in files if shared[file] == most]

    def _by_name(self, paths: Sequence[str], clues: Sequence[Sequence[str]]) -> list[str]:
        """`clues` are the cells of each row that may name its folder. The label is there twice, and so weighs more."""
        matches = [self._matches(path) for path in paths]
        for keeps in self._preferences(paths, clues, matches):
            if all(len(files) < 2 for files in matches):
                break
            narrowed = [[file for file in files if keeps(row, file)] for row, files in enumerate(matches)]
            if sum(map(bool, narrowed)) > len(paths) / 2:
                matches[:] = narrowed
        for path, files in zip(paths, matches, strict=True):
            if len(files) > 1:
                raise GradaError(
                    f'In {self.table}, {path!r} could be {abridged(files, 3, " or ")}. '
                    'Write more of each path, or give the folder of the images with --data-root.'
                )
        pairs = zip(paths, matches, strict=True)
        return [files[0] if files else os.path.join(self.table.parent, path.lstrip('/')) for path, files in pairs]

    def _preferences(
        self, paths: Sequence[str], clues: Sequence[Sequence[str]], matches: list[list[str]]
    ) -> Iterator[Callable[[int, str], bool]]:
        """Ways to choose among files of one name, the surest first."""
        split, root = split_of(self.table.stem), os.path.join(self.hints.root or '', '')

        def folders(file: str) -> list[str]:
            return os.path.relpath(file, self._searched[-1]).split(os.sep)[:-1]

        def named_in_row(row: int, file: str) -> int:
            named = [_key(part) for cell in clues[row] if cell != paths[row] for part in as_path(cell).split('/')]
            return sum(named.count(_key(folder)) for folder in folders(file))

        def start(row: int, file: str) -> str:
            return file.rsplit(os.sep, paths[row].count('/') + 1)[0]

        yield lambda row, file: file not in self.hints.taken
        yield lambda row, file: not any(words(folder) & MASKS for folder in folders(file))
        yield lambda row, file: split is not None and split in map(split_of, folders(file))
        yield lambda row, file: file.startswith(root)
        most_named = [max((named_in_row(row, file) for file in files), default=0) for row, files in enumerate(matches)]
        yield lambda row, file: named_in_row(row, file) == most_named[row] > 0
        if split == 'train' or (split is None and self.hints.role == 'source'):  # test/ often uses the same ids
            yield lambda row, file: 'test' not in map(split_of, folders(file))
        counts = Counter(start(row, file) for row, files in enumerate(matches) for file in files)
        most = max(counts.values())
        yield lambda row, file: counts[start(row, file)] == most

    def _check_distinct(self, paths: Sequence[str], found: Sequence[str]) -> None:
        first: dict[str, str] = {}
        for path, file in zip(paths, found, strict=True):
            other = first.setdefault(file, path)
            if other != path and _under(self._roots[0], other) != _under(self._roots[0], path):
                raise GradaError(
                    f'In {self.table}, {other!r} and {path!r} both lead to {file}. '
                    'Give the folder that holds their folders with --data-root, or correct the paths.'
                )

    def _are_the_sources(self, paths: Sequence[str], found: Sequence[str]) -> bool:
        """Whether we, not the list, pointed the rows at the source's files."""
        pairs = list(zip(_sample(paths), _sample(found), strict=True))
        moved = sum(file in self.hints.taken and file != _under(self._roots[0], path) for path, file in pairs)
        # A path that goes above the class folder names its domain, so it means what it says.
        names_domain = all(path.count('/') > 1 and not _FOREIGN.match(path) for path, _ in pairs)
        return moved > len(pairs) / 2 and not names_domain


def _sample(items: Sequence[str]) -> Sequence[str]:
    return items[:: max(1, len(items) // _SAMPLE)]


def _share(files: Sequence[str], test: Callable[[str], bool]) -> float:
    sample = _sample(files)
    return sum(map(test, sample)) / max(1, len(sample))


def _key(name: str) -> str:
    return name_key(readable(name))


def _loose_key(stem: str) -> str:
    """What is left of a name after an upload has dropped its punctuation, or a spreadsheet its leading zeros."""
    return re.sub(r'[^-\w.]', '', _key(stem)).lstrip('0')


def _may_be(stem: str, file: str) -> bool:
    """Whether a file's name may have been worn down to `stem`. Nothing adds punctuation or zeros."""
    return 0 < len(stem) <= len(_key(_stem(file))) and stem.lstrip('0') == _loose_key(stem)


def _stem(file: str) -> str:
    return os.path.splitext(os.path.basename(file))[0]


def _is_file(path: str) -> bool:
    return os.path.isfile(on_disk(path))


def _archived_images(folders: Sequence[str]) -> Iterator[str]:
    for archive in (file for folder in folders for file in sorted(Path(folder).iterdir()) if is_archive(file)):
        home = str(unpacked(archive))
        yield from (file.replace(home, str(archive), 1) for file in walk_images(home))


def _shared_end(keys: Sequence[str], folders: Sequence[str]) -> int:
    pairs = zip(reversed(keys), reversed(folders), strict=False)
    same = [key == _key(folder) for key, folder in pairs]
    return [*same, False].index(False)


def _spellings(path: str) -> Iterator[str]:
    """As written; as UTF-8 whatever the locale; and with `%20` and the like as the bytes that they stand for."""
    yield path
    if '%' in path or not path.isascii():
        yield os.fsdecode(path.encode(errors='surrogateescape'))
        yield os.fsdecode(unquote_to_bytes(readable(path)))


def _under(root: str, path: str) -> str:
    files = [os.path.normpath(os.path.join(root, spelling)) for spelling in _spellings(path)]
    return files[0] if len(files) == 1 else next(filter(_is_file, files), files[1])

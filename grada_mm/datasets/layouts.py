"""Finding a benchmark's domains and lists, however its archive was unpacked."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from grada_mm.datasets.benchmarks import Benchmark, Domain, name_key
from grada_mm.datasets.classes import folder_names, renamed
from grada_mm.datasets.listing import Listing, subfolders, walk_images
from grada_mm.datasets.readers import Hints
from grada_mm.datasets.readers.folders import by_subfolders
from grada_mm.datasets.readers.text import read_list
from grada_mm.errors import GradaError, abridged

_SEARCH_DEPTH = 4


class Layout:
    def __init__(self, benchmark: Benchmark, root: Path, lists: Path | None = None) -> None:
        self.benchmark, self.root = benchmark, root
        self._known = set(map(name_key, benchmark.classes))
        self._folders = list(self._search(root))
        if lists and not lists.is_dir():
            raise GradaError(f'task.lists is not a folder: {lists}.')
        self._list_folders = list(self._search(lists)) if lists else self._folders

    def _search(self, root: Path) -> Iterator[Path]:
        """Folders from the top down, without entering a domain."""
        domains = {spelling for domain in self.benchmark.domains for spelling in domain.spellings}
        level = [root] if root.is_dir() else []
        for depth in range(_SEARCH_DEPTH):
            yield from level
            enter = [folder for folder in level if not depth or name_key(folder.name) not in domains]
            level = [child for folder in enter if os.access(folder, os.R_OK) for child in subfolders(folder)]
        yield from (folder for folder in level if name_key(folder.name) in domains)

    def missing(self, what: str) -> GradaError:
        benchmark = self.benchmark
        return GradaError(
            f'{benchmark.title}: {what} not found under {self.root}.\n  Get it from {benchmark.page}\n'
            f'  Expected layout, at any depth up to {_SEARCH_DEPTH - 1}: {benchmark.layout}\n'
            '  Give its folder with --data-root.'
        )

    def _folder(self, domain: Domain) -> Path:
        found = [folder for folder in self._folders[1:] if name_key(folder.name) in domain.spellings]
        if not found:
            raise self.missing(f'the domain {domain.name!r} was')
        # Other benchmarks under the same root may have a domain of this name.
        return max(found, key=lambda folder: len(self._known & self._class_folders(folder).keys()))

    @staticmethod
    def _class_folders(folder: Path) -> dict[str, Path]:
        children = subfolders(folder)
        if len(children) == 1 and name_key(children[0].name) in ('images', name_key(folder.name)):
            children = subfolders(children[0]) or children
        return {name_key(child.name): child for child in children}

    def images(self, domain: Domain) -> Listing:
        """All of a domain: by its list if there is one, else by its class folders."""
        folder = self._folder(domain)
        own_list = folder / 'image_list.txt'
        listing = self._read(own_list, domain) if own_list.is_file() else self.listed(domain, self.benchmark.lists)
        if listing:
            return listing
        if self.benchmark.needs_lists:
            raise self.missing(f'the list {self.benchmark.lists[0].format(domain.name)} was')
        listing = by_subfolders(folder, Hints('target', classes=self.benchmark.classes), list(walk_images(str(folder))))
        if self.benchmark.has_other_classes:
            listing = listing.take([row for row, label in enumerate(listing.labels) if name_key(label) in self._known])
        if not listing.paths:
            raise self.missing(f'images of {domain.name!r} were')
        return listing

    def listed(self, domain: Domain, patterns: Sequence[str]) -> Listing | None:
        """The first list named as one of `patterns` that holds this benchmark's classes."""
        names = [name_key(pattern.format(spelling)) for pattern in patterns for spelling in domain.spellings]
        files = [file for folder in self._list_folders for file in sorted(folder.glob('*.txt'))]
        listing = None
        for file in (file for name in names for file in files if name_key(file.name) == name):
            listing = self._read(file, domain)
            if self._known >= set(map(name_key, set(listing.labels))):
                break
        return listing

    def _read(self, file: Path, domain: Domain) -> Listing:
        """A list's paths count from the class folder on, so its author's prefix and spelling do not matter."""
        listing, folder = read_list(file), self._folder(domain)
        class_folders = self._class_folders(folder)
        parents = {name: str(class_folders.get(name_key(name), folder)) for name in set(listing.folders or ())}
        pairs = zip(listing.folders or (), listing.paths, strict=True)
        listing.paths = [os.path.join(parents[parent], path.rpartition('/')[2]) for parent, path in pairs]
        if not listing.numbered:
            return listing
        if self.benchmark.labels_by_number:
            return renamed(listing, dict(zip(map(str, range(len(self._known))), self.benchmark.classes, strict=True)))
        names = folder_names(listing)
        if not names:
            pairs_seen = sorted(set(zip(listing.folders or (), listing.labels, strict=True)))
            folders, numbers = zip(*pairs_seen, strict=True)
            clashes = [f'{name} is {n}' for name, n in pairs_seen if folders.count(name) + numbers.count(n) > 2]
            raise GradaError(f'In {file}, class folders and numbers do not pair off: {abridged(clashes)}.')
        return renamed(listing, names)

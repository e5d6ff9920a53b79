"""Datasets: each turns a task into listings whose labels are class names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from grada_mm.datasets.benchmarks import Benchmark
from grada_mm.datasets.class_sets import with_model_classes
from grada_mm.datasets.classes import folder_names, match, named_sources, renamed, source_classes, with_names
from grada_mm.datasets.definition import DOMAIN
from grada_mm.datasets.digits import digits_root
from grada_mm.datasets.layouts import Layout
from grada_mm.datasets.listing import Listing, Listings, joined
from grada_mm.datasets.readers import Hints, read_images
from grada_mm.datasets.readers.hierarchy import TwoReadings
from grada_mm.datasets.task import Task, each
from grada_mm.errors import GradaError, abridged
from grada_mm.registry import DATASETS


def _labelled_only(listing: Listing) -> Listing:
    kept = listing.take([row for row, label in enumerate(listing.labels) if label])
    if loose := [path for path, label in zip(listing.paths, listing.labels, strict=True) if not label]:
        kept.notes = [*kept.notes, f'Left out {len(loose):,} images that have no class: {abridged(loose, 2)}.']
    return kept


def _read_shots(task: Task, hints: Hints, source: Listing | None) -> Listing:
    parts = [with_names(read_images(path, hints), source, hints.classes) for path in each(task.labelled)]
    shots = _labelled_only(joined(' + '.join(each(task.labelled)), parts))
    if not shots.paths:
        raise GradaError(f'The images of {shots.origin} have no class.')
    return shots


@DATASETS.register_module()
@dataclass
class FolderDataset:
    """The user's own images, in any form that `readers` knows."""

    task: Task

    def listings(self, classes: Sequence[str] | None = None) -> Listings:
        task = self.task
        if task.source_free:
            task, classes = replace(task, source=None), classes or task.source_classes
        if not task.target or not (task.source or classes):
            raise GradaError('This config reads your own images: give --source and --target, each a folder or a list.')
        hints = replace(task.hints('source'), classes=classes or ())
        sources = [self._read_source(path, hints) for path in each(task.source)]
        parts = named_sources(sources)
        source = _labelled_only(joined(' + '.join(each(task.source)), parts)) if parts else None
        names = source_classes(source) if source else list(classes or ())
        for part in (part for part in parts if not any(part.labels)):
            source_classes(part)  # raises: a source that adds nothing is a mistake

        is_own_target = not set(each(task.source)).isdisjoint(each(task.target))
        taken = frozenset(source.paths if source and not is_own_target else ())
        hints = replace(hints, role='target', classes=names, taken=taken)
        numbering = next((listing for listing in sources if listing.numbered), None)
        targets = [self._read_target(path, hints, numbering) for path in each(task.target)]
        shots = _read_shots(task, hints, numbering) if task.labelled else None
        if sources:
            task.check_used(hints)
        target = joined(' + '.join(each(task.target)), targets)
        found = Listings(names, source, target, shots, source_parts=[part.paths for part in parts])
        return with_model_classes(found, task)

    def _read_source(self, path: str, hints: Hints) -> Listing:
        """Where a source can be read in two ways, the class names in the other inputs may settle it."""
        try:
            return read_images(path, hints)
        except TwoReadings:
            others = [*each(self.task.source), *each(self.task.labelled), *each(self.task.target)]
            names = {name for other in others if other != path for name in _names_in(other, hints)}
            return read_images(path, replace(hints, classes=[*hints.classes, *names], heard_others=True))

    def _read_target(self, path: str, hints: Hints, numbering: Listing | None) -> Listing:
        if self.task.ignore_target_labels:
            return read_images(path, replace(hints, role='images'))
        target = read_images(path, hints)
        groups = sorted(set(target.labels) - {''})
        is_numbering = target.numbered and numbering is not None
        if target.tentative and groups and not is_numbering and set(match(groups, hints.classes).values()) == {None}:
            target.notes.append(f'{path}: none of {abridged(groups, 3)} is a class, so its images count as unlabelled.')
            return target.unlabelled()
        return with_names(target, numbering, hints.classes)


def _names_in(path: str, hints: Hints) -> set[str]:
    """An input's labels, and the names of the folders that hold its images."""
    listing = read_images(path, replace(hints, role='target'))
    folders = {os.path.basename(os.path.dirname(file)) for file in listing.paths}
    return set(listing.labels) - {''} | (folders if any(listing.labels) else set())


@DATASETS.register_module()
@dataclass
class BenchmarkDataset:
    """A row of the benchmark table."""

    task: Task

    @property
    def benchmark(self) -> Benchmark:
        if not self.task.catalogue:
            raise GradaError(f'task.type={self.task.type!r} reads a benchmark, and task.benchmark names none.')
        return self.task.catalogue

    def root(self) -> Path:
        return Path(self.task.root or f'data/{self.task.benchmark}').absolute()

    def listings(self, classes: Sequence[str] | None = None) -> Listings:
        task, benchmark = self.task, self.benchmark
        layout = Layout(benchmark, self.root(), Path(task.lists) if task.lists else None)
        sources, target = list(map(benchmark.domain, each(task.source))), benchmark.domain(task.target)
        parts = [] if task.source_free else list(map(layout.images, sources))
        found = Listings(benchmark.classes, _as_one(parts), layout.images(target))
        found.expected = {'source': sum(domain.images for domain in sources), 'target': target.images}
        hints = replace(task.hints('target'), classes=found.classes)
        if target.test_images:
            found.test = layout.listed(target, benchmark.test_lists)
            found.expected['test'] = target.test_images
            if not found.test:
                raise layout.missing(f'the list {benchmark.test_lists[0].format(target.name)} was')
        if task.labelled:
            found.shots = _read_shots(task, hints, None)
        elif task.shots and not found.test:
            found.shots = layout.listed(target, [f'labeled_target_images_{{}}_{task.shots}.txt'])
        if found.shots and task.shots:
            shots = set(found.shots.paths)
            rest = found.target.take([row for row, path in enumerate(found.target.paths) if path not in shots])
            found.target = layout.listed(target, [f'unlabeled_target_images_{{}}_{task.shots}.txt']) or rest
            del found.expected['target']  # the community's lists do not all cover their domain
        task.check_used(hints)
        if task.ignore_target_labels:
            found.target = found.target.unlabelled()
        return with_model_classes(found, task)


def _as_one(sources: list[Listing]) -> Listing | None:
    return joined(' + '.join(source.origin for source in sources), sources) if sources else None


@DATASETS.register_module()
class DefinedDataset(BenchmarkDataset):
    """A user's own benchmark. Each domain lies where its layout says, in any form that `readers` knows."""

    def listings(self, classes: Sequence[str] | None = None) -> Listings:
        task, benchmark = self.task, self.benchmark
        if task.lists:
            raise GradaError(
                "task.lists has no effect on your own benchmark. Name its lists in the definition's layout."
            )
        hints = replace(task.hints('source'), root=str(self.root()), classes=benchmark.classes, heard_others=True)
        domains = [] if task.source_free else each(task.source)
        parts = [_labelled_only(self._read(benchmark.layout, domain, hints)) for domain in domains]

        hints, domain = replace(hints, role='target'), str(task.target)
        target = self._read(
            benchmark.layout, domain, replace(hints, role='images') if task.ignore_target_labels else hints
        )
        found = Listings(benchmark.classes, _as_one(parts), target)
        found.source_parts = [part.paths for part in parts]
        if benchmark.test_layout:
            found.test = self._read(benchmark.test_layout, domain, hints)
        if task.labelled:
            found.shots = _read_shots(task, hints, None)
        task.check_used(hints)
        return with_model_classes(found, task)

    def _read(self, layout: str, domain: str, hints: Hints) -> Listing:
        listing = self._named(read_images(str(self.root() / layout.replace(DOMAIN, domain)), hints))
        numbers = match(set(listing.labels) - {''}, self.benchmark.classes)
        if strangers := sorted(repr(label) for label, number in numbers.items() if number is None):
            raise GradaError(f'{listing.origin} has classes that task.definition.classes lacks: {abridged(strangers)}.')
        if hints.role == 'source' and not numbers:
            source_classes(listing)  # raises: a source needs labels
        return listing

    def _named(self, listing: Listing) -> Listing:
        """A list's numbers mean the classes that its folders name, or else their places among the classes, from 0."""
        classes = self.benchmark.classes
        if not listing.numbered:
            return listing
        own = folder_names(listing)
        if any(number is not None for number in match(own.values(), classes).values()):
            return renamed(listing, own)
        are_numbers = all(name.isdecimal() for name in classes)
        return renamed(listing, {} if are_numbers else {str(place): name for place, name in enumerate(classes)})


@DATASETS.register_module()
class DigitsDataset(BenchmarkDataset):
    """The embedded default, which needs no download."""

    def root(self) -> Path:
        return Path(self.task.root) if self.task.root else digits_root()

"""Which level of a tree of folders holds the classes."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from grada_mm.artifacts.files import readable
from grada_mm.datasets.benchmarks import name_key
from grada_mm.datasets.classes import common_spellings
from grada_mm.datasets.readers.base import Hints, TwoReadings
from grada_mm.datasets.readers.words import CONTAINERS, has_only, is_condition, is_plain_split, means_no_label, split_of
from grada_mm.errors import abridged

Folder = tuple[str, ...]  # the names from the top down
Reading = dict[Folder, str]  # the class of each folder that holds images; one that is absent has none


def folder_labels(top: str, paths: Sequence[str], hints: Hints) -> list[str]:
    """The class of each image below `top`, or an empty one."""
    start = len(os.path.join(top, ''))
    parents = [os.path.dirname(path)[start:] for path in paths]
    folders = {parent: tuple(readable(parent).split(os.sep)) if parent else () for parent in set(parents)}
    if hints.class_level and hints.role == 'source':
        hints.used.add('class_level')
        deep_enough = [folder for folder in folders.values() if len(folder) >= hints.class_level]
        reading = _at_level(deep_enough, hints.class_level - 1)
        reading = {folder: name for folder, name in reading.items() if not means_no_label(name)}
    else:
        reading = _Tree(top, hints).read(list(folders.values()), 0)
    return [reading.get(folders[parent], '') for parent in parents]


def _at_level(folders: Iterable[Folder], depth: int) -> Reading:
    return {folder: folder[depth] for folder in folders}


def _keys(names: Iterable[str]) -> set[str]:
    return set(map(name_key, names))


def _are_splits(names: Collection[str]) -> bool:
    """`steam_train` and `freight_train` are not: they name the same split."""
    splits = set(map(split_of, names))
    return None not in splits and (len(splits) > 1 or all(map(is_plain_split, names)))


def _is_container(name: str) -> bool:
    return bool(split_of(name)) or has_only(name, CONTAINERS)


def _are_conditions(names: Collection[str]) -> bool:
    return all(map(is_condition, names))


class _Tree:
    def __init__(self, top: str, hints: Hints) -> None:
        self.top, self.is_source, self.known = top, hints.role == 'source', _keys(hints.classes)
        self.heard_others = hints.heard_others

    def read(self, folders: Sequence[Folder], depth: int, strict: bool = True) -> Reading:
        """The classes of folders that share their first `depth` names. Unless `strict`, doubt is no error."""
        children = defaultdict(list)
        for folder in folders:
            if len(folder) > depth and not self._is_unlabelled(folder[depth]):
                children[folder[depth]].append(folder)
        outer = _at_level((folder for below in children.values() for folder in below), depth)
        if not children:
            return {}
        if len(children) == 1:
            return self._read_only_child(outer, depth, strict)
        are_splits = _are_splits(children) and not (not self.is_source and _keys(children) <= self.known)
        parts = {name: self.read(below, depth + 1, strict and are_splits) for name, below in children.items()}
        if are_splits:
            return self._merged_splits(parts, depth, strict)
        filled = {name: part for name, part in parts.items() if part}
        if len(filled) > 1 and all(map(is_plain_split, filled)):  # train/ and val/, beside loose folders
            return self._merged_splits(filled, depth, strict)
        if held_out := self._held_out(parts, depth, strict):
            rest = [folder for name, below in children.items() if name not in held_out for folder in below]
            return _merged([self.read(rest, depth, strict), *(parts[name] for name in held_out)])
        inner = _merged(parts.values())
        if not self._may_be_domains(parts, inner):
            return outer
        if not self._prefers_inner(outer, inner, depth, strict):
            return outer
        return _merged(self.read(below, depth + 1, strict) for below in children.values())

    def _is_unlabelled(self, name: str) -> bool:
        return means_no_label(name) and (self.is_source or name_key(name) not in self.known)

    def _held_out(self, parts: dict[str, Reading], depth: int, strict: bool) -> list[str]:
        """Such as `test/` beside the class folders, unless another input has a class of that name."""
        names = [name for name in parts if is_plain_split(name) and name_key(name) not in self.known]
        rest = sorted(parts.keys() - set(names))
        if len(rest) < 2 or 'train' in map(split_of, parts):  # a train may be a vehicle, and is judged by what it holds
            return []
        is_settled = _are_conditions(rest) or (self.heard_others and _keys(rest) & self.known)
        if names and self.is_source and strict and not is_settled:
            raise TwoReadings(
                f'In {self.top}, {names[0]}/ lies beside {abridged(rest)}. If it is a class too, add --cfg-options '
                f'task.class_level={depth + 1}. If not, move it out.'
            )
        return names

    def _read_only_child(self, outer: Reading, depth: int, strict: bool) -> Reading:
        """A lone folder wraps the classes, only holds images, or is a class."""
        (name,) = set(outer.values())
        inner = self.read(list(outer), depth + 1, strict)
        if name_key(name) in self.known and not self.is_source and not _keys(inner.values()) & self.known:
            return outer
        return inner or ({} if _is_container(name) else outer)

    def _merged_splits(self, parts: dict[str, Reading], depth: int, strict: bool) -> Reading:
        classes = {name: _keys(part.values()) for name, part in parts.items() if part}
        main = max(classes, key=lambda name: (split_of(name) == 'train', len(classes[name])), default='')
        for name in classes:
            if len(classes[main]) < 2 or classes[name] & classes[main]:
                continue
            if not self.is_source or _are_conditions(classes[name]):
                parts[name] = parts[name] if classes[name] & self.known else {}
            elif strict and not classes[name] <= self.known:
                raise TwoReadings(
                    f'In {self.top}, {main}/ has the classes {abridged(sorted(classes[main]))}, and {name}/ has none '
                    f'of them but {abridged(sorted(classes[name]))}. If those are classes too, add --cfg-options '
                    f'task.class_level={_level(parts[name], depth)}. If not, give the folder {main} alone.'
                )
        return _merged(parts.values())

    def _may_be_domains(self, parts: dict[str, Reading], inner: Reading) -> bool:
        """Whether the level below could hold the classes."""
        counts = Counter(key for part in parts.values() for key in _keys(part.values()))
        shared = [key for key, count in counts.items() if count > 1]
        splits_classes = any(split_of(name) and len(set(part.values())) > 1 for name, part in parts.items())
        only_inner_known = bool(_keys(inner.values()) & self.known) and not _keys(parts) & self.known
        return len(shared) > 1 or splits_classes or only_inner_known or (bool(shared) and _are_conditions(parts))

    def _prefers_inner(self, outer: Reading, inner: Reading, depth: int, strict: bool) -> bool:
        """By the classes of the task's other inputs and by what the names mean, unless those disagree."""
        above, below = sorted(set(outer.values())), sorted(set(inner.values()))
        by_classes = bool(_keys(below) & self.known) - bool(_keys(above) & self.known)
        by_meaning = _are_conditions(above) - _are_conditions(below)
        if not self.is_source:
            return by_classes > 0
        if (by_classes + by_meaning and self.heard_others) or not strict:
            return by_classes + by_meaning > 0
        raise TwoReadings(
            f'The folders in {self.top} can be read in two ways. Choose with --cfg-options:\n'
            f'  task.class_level={depth + 1}  the classes are {abridged(above)}\n'
            f'  task.class_level={_level(inner, depth + 1)}  the classes are {abridged(below)}'
        )


def _level(reading: Reading, depth: int) -> int:
    """Where a reading's classes are, counted from 1."""
    folder, name = min(reading.items())
    return list(map(name_key, folder)).index(name_key(name), depth) + 1


def _merged(parts: Iterable[Reading]) -> Reading:
    parts = list(parts)
    spelling = common_spellings([set(part.values()) for part in parts])
    return {folder: spelling[name] for part in parts for folder, name in part.items()}

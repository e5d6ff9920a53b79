"""Counting and checking a task's images without training."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from grada_mm.artifacts.files import PathLike
from grada_mm.config.load import merge
from grada_mm.config.source_free import with_stored_classes
from grada_mm.datasets.checks import class_counts, findings, named_splits
from grada_mm.datasets.splits import load_task
from grada_mm.datasets.task import Task


def check_data(config: PathLike, options: Mapping[str, Any] | None = None, **flags: Any) -> str:
    """A table of images by class and split, and what is amiss. Data that would stop training raises its error."""
    settings = merge(config, options, **flags)
    task = with_stored_classes(Task.resolve(settings['task']), settings['load_from'])
    data = load_task(asdict(task), settings['train_dataloader']['resize'], settings['randomness']['seed'])
    splits = named_splits(data)
    counts = [class_counts(split, len(data.classes)) for split in splits.values()]
    rows: list[list[Any]] = [['class', *splits], *map(list, zip(data.classes, *counts, strict=True))]
    if len(data.unknown):
        rows.append(['(unknown)', *(data.is_unknown(split).sum() for split in splits.values())])
    rows.append(['all images', *map(len, splits.values())])
    if data.expected:
        rows.append(['known total', *(data.expected.get(name, '') for name in splits)])
    width = max(len(row[0]) for row in rows)
    table = [f'{row[0]:<{width}}' + ''.join(f'{cell:>9}' for cell in row[1:]) for row in rows]
    shots = [f'Shots: {data.shots_origin}'] if data.shots_origin else []
    return '\n'.join([data.task.title, *table, *shots, *findings(data), 'The data is ready to train on.'])

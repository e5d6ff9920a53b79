"""Batches for the streams that an algorithm asks for."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from grada_mm.datasets.pipelines import Pipeline
from grada_mm.datasets.pools import Numbering
from grada_mm.datasets.sampling import balanced, rows_by_class, shuffled
from grada_mm.datasets.splits import TrainingData
from grada_mm.datasets.views import Jitter, Views
from grada_mm.errors import GradaError, require_whole, unknown
from grada_mm.registry import POOLS
from grada_mm.structures import NO_LABEL, Batch, Stream, random_for
from grada_mm.utils.hardware.streams import SideStream, has_streams

Batches = dict[str, Batch]
_PREFETCHED_STEPS = 3


@dataclass(frozen=True)
class LoaderSettings:
    """A config's `train_dataloader`."""

    batch_size: int
    resize: int
    crop: int
    flip: bool = True
    min_area: float = 0.08  # the least share of an image that a `zoom` view keeps
    pipeline: Any = None  # MMPretrain's transforms in place of the default view, or a dict of such lists by view

    def __post_init__(self) -> None:
        require_whole('train_dataloader.batch_size', self.batch_size, 2)
        require_whole('train_dataloader.crop', self.crop, 1)
        require_whole('train_dataloader.resize', self.resize, self.crop)


class Loader:
    """Numbers the source, the shots and the target in a row, and draws each pool from those numbers."""

    def __init__(
        self,
        data: TrainingData,
        settings: LoaderSettings,
        seed: int,
        device: torch.device,
        rank: int = 0,
        ranks: int = 1,
        steps: int = 1,
        pipelines: dict[str, Pipeline] | None = None,
    ) -> None:
        self.data, self.settings, self.seed, self.device = data, settings, seed, device
        self.rank, self.ranks, self.steps, self.pipelines = rank, ranks, steps, pipelines or {}
        self.pseudo_labels = np.full(len(data.target), NO_LABEL)
        self._parts = (data.source.images, data.shots.images, data.target)
        self._bounds = np.cumsum([0, *map(len, self._parts)])

    def __len__(self) -> int:
        """The steps of an episode, which MMEngine takes for an epoch."""
        return self.steps

    @property
    def dataset(self) -> TrainingData:
        """The data, under the name that MMEngine's hooks know."""
        return self.data

    def episode(self, streams: dict[str, Stream], episode: int, steps: int, first: int = 0) -> Iterator[Batches]:
        """The batches from step `first` on, with the pseudo-labels as they are now."""
        labels = np.concatenate([self.data.source.labels, self.data.shots.labels, self.pseudo_labels])
        draws = {name: self._sampler(name, stream, labels, episode, steps) for name, stream in streams.items()}

        def make(step: int) -> Batches:
            return {
                name: self._batch(
                    stream, draws[name](step), labels, random_for(self.seed, name, episode, step, self.rank)
                )
                for name, stream in streams.items()
            }

        return (
            self._prefetched(make, range(first, steps))
            if has_streams(self.device) and not self.pipelines  # theirs need the global generators to themselves
            else map(make, range(first, steps))
        )

    def _pool(self, name: str, labels: np.ndarray) -> np.ndarray:
        if name not in POOLS.module_dict:
            raise unknown('pool', name, POOLS.module_dict)
        source, shots, target = np.split(np.arange(len(labels)), self._bounds[1:3])
        return POOLS.module_dict[name](Numbering(source, shots, target, labels))

    def _sampler(
        self, name: str, stream: Stream, labels: np.ndarray, episode: int, steps: int
    ) -> Callable[[int], np.ndarray]:
        pool = self._pool(stream.pool, labels)
        if not len(pool):
            raise GradaError(f'This method draws from the {stream.pool}, and there are none.')
        if not stream.classes:
            rows = shuffled(len(pool), steps * self.ranks * stream.size, self.seed, 'rows', name, episode)
            return pool[rows].reshape(steps, self.ranks, -1)[:, self.rank].__getitem__
        groups = rows_by_class(labels[pool])

        def draw(step: int) -> np.ndarray:
            key = (episode, step, self.rank)
            preference = random_for(self.seed, 'classes', *key).permutation(len(self.data.classes))
            return pool[balanced(groups, preference, stream.classes, stream.size, self.seed, 'rows', name, *key)]

        return draw

    def _batch(self, stream: Stream, numbers: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Batch:
        size, is_pinned = self.settings.resize, has_streams(self.device)
        host = torch.empty((len(numbers), size, size, 3), dtype=torch.uint8, pin_memory=is_pinned)
        for part, start in zip(self._parts, self._bounds, strict=False):
            inside = (numbers >= start) & (numbers < start + len(part))
            if inside.any():
                host.numpy()[inside] = part[numbers[inside] - start]
        pixels = host.to(self.device, non_blocking=is_pinned)
        known = np.full(len(numbers), NO_LABEL) if stream.pool == 'target' else labels[numbers]
        return Batch(
            tuple(self._view(view, stream, pixels, rng) for view in stream.views),
            torch.as_tensor(known, device=self.device),
            torch.as_tensor(numbers >= self._bounds[2], device=self.device),
            torch.as_tensor(numbers, device=self.device),
        )

    def _view(self, name: str, stream: Stream, pixels: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        if name in self.pipelines:
            return self.pipelines[name](pixels, rng)
        settings, jitter = self.settings, Jitter(**stream.jitter or {})
        return Views(settings.crop, settings.flip, settings.min_area, jitter)(name, pixels, rng)

    def _prefetched(self, make: Callable[[int], Batches], steps: range) -> Iterator[Batches]:
        """Make batches ahead, in a thread with a stream of its own."""
        side = SideStream(self.device)
        with ThreadPoolExecutor(1) as thread:
            ahead: deque[Future[Batches]] = deque(
                thread.submit(side.run, make, step) for step in steps[:_PREFETCHED_STEPS]
            )
            for step in steps:
                if step + _PREFETCHED_STEPS < steps.stop:
                    ahead.append(thread.submit(side.run, make, step + _PREFETCHED_STEPS))
                batches = ahead.popleft().result()
                for batch in batches.values():
                    side.hand_over((*batch.views, batch.labels, batch.from_target, batch.numbers))
                yield batches

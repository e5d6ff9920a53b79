"""One pass of a network over a set of images, shared among the ranks."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from grada_mm.datasets.cache import Images
from grada_mm.datasets.images import centre_crop
from grada_mm.utils import distributed
from grada_mm.utils.console import track
from grada_mm.utils.hardware import Hardware, memory


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    was_training = module.training
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        module.train(was_training)


@dataclass
class _Forward:
    """Runs a network on batches of pixels, in smaller pieces once memory has run out."""

    network: Callable[[Tensor], Tensor]
    hardware: Hardware
    limit: int | None = None  # images at a time

    def __call__(self, pixels: Tensor) -> Tensor:
        with memory.advising('Not even one image fits. Choose a smaller network or train_dataloader.crop.'):
            while True:
                size = min(len(pixels), self.limit or len(pixels))
                try:
                    return torch.cat([self._run(piece, self.hardware) for piece in pixels.split(size)])
                except RuntimeError as error:
                    if size == 1 or not memory.is_exhausted(error):
                        raise
                self.limit = size // 2

    def _run(self, pixels: Tensor, hardware: Hardware) -> Tensor:
        with torch.no_grad(), hardware.autocast():
            output = self.network(pixels.to(hardware.device).permute(0, 3, 1, 2)).float().cpu()
        has_overflowed = hardware.chosen_precision == 'fp16' and not output.isfinite().all()
        return self._run(pixels, hardware.in_fp32()) if has_overflowed else output


@dataclass(frozen=True)
class BatchInference:
    hardware: Hardware
    crop: int

    @property
    def batch_size(self) -> int:
        return self.hardware.inference_batch_size

    def exact(self) -> BatchInference:
        """The same in fp32, as a deployed model runs."""
        return replace(self, hardware=self.hardware.in_fp32())

    def batches(
        self, network: Callable[[Tensor], Tensor], images: Images, parts: list[np.ndarray], description: str
    ) -> Iterator[Tensor]:
        """The outputs for each array of rows, on the CPU. The next batch is read while one runs."""
        forward = _Forward(network, self.hardware)

        def read(rows: np.ndarray) -> Tensor:
            return torch.from_numpy(centre_crop(images[rows], self.crop))

        with ThreadPoolExecutor(1) as thread:
            pending = [thread.submit(read, rows) for rows in parts[:1]]
            for number in track(range(len(parts)), description):
                pending += [thread.submit(read, rows) for rows in parts[number + 1 : number + 2]]
                yield forward(pending.pop(0).result())

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        return [rows[start : start + self.batch_size] for start in range(0, len(rows), self.batch_size)]

    def __call__(self, network: Callable[[Tensor], Tensor], images: Images) -> Tensor:
        """One output row for each image, on every rank. The batches do not depend on the number of ranks."""
        parts, ranks = self.split(np.arange(len(images))), distributed.ranks()
        mine = list(self.batches(network, images, parts[distributed.rank() :: ranks], 'Predicting'))
        shards = distributed.gather(mine)
        return torch.cat([shards[number % ranks][number // ranks] for number in range(len(parts))])

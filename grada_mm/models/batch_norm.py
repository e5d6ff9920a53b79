"""BatchNorm layers, whose statistics describe a domain."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

_KINDS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm)


def batch_norms(network: nn.Module) -> list[nn.Module]:
    return [module for module in network.modules() if isinstance(module, _KINDS)]


def _in_parts(forward: Callable[[Tensor], Tensor], sizes: Sequence[int], values: Tensor) -> Tensor:
    rows_per_image = len(values) // sum(sizes)  # above 1 where tokens or windows are folded into the batch
    return torch.cat([forward(part) for part in values.split([size * rows_per_image for size in sizes])])


@contextmanager
def normalising_apart(network: nn.Module, sizes: Sequence[int]) -> Iterator[None]:
    """Within the block, a batch made of parts of these sizes gives what a pass for each part would."""
    layers = batch_norms(network)
    for layer in layers:
        layer.forward = partial(_in_parts, layer.forward, sizes)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward

"""Shielding the sensitive parts of a network from 16-bit arithmetic."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import torch
from torch import Tensor, nn


def in_fp32[F: Callable[..., Any]](method: F) -> F:
    """For a head or a loss, which are cheap: a method whose first argument is a tensor."""

    @wraps(method)
    def wrapper(self: object, *arguments: Any, **options: Any) -> Any:
        widened = [
            item.float() if isinstance(item, Tensor) and item.is_floating_point() else item for item in arguments
        ]
        with torch.autocast(arguments[0].device.type, enabled=False):
            return method(self, *widened, **options)

    return cast(F, wrapper)


class StatisticsGuard:
    """Undoes what an overflow within the block does to BatchNorm's running statistics.

    A loss scaler skips such a step for the weights alone, and a running mean that is once NaN stays so.
    """

    def __init__(self, network: nn.Module, enabled: bool) -> None:
        named = network.named_buffers() if enabled else ()
        self._buffers = [buffer.view(-1) for name, buffer in named if name.endswith(('running_mean', 'running_var'))]

    def __enter__(self) -> None:
        if self._buffers:
            self._before = torch.cat(self._buffers)

    def __exit__(self, *error: object) -> None:
        if self._buffers:  # in a few kernels, and without waiting for the device
            after = torch.cat(self._buffers)
            kept = torch.where(after.isfinite(), after, self._before)
            torch._foreach_copy_(self._buffers, kept.split([len(buffer) for buffer in self._buffers]))

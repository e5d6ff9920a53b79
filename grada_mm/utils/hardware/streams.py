"""Copying batches to a device while it computes."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor


def has_streams(device: torch.device) -> bool:
    """Whether copies from pinned memory can run beside other work."""
    return device.type == 'cuda'


class SideStream:
    """A stream for a second thread, so that the training stream never waits."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)

    def run[T](self, work: Callable[[int], T], step: int) -> T:
        """Returns once the device has finished too."""
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            result = work(step)
        self._stream.synchronize()
        return result

    def hand_over(self, tensors: Iterable[Tensor]) -> None:
        """Keep their memory from being reused until the calling thread's stream is done with them."""
        for tensor in tensors:
            tensor.record_stream(torch.cuda.current_stream(self._device))

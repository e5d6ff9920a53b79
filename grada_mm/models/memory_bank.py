"""A row for each image, which a method keeps from step to step."""

import torch
from mmengine.dist import all_gather
from torch import Tensor, nn

from grada_mm.structures import Batch


class MemoryBank(nn.Module):
    """Indexed by batches. As an attribute of an algorithm it is saved and resumed, and the same on every rank."""

    def __init__(self) -> None:
        super().__init__()
        self.rows = torch.empty(0)
        self._first = 0

    def start(self, rows: Tensor, first: int = 0) -> None:
        """Call it in `prepare`, with the first values, on the device, of the images numbered from `first` on.

        A bank that was loaded with as many rows keeps its own.
        """
        self.rows = (self.rows if self.rows.shape == rows.shape else rows.detach().clone()).to(rows)
        self._first = first

    def __getitem__(self, batch: Batch) -> Tensor:
        return self.rows[self._places(batch)]

    @torch.no_grad()
    def update(self, batch: Batch, values: Tensor, momentum: float = 0.0) -> None:
        """row = momentum × row + (1 - momentum) × value. An image that a step drew twice gets its values' mean."""
        places = torch.cat(all_gather(self._places(batch)))
        values = torch.cat(all_gather(values.detach().to(self.rows).contiguous()))
        is_same = (places[:, None] == places).to(values)
        with torch.autocast(values.device.type, enabled=False):
            means = torch.tensordot(is_same / is_same.sum(1, keepdim=True), values, dims=1)
        old = self.rows[places]
        self.rows[places] = torch.where(means.isfinite(), means.lerp(old, momentum), old)  # fp16 may overflow

    def _places(self, batch: Batch) -> Tensor:
        """An image before `first` gets a place past the end, which fails, where a negative one would wrap round."""
        places = batch.numbers - self._first
        return places.masked_fill(places < 0, len(self.rows))

    def get_extra_state(self) -> Tensor:
        return self.rows

    def set_extra_state(self, state: Tensor) -> None:
        self.rows = state.clone()

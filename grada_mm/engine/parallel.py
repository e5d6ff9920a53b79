"""An algorithm on several ranks."""

import warnings
from functools import cached_property
from typing import Any

from mmengine.optim import OptimWrapper
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from grada_mm.algorithms.base import Algorithm, Losses, Step
from grada_mm.registry import MODEL_WRAPPERS


@MODEL_WRAPPERS.register_module()
class PhaseParallel(nn.Module):
    """Runs the algorithm's own `train_step` with each phase through DDP. MMEngine's wrapper would bypass that step."""

    def __init__(self, module: Algorithm, find_unused_parameters: bool = False) -> None:
        super().__init__()
        self.module, self.find_unused_parameters = module, find_unused_parameters

    @cached_property
    def _synchronised(self) -> DistributedDataParallel:
        """Made at the first step, when the weights have their final device and layout."""
        with warnings.catch_warnings():
            warnings.filterwarnings('ignore', '`broadcast_buffers` is deprecated')  # PyTorch 2.9 has no other name
            return DistributedDataParallel(
                self.module, broadcast_buffers=False, find_unused_parameters=self.find_unused_parameters
            )

    def train_step(self, data: Step, optim_wrapper: OptimWrapper) -> Losses:
        return self.module.train_step(data, optim_wrapper, self._synchronised)

    def val_step(self, data: Any) -> Tensor:
        return self.module.val_step(data)

    def test_step(self, data: Any) -> Tensor:
        return self.module.test_step(data)

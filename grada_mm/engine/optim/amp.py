"""Mixed precision on any device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mmengine.optim
import torch
from mmengine.optim import OptimWrapper
from torch import nn

from grada_mm.errors import GradaError, unknown
from grada_mm.registry import OPTIM_WRAPPERS
from grada_mm.utils.hardware.choices import DTYPES

_PRECISIONS = {dtype: precision for precision, dtype in DTYPES.items()}


@OPTIM_WRAPPERS.register_module()
class AmpOptimWrapper(mmengine.optim.AmpOptimWrapper):
    """MMEngine's refuses a CPU, and scales the loss even in bf16. The default `dtype` is autocast's for the device."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        loss_scale: str | float | dict[str, Any] = 'dynamic',
        dtype: str | None = None,
        accumulative_counts: int = 1,
        clip_grad: dict[str, Any] | None = None,
    ) -> None:
        OptimWrapper.__init__(self, optimizer, accumulative_counts, clip_grad)
        if dtype is not None and dtype not in _PRECISIONS:
            raise unknown('optim_wrapper.dtype', dtype, _PRECISIONS)
        self.device_type = optimizer.param_groups[0]['params'][0].device.type
        self.cast_dtype = getattr(torch, dtype) if dtype else torch.get_autocast_dtype(self.device_type)
        self._scale_update_param = None
        if isinstance(loss_scale, int | float):
            self._scale_update_param = float(loss_scale)
            loss_scale = {'init_scale': float(loss_scale)}
        elif loss_scale == 'dynamic':
            loss_scale = {'enabled': self.cast_dtype == torch.float16}
        elif not isinstance(loss_scale, dict):
            raise GradaError(f"optim_wrapper.loss_scale must be 'dynamic', a number or a dict, not {loss_scale!r}.")
        self.loss_scaler = torch.amp.GradScaler(self.device_type, **loss_scale)
        if self.loss_scaler.is_enabled():
            _start_momentum(optimizer)

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        casts = self.cast_dtype != torch.float32
        autocast = torch.autocast(self.device_type, self.cast_dtype if casts else None, enabled=casts)
        with OptimWrapper.optim_context(self, model), autocast:
            yield


def _start_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Fused SGD leaves its momentum uninitialised if its first step is skipped, as it often is in fp16."""
    for group in optimizer.param_groups:
        if isinstance(optimizer, torch.optim.SGD) and group['fused'] and group['momentum']:
            for parameter in group['params']:
                optimizer.state[parameter]['momentum_buffer'] = torch.zeros_like(parameter)


def precision_of(wrapper: OptimWrapper) -> str:
    return _PRECISIONS[str(getattr(wrapper, 'cast_dtype', torch.float32)).removeprefix('torch.')]


def is_scaling(wrapper: OptimWrapper) -> bool:
    return hasattr(wrapper, 'loss_scaler') and wrapper.loss_scaler.is_enabled()

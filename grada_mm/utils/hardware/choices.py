"""The device, the precision and the kernels that a run uses."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from mmengine.logging import print_log
from torch import nn

from grada_mm.errors import GradaError, unknown
from grada_mm.utils.hardware import compiler, flags, gpus
from grada_mm.utils.process import keeping_freed_memory

COMPILE_FROM_STEPS = 2000  # compiling takes a minute or two, which a shorter run does not earn back
DTYPES = {'bf16': 'bfloat16', 'fp16': 'float16', 'fp32': 'float32'}
_ACCELERATORS = ('auto', 'cpu', 'cuda', 'mps')
_COMPILE_MODES = ('auto', 'default', 'reduce-overhead', 'max-autotune', 'max-autotune-no-cudagraphs')


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is the faster, but some of Apple's kernels mishandle it."""
    return torch.contiguous_format if device.type == 'mps' else torch.channels_last


def place[M: nn.Module](module: M, device: torch.device | str) -> M:
    """Move a network to a device, in that device's layout."""
    layout = memory_format(torch.device(device))
    module.to(device)
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.ndim == 4:  # `Module.to` would fail on those of five
            tensor.data = tensor.data.to(memory_format=layout)
    return module


def _cpu_has_bf16() -> bool:
    """Whether it has the instructions, and PyTorch is not held to older ones."""
    return torch.cpu._is_avx512_bf16_supported() and torch.backends.cpu.get_cpu_capability() == 'AVX512'


@dataclass(frozen=True)
class Hardware:
    """A config's `hardware`."""

    precision: str = 'auto'  # or one of DTYPES
    compile: bool | str = 'auto'  # or True, False, or one of torch.compile's modes
    winograd: bool | str = 'auto'  # or True, False: how a CPU trains 3×3 convolutions
    find_unused_parameters: bool = False  # for DDP, where a phase leaves some parameters without a gradient
    accelerator: str = 'auto'  # or 'cpu', 'cuda', 'mps'

    def __post_init__(self) -> None:
        if self.precision not in ('auto', *DTYPES):
            raise unknown('precision', self.precision, ('auto', *DTYPES))
        if not isinstance(self.compile, bool) and self.compile not in _COMPILE_MODES:
            raise unknown('compile mode', self.compile, _COMPILE_MODES)
        if self.winograd not in ('auto', True, False):
            raise unknown('winograd setting', self.winograd, ('auto', 'True', 'False'))
        if self.accelerator not in _ACCELERATORS:
            raise unknown('accelerator', self.accelerator, _ACCELERATORS)

    @property
    def _gpus(self) -> list[gpus.Gpu]:
        return gpus.usable() if self.accelerator in ('auto', 'cuda') else []

    @cached_property
    def device(self) -> torch.device:
        """The current CUDA GPU or the first usable one, else Apple's, else the CPU."""
        if indices := [gpu.index for gpu in self._gpus]:
            current = torch.cuda.current_device()
            return torch.device('cuda', current if current in indices else indices[0])
        is_alone = os.environ.get('WORLD_SIZE', '1') == '1'  # DDP does not run on Apple's GPUs
        if self.accelerator in ('auto', 'mps') and is_alone and torch.backends.mps.is_available():
            return torch.device('mps')
        if self.accelerator == 'cuda':
            raise GradaError(f'hardware.accelerator is cuda, and no GPU is usable. {gpus.problem() or ""}'.strip())
        if self.accelerator == 'mps':
            raise GradaError('hardware.accelerator is mps, which needs an Apple GPU and a single process.')
        return torch.device('cpu')

    @property
    def warning(self) -> str | None:
        """About a GPU that would be used if PyTorch could. An accelerator that is asked for and absent is refused."""
        device = self.device
        problem = gpus.problem() if self.accelerator == 'auto' else None
        return problem and f'Running on {device}: {problem}'

    def claim_device(self, local_rank: int) -> str:
        """Make a rank's own GPU the current one, before any `device` is read. Returns the back end for DDP."""
        if not self._gpus:
            return 'gloo'
        torch.cuda.set_device(gpus.of_rank(local_rank).index)
        return 'nccl' if torch.distributed.is_nccl_available() else 'gloo'  # Windows has no NCCL

    @property
    def is_cpu(self) -> bool:
        """Other devices queue their work, and reading a value from one stalls it."""
        return self.device.type == 'cpu'

    @property
    def is_fast(self) -> bool:
        """Whether larger images and longer schedules are affordable."""
        return self.device.type == 'cuda'

    @property
    def inference_batch_size(self) -> int:
        return 256 if self.is_fast else 32

    @cached_property
    def chosen_precision(self) -> str:
        """Emulated 16-bit arithmetic is slower than fp32, so `auto` asks for the instructions."""
        if self.precision != 'auto':
            return self.precision
        if self.device.type == 'cuda':
            return gpus.visible()[self.device.index].fastest_precision
        return 'bf16' if self.is_cpu and _cpu_has_bf16() else 'fp32'

    @property
    def uses_winograd(self) -> bool:
        """AMX has products to spare. In fp32, AMD's AVX-512 speeds the direct sum but not MKL's matrix products."""
        if not self.is_cpu or self.chosen_precision == 'fp16':
            return False
        if self.winograd != 'auto':
            return bool(self.winograd)
        has_bf16, widest = _cpu_has_bf16(), torch.backends.cpu.get_cpu_capability()
        if self.chosen_precision == 'bf16':
            return has_bf16 and not torch.cpu._is_amx_tile_supported()
        return widest == 'AVX2' or (widest == 'AVX512' and not has_bf16)  # each of AMD's has bf16

    def in_fp32(self) -> Hardware:
        return replace(self, precision='fp32')

    @contextmanager
    def autocast(self) -> Iterator[None]:
        casts = self.chosen_precision != 'fp32'
        dtype = getattr(torch, DTYPES[self.chosen_precision]) if casts else None
        with flags.without_tf32(), torch.autocast(self.device.type, dtype, enabled=casts):
            yield

    def loss_scaler(self) -> torch.amp.GradScaler:
        return torch.amp.GradScaler(self.device.type, enabled=self.chosen_precision == 'fp16')

    def compile_mode(self, steps: int) -> str | None:
        """`auto` never compiles on a CPU, where the time goes to convolutions and products and that was slower."""
        if self.compile != 'auto':
            if self.compile and (missing := compiler.missing_tool(self.device)):
                raise GradaError(f'hardware.compile is set, but {missing}. Set it to False.')
            return 'default' if self.compile is True else self.compile or None
        if not self.is_fast or steps < COMPILE_FROM_STEPS or flags.is_deterministic():
            return None
        if obstacle := compiler.obstacle(self.device):
            print_log(f'Training eagerly, without torch.compile: {obstacle}.', 'current', logging.WARNING)
            return None
        return 'default'

    @contextmanager
    def tuned(self, deterministic: bool = False) -> Iterator[None]:
        """Process-wide settings for a loop that repeats the same shapes, for the block alone."""
        with ExitStack() as stack:
            stack.enter_context(flags.within_quota())
            stack.enter_context(flags.without_tf32())
            if deterministic:
                stack.enter_context(flags.deterministic())
            stack.enter_context(keeping_freed_memory() if self.is_cpu else flags.timing_kernels())
            yield

    def kernels(self) -> dict[str, Any]:
        """What decides the rounding besides the precision, as it is set now."""
        is_cuda = self.device.type == 'cuda'
        return {
            'device': gpus.visible()[self.device.index].name if is_cuda else self.device.type,
            'deterministic': flags.is_deterministic(),
            'cudnn_benchmark': is_cuda and torch.backends.cudnn.benchmark,
            'tf32': is_cuda and flags.allows_tf32(),
            'threads': torch.get_num_threads(),
        }

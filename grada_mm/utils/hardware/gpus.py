"""The CUDA GPUs that PyTorch sees, and whether its build has kernels for them."""

import os
import re
import warnings
from dataclasses import dataclass

import torch

from grada_mm.errors import GradaError
from grada_mm.utils import nvidia


@dataclass(frozen=True)
class Gpu:
    index: int  # among the visible ones
    name: str
    capability: tuple[int, int]

    @property
    def has_kernels(self) -> bool:
        """Machine code runs on later GPUs of its generation, and PTX on any later GPU."""
        built = re.findall(r'(sm|compute)_(\d+)(\d)', ' '.join(torch.cuda.get_arch_list()))
        return not built or any(  # ROCm names its targets in another way
            (int(major), int(minor)) <= self.capability and (kind == 'compute' or int(major) == self.capability[0])
            for kind, major, minor in built
        )

    @property
    def fastest_precision(self) -> str:
        """bf16 came with Ampere, and fast fp16 with the P100 and Volta. The other Pascal cards have neither."""
        if self.capability >= (8, 0):
            return 'bf16'
        return 'fp16' if self.capability >= (7, 0) or self.capability == (6, 0) else 'fp32'

    def __str__(self) -> str:
        return f'{self.name} (compute capability {self.capability[0]}.{self.capability[1]})'


def visible() -> list[Gpu]:
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')  # about old drivers and missing kernels, which we report with their remedy
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        return [
            Gpu(index, torch.cuda.get_device_name(index), torch.cuda.get_device_capability(index))
            for index in range(count)
        ]


def usable() -> list[Gpu]:
    return [gpu for gpu in visible() if gpu.has_kernels]


def usable_gpus() -> list[str]:
    """The CUDA_VISIBLE_DEVICES entries of the GPUs that this PyTorch can run on."""
    entries = os.environ.get('CUDA_VISIBLE_DEVICES')
    return [entries.split(',')[gpu.index].strip() if entries else str(gpu.index) for gpu in usable()]


def of_rank(local_rank: int) -> Gpu:
    found = usable()
    if len(found) == 1 and os.environ.get('SLURM_GPUS_PER_TASK') == '1':  # each task then sees its own alone
        return found[0]
    ranks = max(local_rank + 1, int(os.environ.get('LOCAL_WORLD_SIZE', 1)))
    if ranks > len(found):
        raise GradaError(
            f'This node has {len(found)} usable GPU(s), and at least {ranks} ranks were started on it. '
            'Start one rank for each GPU, or set hardware.accelerator=cpu.'
        )
    return found[local_rank]


def problem() -> str | None:
    """Names the GPUs that are present, not hidden and yet unusable, with the remedy."""
    if os.environ.get('CUDA_VISIBLE_DEVICES') in ('', '-1'):
        return None
    seen = visible()
    unusable = [gpu for gpu in seen if not gpu.has_kernels]
    if seen and not unusable:
        return None
    cards, build = nvidia.cards(), f'cu{torch.version.cuda}'.replace('.', '') if torch.version.cuda else 'cpu'
    if unusable:
        names, fault = ', '.join(dict.fromkeys(map(str, unusable))), 'has no kernels for'
    elif cards:
        names = f'{", ".join(dict.fromkeys(card.name for card in cards))} (driver {cards[0].driver})'
        fault = 'is built without CUDA, and cannot use' if build == 'cpu' else 'cannot start CUDA on'
    else:
        return None
    remedy = nvidia.remedy(cards, build) if cards else 'Install a build of PyTorch that has them.'
    return f'PyTorch {torch.__version__} {fault} {names}. {remedy}'

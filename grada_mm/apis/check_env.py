"""What this machine has, what a run will use, and how to mend what is wrong."""

import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from grada_mm import __version__
from grada_mm.artifacts.files import cache_folder
from grada_mm.config.files import find_config, read_config
from grada_mm.errors import GradaError
from grada_mm.models.weights import is_downloaded
from grada_mm.pipelines.adaptation.loading import get_default_config
from grada_mm.utils import compat
from grada_mm.utils.hardware import Hardware, compiler, cpu_count, flags, gpus
from grada_mm.utils.hardware.choices import COMPILE_FROM_STEPS

_LIBRARIES = ('torch', 'torchvision', 'timm', 'mmengine', 'mmpretrain', 'onnxruntime')
_LEAST_FREE_GB = 2  # for `adapt`'s features and tuned network


@dataclass(frozen=True)
class Finding:
    topic: str
    found: str
    remedy: str | None = None  # where something is wrong


@dataclass(frozen=True)
class Environment:
    findings: list[Finding]

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.remedy]

    def __str__(self) -> str:
        lines = [f'{finding.topic:<10} {finding.found}' for finding in self.findings]
        remedies = [f'{finding.topic}: {finding.remedy}' for finding in self.problems]
        return '\n'.join([*lines, '', 'To mend:' if remedies else 'Nothing needs mending.', *remedies])


def check_env() -> Environment:
    """For the default settings. Nothing is downloaded, and no host is asked."""
    hardware = Hardware()
    findings = [_software(), _opencv(), _device(hardware), _precision(hardware), _threads(), _compiler(hardware)]
    return Environment([*findings, _cache(), *_weights(hardware)])


def _software() -> Finding:
    libraries = ', '.join(f'{name} {version(name)}' for name in _LIBRARIES)
    system = f'Python {platform.python_version()} on {platform.system()} {platform.machine()}'
    return Finding('Software', f'grada-mm {__version__}, {system}; {libraries}')


def _opencv() -> Finding:
    try:
        compat.require_opencv()
    except GradaError as error:
        return Finding('OpenCV', 'does not load', str(error))
    return Finding('OpenCV', 'loads')


def _device(hardware: Hardware) -> Finding:
    usable = ', '.join(map(str, gpus.usable())) or 'none'
    return Finding('Device', f'{hardware.device} will be used; usable CUDA GPUs: {usable}', gpus.problem())


def _precision(hardware: Hardware) -> Finding:
    scaling = ' with loss scaling' if hardware.chosen_precision == 'fp16' else ''
    winograd = ', and Winograd convolutions' if hardware.uses_winograd else ''
    return Finding('Precision', f'{hardware.chosen_precision}{scaling}{winograd}')


def _threads() -> Finding:
    threads, cores = flags.threads(), cpu_count()
    remedy = f'OMP_NUM_THREADS exceeds the cores. Unset it, or set it to {cores}.' if threads > cores else None
    return Finding('Threads', f'{threads}; this process may use {cores} of {os.cpu_count()} cores', remedy)


def _compiler(hardware: Hardware) -> Finding:
    if not hardware.is_fast:
        return Finding('Compiler', f'not needed: runs on the {hardware.device.type} are not compiled')
    if obstacle := compiler.obstacle(hardware.device):
        return Finding('Compiler', 'none works, so runs are eager', f'torch.compile is off because {obstacle}.')
    return Finding('Compiler', f'works, and runs of {COMPILE_FROM_STEPS:,} steps or more are compiled')


def _cache() -> Finding:
    elsewhere = 'Set GRADA_CACHE to a writable folder on a disk with room.'
    try:
        folder = cache_folder('')
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return Finding('Cache', f'cannot be written: {error}', elsewhere)
    free = shutil.disk_usage(folder).free / 1e9
    return Finding('Cache', f'{folder}, with {free:,.0f} GB free', elsewhere if free < _LEAST_FREE_GB else None)


def _weights(hardware: Hardware) -> Iterator[Finding]:
    """Those of `adapt`'s networks."""
    settings = read_config(find_config(get_default_config(hardware)))
    backbones = [config['backbone'] for config in settings['adaptation']['candidates'] if 'backbone' in config]
    model: dict[str, Any] = settings['model']
    is_offline = os.environ.get('HF_HUB_OFFLINE', '').upper() in ('1', 'ON', 'TRUE', 'YES')
    for network in (model['student']['backbone'], *backbones, *model['encoders'].values()):
        name = str(network['name'])
        if is_downloaded(name):
            yield Finding('Weights', f'{name} is on disk')
        elif is_offline:
            remedy = f'Unset HF_HUB_OFFLINE, or set `pretrained` beside {name} to a local copy.'
            yield Finding('Weights', f'{name} is missing, and downloads are off', remedy)
        else:
            yield Finding('Weights', f'{name} will be downloaded on first use')

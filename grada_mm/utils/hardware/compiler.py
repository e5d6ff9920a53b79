"""Whether `torch.compile` works here."""

import os
import shutil
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch

_LEAST_CAPABILITY = (7, 0)  # Triton's


def obstacle(device: torch.device) -> str | None:
    """Why nothing can be compiled for this device. It takes seconds to find that something can."""
    return missing_tool(device) or _failed_trial(device)


def missing_tool(device: torch.device) -> str | None:
    """The first thing that compiling for this device lacks, with the remedy."""
    if device.type == 'cuda':
        if torch.cuda.get_device_capability(device.index) < _LEAST_CAPABILITY:
            return 'this GPU is too old for Triton'
        if not find_spec('triton'):
            return 'Triton is not installed'
    variable, compilers = ('CC', ['gcc', 'clang']) if device.type == 'cuda' else ('CXX', ['g++', 'clang++'])
    if sys.platform == 'win32':
        compilers = ['cl']
    if os.environ.get(variable):
        compilers = [os.environ[variable]]
    if not any(map(shutil.which, compilers)):
        return f'there is no compiler (install {compilers[0]})'
    if not Path(sysconfig.get_path('include'), 'Python.h').is_file():
        return "Python's headers are missing (install python3-dev)"
    return None


def _failed_trial(device: torch.device) -> str | None:
    """Why a small function does not compile, which finds what `missing_tool` cannot foresee."""
    try:
        torch.compile(_trial)(torch.ones(8, device=device)).cpu()
    except Exception as error:  # the compiler's stages raise many kinds
        return f'a trial failed ({str(error).strip().partition(chr(10))[0]})'
    return None


def _trial(values: torch.Tensor) -> torch.Tensor:
    return (values * values + 1).sum()

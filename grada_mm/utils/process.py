"""Process-wide state that a call needs changed, and puts back."""

import ctypes
import mmap
import multiprocessing
import os
import platform
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from mmengine import DefaultScope

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_KEEPING = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1}
# Where glibc's own adjustments end up in a process that has freed large arrays. It has no way to read its settings.
_USUAL = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 32 * 2**20, _M_TRIM_THRESHOLD: 64 * 2**20}
_HUGE_HEAP = 15 * 2**27  # bytes, just under the threshold for trimming
_CPU = torch.device('cpu')
_is_keeping_memory = False


def _ask_for_huge_pages(libc: ctypes.CDLL) -> None:
    """For the heap's next addresses, which cost no memory until they are used. It spares faults and TLB misses."""
    libc.valloc.restype = ctypes.c_void_p
    size = ctypes.c_size_t(_HUGE_HEAP)
    if start := ctypes.c_void_p(libc.valloc(size)):
        libc.madvise(start, size, mmap.MADV_HUGEPAGE)
        libc.free(start)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """By default glibc returns large activations to the kernel, and faults them in again at every step."""
    global _is_keeping_memory
    is_users_choice = any(name.startswith(('MALLOC_MMAP', 'MALLOC_TRIM', 'GLIBC_TUNABLES')) for name in os.environ)
    if _is_keeping_memory or is_users_choice or platform.libc_ver()[0] != 'glibc':
        yield
        return
    libc, _is_keeping_memory = ctypes.CDLL(None), True
    for setting in _KEEPING.items():
        libc.mallopt(*setting)
    _ask_for_huge_pages(libc)
    try:
        yield
    finally:
        for setting in _USUAL.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)
        _is_keeping_memory = False


@contextmanager
def environment(**defaults: str) -> Iterator[None]:
    """Variables for the block alone. Those that the user has set stay as they are."""
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


@contextmanager
def _restoring_generators(device: torch.device) -> Iterator[None]:
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([] if device.type == 'cpu' else [device], device_type=device.type):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The CPU's global generators, seeded for the block alone."""
    with _restoring_generators(_CPU):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def undoing_runner_setup(device: torch.device = _CPU) -> Iterator[None]:
    """A Runner seeds the generators, and sets the default scope, the start method and PyTorch's determinism."""
    cudnn, start_method = torch.backends.cudnn, multiprocessing.get_start_method(allow_none=True)
    determinism = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    of_cudnn = cudnn.deterministic, cudnn.benchmark
    try:
        with _restoring_generators(device), DefaultScope.overwrite_default_scope('grada_mm'):
            yield
    finally:
        if torch.are_deterministic_algorithms_enabled() != determinism[0]:
            torch.use_deterministic_algorithms(determinism[0], warn_only=determinism[1])
        cudnn.deterministic, cudnn.benchmark = of_cudnn
        multiprocessing.set_start_method(start_method, force=True)

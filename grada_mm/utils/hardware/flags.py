"""PyTorch's process-wide flags, each set for a block alone."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from grada_mm.utils import cores
from grada_mm.utils.process import environment


@contextmanager
def _setting(owner: Any, name: str, value: object) -> Iterator[None]:
    earlier = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, earlier)


def allows_tf32() -> bool:
    backends: Any = torch.backends
    return 'tf32' in (backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision)


@contextmanager
def without_tf32() -> Iterator[None]:
    """By default cuDNN rounds the inputs of fp32 convolutions to 10 bits.

    PyTorch has two sets of flags, and refuses to read the older once the newer is set. Its compiler and exporter read
    the older, so that is tried first.
    """
    backends: Any = torch.backends
    with ExitStack() as stack:
        if allows_tf32():
            with warnings.catch_warnings(), suppress(RuntimeError):
                warnings.simplefilter('ignore')  # PyTorch 2.9 calls the older flags deprecated
                stack.enter_context(_setting(backends.cudnn, 'allow_tf32', False))
                if (of_products := torch.get_float32_matmul_precision()) != 'highest':
                    stack.callback(torch.set_float32_matmul_precision, of_products)
                    torch.set_float32_matmul_precision('highest')
        for operator in (backends.cudnn.conv, backends.cuda.matmul):
            if operator.fp32_precision == 'tf32':
                stack.enter_context(_setting(operator, 'fp32_precision', 'ieee'))
        yield


def is_deterministic() -> bool:
    return torch.backends.cudnn.deterministic or torch.are_deterministic_algorithms_enabled()


@contextmanager
def deterministic() -> Iterator[None]:
    """As MMEngine's `deterministic=True`, with the fixed workspace that cuBLAS needs for it."""
    was_on, warned = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    with ExitStack() as stack:
        stack.enter_context(environment(CUBLAS_WORKSPACE_CONFIG=':4096:8'))
        stack.enter_context(_setting(torch.backends.cudnn, 'deterministic', True))
        stack.callback(torch.use_deterministic_algorithms, was_on, warn_only=warned)
        torch.use_deterministic_algorithms(True)
        yield


@contextmanager
def timing_kernels() -> Iterator[None]:
    """cuDNN's benchmark mode, unless results must repeat: the fastest kernel differs from run to run."""
    with _setting(torch.backends.cudnn, 'benchmark', not is_deterministic()):
        yield


def threads() -> int:
    """PyTorch's own count, within this rank's share of the cores. OMP_NUM_THREADS overrules both."""
    if os.environ.get('OMP_NUM_THREADS'):
        return torch.get_num_threads()
    share = cores.cpu_count() // int(os.environ.get('LOCAL_WORLD_SIZE', 1))
    return max(1, min(torch.get_num_threads(), share))


@contextmanager
def within_quota() -> Iterator[None]:
    """PyTorch and BLAS start a thread for each of the host's cores, and a container then throttles them all."""
    earlier, limit = torch.get_num_threads(), threads()
    with ExitStack() as stack:
        if limit < earlier:
            stack.callback(torch.set_num_threads, earlier)
            stack.enter_context(threadpool_limits(limit))
            torch.set_num_threads(limit)
        yield

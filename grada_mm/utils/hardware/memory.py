"""Running out of memory, which each device reports in its own way."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from grada_mm.errors import GradaError

_SIGNS = re.compile("out of memory|can't allocate memory|not enough memory|_ALLOC_FAILED")


def is_exhausted(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_SIGNS.search(str(error)))


@contextmanager
def advising(advice: str) -> Iterator[None]:
    """If the block runs out of memory, say what to change."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_exhausted(error):
            raise
        raise GradaError(f'Out of memory. {advice}') from error

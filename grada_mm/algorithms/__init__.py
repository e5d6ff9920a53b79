"""One file for each method. Importing this package registers them."""

from grada_mm.algorithms import (  # noqa: F401
    cdan,
    dann,
    dark,
    fixmatch,
    grada,
    grada_plus,
    kd,
    mcc,
    mme,
    preprocessor,
    shot,
    source_only,
)
from grada_mm.algorithms.base import Algorithm
from grada_mm.utils import compat

__all__ = ['Algorithm']

compat.mend_mmengine()  # here, since any Runner builds a method before it needs this

"""Images of more than 8 bits: which of their values are black and white.

A range belongs to a set of images, never to one alone, so that a dim image stays dimmer than a bright one.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from grada_mm.errors import GradaError

Range = tuple[float, float]  # low and high: a value v is shown as floor(256 (v - low) / (high - low))
Ranges = dict[str, Range]  # by kind of value: 'integer' or 'float'

_KINDS = ('integer', 'float')
_SENSOR_BITS = (8, 10, 12, 14, 16)
_HOT_PIXELS = 1e-4  # the share of an image's values that may lie beyond its extent at each end
_NARROW = 1 / 8  # a set that spans less of its nominal range, as a thermal camera's does, is stretched
_MEASURED_SIDE = 2048


class Extent(NamedTuple):
    """The values that one image holds."""

    kind: str
    low: float
    high: float
    whole: bool  # all are whole numbers, as a sensor's counts are even when saved as floats


def kind_of(values: np.ndarray) -> str:
    return 'float' if values.dtype.kind == 'f' else 'integer'


def extent_of(values: np.ndarray) -> Extent:
    rows, columns = (slice(None, None, -(-side // _MEASURED_SIDE)) for side in values.shape[:2])
    sample = values[rows, columns]
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return Extent(kind_of(values), 0, 0, True)
    low = np.quantile(sample, _HOT_PIXELS, method='lower')
    high = np.quantile(sample, 1 - _HOT_PIXELS, method='higher')
    return Extent(kind_of(values), float(low), float(high), bool((sample % 1 == 0).all()))


def fit_ranges(extents: Iterable[Extent | None]) -> Ranges:
    """The range for each kind of value in a set of images. None stands for an 8-bit image."""
    deep = [extent for extent in extents if extent]
    kinds = sorted({extent.kind for extent in deep})
    return {kind: _fit(kind, [extent for extent in deep if extent.kind == kind]) for kind in kinds}


def _fit(kind: str, extents: list[Extent]) -> Range:
    """0 to 1 for floats that lie there, the least bit depth that holds a sensor's counts, and else what is there."""
    low, high = min(extent.low for extent in extents), max(extent.high for extent in extents)
    if kind == 'float' and low > -0.1 and high < 1.1:  # resampling overshoots a little
        white = 1
    elif low >= 0 and high < 2**16 and all(extent.whole for extent in extents):
        white = next(2**bits for bits in _SENSOR_BITS if high < 2**bits)
    else:
        return (low, high) if high > low else (min(0, low), max(1, high))
    is_8_bit = kind == 'integer' and white == 256
    return (low, high) if 0 < high - low < _NARROW * white and not is_8_bit else (0, white)


def to_8_bits(values: np.ndarray, span: Range) -> np.ndarray:
    """What is not a number is black."""
    low, high = span
    pixels = np.empty(values.shape, np.uint8)
    for top in range(0, len(values), 256):  # in strips, since the floats take up to eight times the room
        scaled = (values[top : top + 256].astype(np.float64) - low) * 256 / (high - low)
        pixels[top : top + 256] = np.nan_to_num(scaled).clip(0, 255)
    return pixels


def parse_ranges(setting: Any) -> Ranges:
    """A `pixel_range`: None, `[low, high]`, or such a pair for each kind of value."""
    if setting is None:
        return {}
    by_kind = setting if isinstance(setting, dict) else dict.fromkeys(_KINDS, setting)
    for kind, span in by_kind.items():
        is_pair = isinstance(span, list | tuple) and len(span) == 2
        numbers = is_pair and all(isinstance(end, int | float) and np.isfinite(end) for end in span)
        if kind not in _KINDS or not numbers or span[0] >= span[1]:
            raise GradaError(f'A pixel range is the values of black and of white, such as [0, 4096], not {setting!r}.')
    return {kind: (span[0], span[1]) for kind, span in by_kind.items()}


def describe_ranges(ranges: Ranges) -> str:
    return ' and '.join(f'{kind}s from {low:g} (black) to {high:g} (white)' for kind, (low, high) in ranges.items())

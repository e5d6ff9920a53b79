"""The matrices of Winograd's algorithm (see `models.winograd`), for PyTorch and for ONNX."""

from typing import NamedTuple

import numpy as np

type Table = tuple[tuple[float, ...], ...]


class Scheme(NamedTuple):
    """B, G and A for one tile of outputs along one axis, with a row for each product."""

    inputs: Table
    weights: Table
    outputs: Table


def _interpolating(*points: float) -> Scheme:
    """Multiply two polynomials by their values at these points and at infinity (Toom-Cook)."""
    others = [[other for other in points if other != point] for point in points]

    def values(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    inputs = np.array([*([*np.poly(roots)[::-1], 0] for roots in others), np.poly(points)[::-1]])
    scales = [*(np.prod(point - np.array(roots)) for point, roots in zip(points, others, strict=True)), 1]
    tables = inputs, values(3) / np.array(scales)[:, None], values(len(points) - 1)
    return Scheme(*(tuple(map(tuple, table.tolist())) for table in tables))


TWOS = _interpolating(0, 1, -1)
FOURS = _interpolating(0, 0.75, -0.75, 1.5, -1.5)  # under half the error of the usual ±1 and ±2
SEVENS = _interpolating(0, 1, -1, 0.5, -0.5, 2, -2, 0.25)  # not for bf16: it errs by 5e-5 even in fp32
STRIDED_TWOS = Scheme(
    inputs=((1, 0, -1, 0, 0), (0, 0, 1, 0, 0), (0, 0, -1, 0, 1), (0, 1, 0, 0, 0), (0, 0, 0, 1, 0)),
    weights=((1, 0, 0), (1, 0, 1), (0, 0, 1), (0, 1, 0), (0, 1, 0)),
    outputs=((1, 0), (1, 1), (0, 1), (1, 0), (0, 1)),
)


def slid(table: Table | np.ndarray, length: int, tiles: int, step: int, padding: int) -> np.ndarray:
    """Each row of the table at each tile of a line of this length, shaped (row, tile, position)."""
    offsets = np.arange(length) + padding - step * np.arange(tiles)[:, None]
    return np.array([sum(value * (offsets == at) for at, value in enumerate(row)) for row in table])

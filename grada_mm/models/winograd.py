"""3×3 convolutions with fewer multiplications, for training on a CPU (Winograd's algorithm; Lavin and Gray, 2016).

    outputs = Aᵀ [(B inputs) @ (G weights)]

Along each axis, four outputs take 6 products for a pair of channels where the direct sum takes 12. B, G and A are
sparse, and only add and scale rows of channels. The price is rounding error: in bf16, up to six times
the direct sum's.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn

from grada_mm.utils.winograd_tables import FOURS, SEVENS, STRIDED_TWOS, TWOS, Scheme, Table, slid

# The transforms cost more than they save with fewer channels, and keep too much memory with larger maps.
_LEAST_CHANNELS, _MOST_PIXELS = 64, 32 * 32
_CACHED_PIXELS = 8 * _MOST_PIXELS  # of a layer with the least channels, whose tiles then stay in the CPU's cache
_MANY_IMAGES = 48  # from which a 4×4 map's fewer products outweigh transforming more taps


class _Sparse:
    """A fixed sparse matrix. `embedding_bag` is PyTorch's one fast sparse product in bf16, and it sums in fp32."""

    def __init__(self, matrix: sparse.csr_array, dtype: torch.dtype) -> None:
        self.columns = torch.tensor(matrix.indices, dtype=torch.int32)
        self.starts = torch.tensor(matrix.indptr, dtype=torch.int32)
        self.values = torch.tensor(matrix.data, dtype=dtype)
        self.width = matrix.shape[1]

    def times(self, rows: Tensor) -> Tensor:
        options: dict[str, Any] = {'mode': 'sum', 'per_sample_weights': self.values, 'include_last_offset': True}
        return F.embedding_bag(self.columns, rows.detach().contiguous(), self.starts, **options)


class _Transform(NamedTuple):
    matrix: _Sparse
    transposed: _Sparse

    def __call__(self, values: Tensor) -> Tensor:
        """Reads `values`, in their order, as one row for each column of the matrix."""
        return _SparseProduct.apply(values.reshape(self.matrix.width, -1), self)

    def transpose(self) -> _Transform:
        return _Transform(self.transposed, self.matrix)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, transform: _Transform) -> Tensor:
        ctx.transform = transform
        return transform.matrix.times(rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.transform.transpose()(gradient), None


class _Products(torch.autograd.Function):
    """`tiles @ taps.mT`. Autograd's own gradient of `taps` comes transposed, and copying it costs a product's time."""

    @staticmethod
    def forward(ctx: Any, tiles: Tensor, taps: Tensor) -> Tensor:
        ctx.save_for_backward(tiles, taps)
        return tiles @ taps.mT

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        tiles, taps = ctx.saved_tensors
        return gradient @ taps, gradient.mT @ tiles


def _sliding(
    table: Table | np.ndarray, lines: int, length: int, tiles: int, step: int, padding: int, dtype: torch.dtype
) -> _Transform:
    """Slides each row of the table along lines of this length: from (line, position) to (row, line, tile)."""
    along_one = slid(table, length, tiles, step, padding)
    matrix = sparse.vstack([sparse.kron(sparse.eye(lines), sparse.coo_array(one), 'coo') for one in along_one], 'csr')
    return _Transform(_Sparse(matrix, dtype), _Sparse(matrix.T.tocsr(), dtype))


@lru_cache(64)
def _map_transforms(
    schemes: tuple[Scheme, ...], count: int, sides: tuple[int, ...], stride: int, dtype: torch.dtype
) -> tuple[list[_Transform], list[_Transform]]:
    """B and Aᵀ for each axis."""
    inwards, outwards, lines = [], [], count
    for scheme, side in zip(schemes, sides, strict=True):
        size, reduced = len(scheme.outputs[0]), -(-side // stride)
        tiles = -(-reduced // size)
        inwards.append(_sliding(scheme.inputs, lines, side, tiles, size * stride, 1, dtype))
        outwards.append(_sliding(scheme.outputs, lines, reduced, tiles, size, 0, dtype).transpose())
        lines *= len(scheme.inputs) * tiles
    return inwards, outwards


@lru_cache(64)
def _weight_transform(schemes: tuple[Scheme, ...], filters: int, dtype: torch.dtype) -> _Transform:
    """G for both axes at once."""
    taps = np.einsum('qi,pj->pqij', *(scheme.weights for scheme in schemes)).reshape(-1, 9)
    return _sliding(taps, filters, 9, 1, 1, 0, dtype)


def _scheme(side: int, stride: int, images: Tensor) -> Scheme:
    if stride == 2:
        return STRIDED_TWOS
    is_precise = images.dtype != torch.bfloat16
    if is_precise and side == 14:  # which tiles of four would pad to 16
        return SEVENS
    takes_one_tile = is_precise and len(images) >= _MANY_IMAGES
    return FOURS if side > (2 if takes_one_tile else 4) else TWOS


def _convolve(maps: Tensor, taps: Tensor, schemes: tuple[Scheme, ...], stride: int) -> Tensor:
    """From and to maps of (image, row, column, channel)."""
    count, height, width, channels = maps.shape
    inwards, outwards = _map_transforms(schemes, count, (height, width), stride, maps.dtype)
    tiles = inwards[1](inwards[0](maps)).view(len(taps), -1, channels)
    outputs = outwards[0](outwards[1](_Products.apply(tiles, taps.to(maps.dtype))))
    return outputs.view(count, -(-height // stride), -(-width // stride), -1)


def conv3x3(images: Tensor, weight: Tensor, stride: int) -> Tensor:
    """`F.conv2d(images, weight, stride=stride, padding=1)` for CPU tensors of one type."""
    count, channels, height, width = images.shape
    schemes = _scheme(height, stride, images), _scheme(width, stride, images)
    taps = _weight_transform(schemes, len(weight), weight.dtype)(weight.permute(0, 2, 3, 1))
    maps, taps = images.permute(0, 2, 3, 1), taps.view(-1, len(weight), channels)
    if channels > _LEAST_CHANNELS or count * height * width <= 2 * _CACHED_PIXELS:
        return _convolve(maps, taps, schemes, stride).permute(0, 3, 1, 2)
    taps = taps.to(torch.promote_types(taps.dtype, torch.float32))  # in which the parts' gradients add up
    parts = maps.split(max(1, _CACHED_PIXELS // (height * width)))
    return torch.cat([_convolve(part, taps, schemes, stride) for part in parts]).permute(0, 3, 1, 2)


class WinogradConv2d(nn.Conv2d):
    """Evaluates by the direct sum, as the deployed model does."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or input.shape[2] * input.shape[3] > _MOST_PIXELS:
            return super().forward(input)
        dtype = torch.get_autocast_dtype('cpu') if torch.is_autocast_enabled('cpu') else input.dtype
        outputs = conv3x3(input.to(dtype), self.weight.to(dtype), self.stride[0])
        return outputs if self.bias is None else outputs + self.bias.to(dtype)[:, None, None]


def use_winograd(network: nn.Module) -> bool:
    """Switch the convolutions that gain by it, and say whether any does. Their parameters stay as they are."""
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.padding, layer.dilation) == ((3, 3), (1, 1), (1, 1))
            and (layer.groups, layer.padding_mode) == (1, 'zeros')
            and layer.stride in ((1, 1), (2, 2))
            and min(layer.in_channels, layer.out_channels) >= _LEAST_CHANNELS * layer.stride[0]
        ):
            layer.__class__ = WinogradConv2d
    return any(isinstance(layer, WinogradConv2d) for layer in network.modules())

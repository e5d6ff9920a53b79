"""Nearest-neighbor search among unit vectors, and groups of similar samples."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from grada_mm.ops.whitening import compute_principal_axes

_QUERY_BLOCK = 1024
_COLUMN_BLOCK = 64
_MAX_EXACT = 2048  # more vectors are compared along their principal axes alone


@dataclass(frozen=True)
class Neighbors:
    """For each query, its nearest indexed vectors, nearest first."""

    indices: Tensor
    similarities: Tensor

    def average(self, values: Tensor) -> Tensor:
        """For each query, the mean of its neighbors' `values`, weighted by squared similarity."""
        weights = F.normalize(self.similarities.clamp_min(1e-3).square(), p=1)
        means = F.embedding_bag(self.indices, values.reshape(len(values), -1), per_sample_weights=weights, mode='sum')
        return means.view(len(means), *values.shape[1:])


class NearestNeighborIndex:
    """Cosine search for the `count` nearest of the unit `vectors`."""

    def __init__(self, vectors: Tensor, count: int) -> None:
        self._axes = compute_principal_axes(vectors)[1] if len(vectors) > _MAX_EXACT else None
        self._vectors, self._count = self._project(vectors), count

    def search(self, queries: Tensor) -> Neighbors:
        return self._search(self._project(queries), skipped=0)

    def search_indexed(self) -> Neighbors:
        """The neighbors of the indexed vectors, without each vector itself unless it is the only one."""
        return self._search(self._vectors, skipped=int(len(self._vectors) > 1))

    def find_groups(self, min_similarity: float, max_size: int, links_nearest: bool = False) -> Tensor:
        """A group index for each vector: the connected components of the pairs that reach `min_similarity`.

        With `links_nearest`, each vector is also connected to its nearest neighbor. A component of more than
        `max_size` vectors is split in index order.
        """
        size, pairs = len(self._vectors), []
        for start in range(0, size, _QUERY_BLOCK):
            is_linked = self._vectors[start : start + _QUERY_BLOCK] @ self._vectors.T >= min_similarity
            pairs.append(is_linked.nonzero() + torch.tensor([start, 0]))
        if links_nearest:
            pairs.append(torch.stack([torch.arange(size), self.search_indexed().indices[:, 0]], 1))
        edges = torch.cat(pairs)
        graph = coo_array((torch.ones(len(edges), dtype=torch.bool).numpy(), tuple(edges.T.numpy())), (size, size))
        components = torch.from_numpy(connected_components(graph, directed=False)[1]).long()
        ordered, order = components.sort(stable=True)
        ranks = torch.arange(size) - torch.searchsorted(ordered, ordered)
        return torch.empty_like(components).scatter_(0, order, (ranks % max_size == 0).cumsum(0) - 1)

    def _project(self, vectors: Tensor) -> Tensor:
        return vectors if self._axes is None else F.normalize(vectors @ self._axes)

    def _search(self, queries: Tensor, skipped: int) -> Neighbors:
        count = min(self._count + skipped, len(self._vectors))
        blocks = [_find_top_k(block @ self._vectors.T, count) for block in queries.split(_QUERY_BLOCK)]
        similarities, indices = (torch.cat(parts)[:, skipped:] for parts in zip(*blocks, strict=True))
        return Neighbors(indices, similarities)


def _find_top_k(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk`, which is slow on long rows. A row's largest values lie in the blocks with the largest maxima."""
    block_count = values.shape[1] // _COLUMN_BLOCK
    if block_count <= count:
        return values.topk(count)
    end = block_count * _COLUMN_BLOCK
    blocks = values[:, :end].unflatten(1, (block_count, _COLUMN_BLOCK)).amax(2).topk(count).indices
    remainder = torch.arange(end, values.shape[1]).expand(len(values), -1)
    columns = torch.cat([(blocks[..., None] * _COLUMN_BLOCK + torch.arange(_COLUMN_BLOCK)).flatten(1), remainder], 1)
    largest, indices = values.gather(1, columns).topk(count)
    return largest, columns.gather(1, indices)

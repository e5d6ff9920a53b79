"""Faults of the data that the frozen features reveal: wrong labels in the source, and images that both domains have."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from grada_mm.ops.ridge import Ridge, compute_balanced_weights
from grada_mm.ops.whitening import Whitening
from grada_mm.teachers.ensemble import DomainFeatures

_PENALTY, _SHRINKAGE = 0.6, 0.1
_CLEAR_LEAD = 0.25  # of another class over an image's own, as a share of a typical image's score
_COPY_DISTANCE, _COPY_RATIO = 0.05, 0.25  # at most: 1 - cosine, and that against the usual distance to a neighbour


def find_label_errors(extracted: Sequence[DomainFeatures], labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The rows that a probe of all the others clearly puts in another class, clearest first, and those classes."""
    parts = [F.normalize(Whitening(each.source, _SHRINKAGE)(each.source - each.source.mean(0))) for each in extracted]
    features = F.pad(torch.cat(parts, 1) / len(parts) ** 0.5, (0, 1), value=1.0)
    truth, is_suspect = F.one_hot(labels, classes).float(), torch.zeros(len(labels), dtype=torch.bool)
    for _ in range(2):  # the second time, suspects hardly mislead the others
        weights = compute_balanced_weights(labels) * torch.where(is_suspect, 0.05, 1.0)
        scores = Ridge(features, weights, _PENALTY).cross_validate(truth)
        best, own = scores.max(1), scores.gather(1, labels[:, None])[:, 0]
        lead = (best.values - own) / best.values.median().clamp_min(1e-6)
        is_suspect = (lead > _CLEAR_LEAD) & (labels.bincount()[labels] > 2)
    rows = lead.masked_fill(~is_suspect, -1).argsort(descending=True, stable=True)[: int(is_suspect.sum())]
    return rows, best.indices[rows]


def find_near_duplicates(extracted: Sequence[DomainFeatures]) -> tuple[Tensor, Tensor]:
    """The rows of the source and of the target that show the same picture, perhaps resized or saved again."""
    source = torch.cat([each.source for each in extracted], 1) / len(extracted) ** 0.5
    target = torch.cat([each.target for each in extracted], 1) / len(extracted) ** 0.5
    usual = 1 - (source @ source.T).fill_diagonal_(-1).amax(1).median()
    similarity, rows = (target @ source.T).max(1)
    is_copy = 1 - similarity < min(_COPY_DISTANCE, _COPY_RATIO * float(usual))
    return rows[is_copy], is_copy.nonzero()[:, 0]

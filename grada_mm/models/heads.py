"""Heads: feature vectors in, class logits out."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from grada_mm.errors import GradaError
from grada_mm.models.mmpretrain_parts import MMPretrainHead
from grada_mm.models.precision import in_fp32
from grada_mm.registry import MMPRETRAIN, MODELS


def build_head(config: dict[str, Any], width: int, num_classes: int) -> Any:
    if config['type'].startswith(MMPRETRAIN):
        return MMPretrainHead(config, width, num_classes)
    return MODELS.build(config, default_args={'width': width, 'num_classes': num_classes})


@MODELS.register_module()
class LinearHead(nn.Linear):
    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__(width, num_classes)

    @in_fp32
    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features)


@MODELS.register_module()
class MLPHead(nn.Module):
    """logits = W normalise(V z + b) / temperature. With `hidden=None` there is no V."""

    def __init__(self, width: int, num_classes: int, hidden: int | None = 512, temperature: float = 0.05) -> None:
        super().__init__()
        self.project = nn.Linear(width, hidden) if hidden else nn.Identity()
        self.classify = nn.Linear(hidden or width, num_classes, bias=False)
        self.temperature = temperature

    @in_fp32
    def embed(self, features: Tensor) -> Tensor:
        return F.normalize(self.project(features), dim=1)

    @in_fp32
    def score(self, embeddings: Tensor) -> Tensor:
        return self.classify(embeddings) / self.temperature

    def forward(self, features: Tensor) -> Tensor:
        return self.score(self.embed(features))


@MODELS.register_module()
class BottleneckHead(nn.Module):
    """Linear, BatchNorm, ReLU, linear: the head that MCC was published with."""

    def __init__(self, width: int, num_classes: int, hidden: int = 1024) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(width, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, num_classes)
        )

    @in_fp32
    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features)


@MODELS.register_module()
class TwoViewHead(nn.Module):
    """DARK's source-view and target-view heads. Their sum is the prediction."""

    def __init__(self, width: int, num_classes: int, view: dict[str, Any]) -> None:
        super().__init__()
        if 'loss' in view:
            raise GradaError("A loss in the head's view would have no effect. Put it beside the view.")
        self.source, self.target = (build_head(view, width, num_classes) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        return self.source(features) + self.target(features)


class DomainDiscriminator(nn.Module):
    """The logit that an image is the target's. As a `head`, its layers get the heads' learning rate."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()

        def block(inputs: int) -> list[nn.Module]:
            return [nn.Linear(inputs, hidden), nn.BatchNorm1d(hidden), nn.ReLU()]

        self.head = nn.Sequential(*block(width), *block(hidden), nn.Linear(hidden, 1))

    @in_fp32
    def forward(self, features: Tensor) -> Tensor:
        return self.head(features).squeeze(1)


class Graph(NamedTuple):
    logits: Tensor  # (B, C)
    edge_logits: Tensor  # (B, B)
    adjacency: Tensor  # S̃, (B, B)


@MODELS.register_module()
class CAHead(nn.Module):
    """GraDA's category-level aggregation (Eqs. 1-3). An image's logits depend on the others in its batch.

    Ŝ = sigmoid(f_sim(|z_i - z_j|)),  S̃ = D^-½ (Ŝ + I) D^-½,  logits = f_agg([z, S̃z])
    """

    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()

        def block(inputs: int) -> list[nn.Module]:
            return [nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.LeakyReLU()]

        self.similarity = nn.Sequential(*block(width), nn.Linear(width, 1))
        self.aggregate = nn.Sequential(*block(2 * width), *block(width), nn.Linear(width, num_classes))

    @in_fp32
    def graph(self, features: Tensor) -> Graph:
        count = len(features)
        differences = (features[:, None] - features[None]).abs()
        edge_logits = self.similarity(differences.flatten(0, 1)).view(count, count)
        linked = edge_logits.sigmoid() + torch.eye(count, device=features.device)
        scale = linked.sum(1).rsqrt()
        adjacency = scale[:, None] * linked * scale[None]
        return Graph(self.aggregate(torch.cat([features, adjacency @ features], 1)), edge_logits, adjacency)

    def forward(self, features: Tensor) -> Tensor:
        return self.graph(features).logits

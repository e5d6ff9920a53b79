"""The parts of an exported student that MMPretrain lacks. The config.py beside a copy of this file imports it.

It needs only MMPretrain and, for their backbones, timm or torchvision.
"""

from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from mmpretrain.models import ClsHead
from mmpretrain.registry import MODELS
from torch import Tensor, nn

register = MODELS.register_module(force=True)  # several exports may be loaded in one process


@register
class TimmFeatures(BaseModule):
    """A timm network's pooled features or, with `maps`, its last map."""

    def __init__(self, model_name: str, model_args: dict[str, Any], maps: bool = False) -> None:
        import timm

        super().__init__()
        self.net: Any = timm.create_model(model_name, num_classes=0, **model_args)
        self.maps = maps

    def forward(self, images: Tensor) -> tuple[Tensor]:
        if self.maps:
            maps = self.net.forward_features(images)
            return (maps.permute(0, 3, 1, 2) if getattr(self.net, 'output_fmt', None) == 'NHWC' else maps,)
        return (self.net(images),)


@register
class AlexNetFeatures(BaseModule):
    """torchvision's AlexNet up to its 4,096 features."""

    def __init__(self) -> None:
        import torchvision

        super().__init__()
        self.net = torchvision.models.alexnet()
        self.net.classifier[-1] = nn.Identity()

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.net(images),)


@register
class CosineClsHead(ClsHead):
    """logits = W normalise(V z + b) / temperature. With `hidden=None` there is no V."""

    def __init__(self, num_classes: int, in_channels: int, hidden: int | None, temperature: float, **more: Any) -> None:
        super().__init__(**more)
        self.project = nn.Linear(in_channels, hidden) if hidden else nn.Identity()
        self.classify = nn.Linear(hidden or in_channels, num_classes, bias=False)
        self.temperature = temperature

    def pre_logits(self, feats: tuple[Tensor, ...]) -> Tensor:
        return F.normalize(self.project(feats[-1]))

    def forward(self, feats: tuple[Tensor, ...]) -> Tensor:
        return self.classify(self.pre_logits(feats)) / self.temperature


@register
class SumClsHead(ClsHead):
    """The sum of several heads' logits."""

    def __init__(self, heads: list[dict[str, Any]], **more: Any) -> None:
        super().__init__(**more)
        self.heads = nn.ModuleList(MODELS.build(head) for head in heads)

    def forward(self, feats: tuple[Tensor, ...]) -> Tensor:
        return torch.stack([head(feats) for head in self.heads]).sum(0)

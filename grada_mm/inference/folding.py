"""A student's head as one linear layer, which is all the head that timm's networks have."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from grada_mm.inference.conversion import Inexpressible
from grada_mm.models.heads import LinearHead, MLPHead, TwoViewHead
from grada_mm.models.mmpretrain_parts import MMPretrainHead

_REASON = "since timm's networks end in one linear layer"


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor


def cosine_heads(head: nn.Module) -> int:
    """With none, folding is exact. With one it keeps every label, and with two, nearly every one."""
    return sum(type(module) is MLPHead for module in head.modules())


@torch.no_grad()
def fold(head: nn.Module, features: Callable[[], Tensor]) -> Affine:
    """A cosine head divides by the length of each image's embedding; the typical length over `features` stands in."""
    if type(head) is LinearHead:
        return Affine(head.weight.detach(), head.bias.detach())
    if type(head) is MMPretrainHead:
        layers = [module for module in head.modules() if not list(module.children())]
        layers = [layer for layer in layers if '.losses.' not in type(layer).__module__]
        if len(layers) != 1 or type(layers[0]) is not nn.Linear:
            raise Inexpressible(f'the head mmpretrain.{type(head.net).__name__}, {_REASON}')
        return Affine(layers[0].weight.detach(), layers[0].bias.detach())
    if type(head) is TwoViewHead:
        source, target = fold(head.source, features), fold(head.target, features)
        return Affine(source.weight + target.weight, source.bias + target.bias)
    if type(head) is not MLPHead:
        raise Inexpressible(f'the head {type(head).__name__}, {_REASON}')
    length = head.project(features()).norm(dim=1).median().clamp(min=1e-12)
    weight = head.classify.weight / (head.temperature * length)
    if isinstance(head.project, nn.Linear):
        return Affine(weight @ head.project.weight, weight @ head.project.bias)
    return Affine(weight, weight.new_zeros(len(weight)))

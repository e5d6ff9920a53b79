"""A student's network as an MMPretrain model: its config, and its weights under MMPretrain's names."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from grada_mm.inference.conversion import Inexpressible
from grada_mm.inference.folding import Affine
from grada_mm.inference.timm_export import architecture, with_classifier
from grada_mm.models.backbones import AlexNet, MMPretrainBackbone, TimmBackbone
from grada_mm.models.classifier import Classifier
from grada_mm.models.heads import BottleneckHead, LinearHead, MLPHead, TwoViewHead
from grada_mm.models.mmpretrain_parts import MMPretrainHead
from grada_mm.registry import MMPRETRAIN, accepted_by


class Part(NamedTuple):
    config: dict[str, Any]
    weights: dict[str, Tensor]
    is_stock: bool  # whether MMPretrain has it without mmpretrain_modules.py


def as_mmpretrain(student: Classifier, num_classes: int) -> Part:
    if whole := _timm_classifier(student, num_classes):
        return whole
    backbone, necks = _backbone(student), _necks(student)
    head = _head(student.head, student.recipe['head'], student.width, num_classes)
    neck_weights = student.neck.state_dict() if student.neck else {}
    return Part(
        {'type': 'ImageClassifier', 'backbone': backbone.config, 'neck': necks or None, 'head': head.config},
        _under('backbone', backbone.weights) | _under('neck', neck_weights) | _under('head', head.weights),
        backbone.is_stock and head.is_stock,
    )


def _timm_classifier(student: Classifier, num_classes: int) -> Part | None:
    """A timm backbone with a linear head is one of timm's own networks."""
    backbone, head = student.backbone, student.head
    if type(backbone) is not TimmBackbone or student.neck or type(head) is not LinearHead:
        return None
    name, arguments = architecture(student)
    weights = with_classifier(student, Affine(head.weight.detach(), head.bias.detach()))
    config = {'type': 'TimmClassifier', 'model_name': name, 'num_classes': num_classes, **arguments}
    return Part(config, weights, True) if weights else None


def _backbone(student: Classifier) -> Part:
    backbone, recipe = student.backbone, student.recipe['backbone']
    if type(backbone) is MMPretrainBackbone:
        return Part(_stock(recipe, backbone.net), backbone.net.state_dict(), True)
    if type(backbone) is AlexNet:
        return Part({'type': 'AlexNetFeatures'}, backbone.state_dict(), False)
    if type(backbone) is not TimmBackbone:
        raise Inexpressible(f'the backbone {recipe["type"]}, whose code is your own')
    name, arguments = architecture(student)
    config: dict[str, Any] = {'type': 'TimmFeatures', 'model_name': name, 'model_args': arguments}
    if student.neck and not hasattr(backbone.net, 'num_prefix_tokens'):
        config['maps'] = True
    return Part(config, backbone.state_dict(), False)


@torch.no_grad()
def _necks(student: Classifier) -> list[dict[str, Any]]:
    """The student's own, then the pooling that ours does unasked if maps are left."""
    if not student.neck and type(student.backbone) is not MMPretrainBackbone:
        return []
    size, given = student.normalise.size, student.recipe.get('neck', [])
    stages, configs = student.backbone.stages(torch.zeros(2, 3, size, size)), []
    for neck, recipe in zip(student.neck or [], [given] if isinstance(given, dict) else given, strict=True):
        if not recipe['type'].startswith(MMPRETRAIN):
            raise Inexpressible(f'the neck {recipe["type"]}, whose code is your own')
        configs.append(_stock(recipe, neck, in_channels=stages[-1].shape[1]))
        output = neck(stages)
        stages = (output,) if isinstance(output, Tensor) else tuple(output)
    return [*configs, {'type': 'GlobalAveragePooling'}] if stages[-1].ndim == 4 else configs


def _stock(recipe: dict[str, Any], part: nn.Module, **sizes: int) -> dict[str, Any]:
    """The config of one of MMPretrain's own parts, with the sizes that we filled in. A loss is only for training."""
    given = {key: value for key, value in recipe.items() if key not in ('type', 'loss')}
    return {'type': recipe['type'].removeprefix(MMPRETRAIN)} | accepted_by(type(part), **sizes) | given


def _head(head: nn.Module, recipe: dict[str, Any], width: int, num_classes: int) -> Part:
    sizes = {'num_classes': num_classes, 'in_channels': width}
    if type(head) is MMPretrainHead:
        return Part(_stock(recipe, head.net, **sizes), head.net.state_dict(), True)
    if type(head) is LinearHead:
        return Part({'type': 'LinearClsHead', **sizes}, _under('fc', head.state_dict()), True)
    if type(head) is MLPHead:
        hidden = head.project.out_features if isinstance(head.project, nn.Linear) else None
        config = {'type': 'CosineClsHead', **sizes, 'hidden': hidden, 'temperature': head.temperature}
        return Part(config, head.state_dict(), False)
    if type(head) is BottleneckHead:
        first, norm, _, last = (layer.state_dict() for layer in head.layers)
        layers = {'mid_channels': [len(first['bias'])], 'norm_cfg': {'type': 'BN1d'}}
        weights = _under('layers.0.fc', first) | _under('layers.0.norm', norm) | _under('layers.1.fc', last)
        return Part({'type': 'StackedLinearClsHead', **sizes, **layers}, weights, True)
    if type(head) is TwoViewHead:
        source, target = (_head(view, recipe['view'], width, num_classes) for view in (head.source, head.target))
        weights = _under('heads.0', source.weights) | _under('heads.1', target.weights)
        return Part({'type': 'SumClsHead', 'heads': [source.config, target.config]}, weights, False)
    raise Inexpressible(f'the head {type(head).__name__}, which has no counterpart there')


def _under(prefix: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f'{prefix}.{key}': value for key, value in weights.items()}

"""Backbones: normalised images in, one feature vector for each out."""

from functools import partial
from typing import Any

import timm
import torch
import torchvision
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from grada_mm.errors import GradaError, unknown
from grada_mm.models.class_token import shorten_last_block
from grada_mm.models.mmpretrain_parts import build_part, initialise
from grada_mm.models.weights import are_skipped, check_loaded, loading_weights, student_backbone, weights_tag
from grada_mm.registry import MMPRETRAIN, MODELS, accepted_by
from grada_mm.utils.hardware import Hardware, memory

_SIZE_ERRORS = (AssertionError, RuntimeError, ValueError, ZeroDivisionError)
_PREFIX_HINT = "Check init_cfg's prefix: it is 'backbone' for MMPretrain's files, and 'backbone.net' for a student.pth."


class Backbone(nn.Module):
    """`pretrained` is True for the published weights, False for random ones, or the path of a weights file."""

    net: Any
    width: int
    tag: str  # names the initial weights in results
    mean: tuple[float, ...] = IMAGENET_DEFAULT_MEAN
    std: tuple[float, ...] = IMAGENET_DEFAULT_STD

    def stages(self, images: Tensor) -> tuple[Tensor, ...]:
        """What a neck gets."""
        return (self(images),)

    def layer_depths(self) -> dict[str, int]:
        """Each parameter's layer from 0, for layer-wise decay. By default, a layer is a child of the network's."""
        children = {name: '.'.join(name.split('.')[:2]) for name, _ in self.named_parameters()}
        order = list(dict.fromkeys(children.values()))
        return {name: order.index(child) for name, child in children.items()}


def use_fused_attention(network: nn.Module, is_fused: bool) -> None:
    for module in network.modules():
        if hasattr(module, 'fused_attn'):
            module.fused_attn = is_fused  # type: ignore[assignment]


def _measure_width(backbone: Backbone, input_size: int, published_size: int | None = None) -> int:
    """By a pass, which also finds a network that does not take this size."""
    backbone.eval()
    try:
        with torch.no_grad():
            features = backbone(torch.zeros(1, 3, input_size, input_size))
    except _SIZE_ERRORS as error:
        if published_size in (None, input_size) or memory.is_exhausted(error):
            raise GradaError(f'{backbone.tag} does not run on images of {input_size} px: {error}') from error
        raise _wrong_size(backbone.tag, input_size, published_size) from error
    backbone.train()
    return features.shape[1]


def _wrong_size(name: str, size: int, needed: int | None) -> GradaError:
    return GradaError(
        f'{name} does not take images of {size} px; it needs {needed} px. Set train_dataloader.resize and '
        f'train_dataloader.crop to that, or input_size beside the backbone, as in model.student.input_size={needed}.'
    )


def _create_resized(name: str, pretrained: bool | str, options: dict[str, Any], published_size: int) -> Any:
    """Some networks cannot be built at another size, and some have published weights that fit one size alone."""
    try:
        return _create_timm(name, pretrained, options)
    except _SIZE_ERRORS as error:
        is_misfit = pretrained is True and 'size mismatch' in str(error)
        if is_misfit or isinstance(error, AssertionError | ZeroDivisionError):
            raise _wrong_size(name, options['img_size'], published_size) from error
        raise


def _create_timm(name: str, pretrained: bool | str, options: dict[str, Any]) -> Any:
    create = partial(timm.create_model, name, num_classes=0, **options)
    if not isinstance(pretrained, str):
        return create(pretrained=pretrained)
    if (state := student_backbone(pretrained)) is not None:
        net = create(pretrained=False)
        net.load_state_dict(state)
        return net
    overlay = {'file': pretrained, 'custom_load': pretrained.endswith('.npz')}
    create = partial(create, pretrained=True, pretrained_cfg_overlay=overlay)
    net = create()
    check_loaded(net, create, 'It must hold the weights of this very network, under their names in timm.')
    return net


@MODELS.register_module()
class TimmBackbone(Backbone):
    """Any timm model, pooled as its authors pool it, with its tag's own mean and deviation.

    The early stages, up to a stride of `frozen_stride`, keep their weights.
    """

    def __init__(
        self,
        name: str,
        input_size: int,
        pretrained: bool | str = True,
        model_args: dict[str, Any] | None = None,
        frozen_stride: int = 0,
    ) -> None:
        super().__init__()
        options, published = dict(model_args or {}), None
        if ':' not in name:
            if not timm.is_model(name):
                raise unknown('timm model', name, timm.list_pretrained())
            try:
                published = timm.models.get_pretrained_cfg(name)
            except RuntimeError as error:
                raise unknown('timm weights', name, timm.list_pretrained(f'{name.partition(".")[0]}.*')) from error
            if published and published.fixed_input_size:
                options.setdefault('img_size', input_size)
        self.tag = weights_tag(name, pretrained)
        with loading_weights(name, pretrained):
            if published and options.get('img_size') not in (None, published.input_size[-1]):
                net = _create_resized(name, pretrained, options, published.input_size[-1])
            else:
                net = _create_timm(name, pretrained, options)
        if ':' in name and net.pretrained_cfg.get('fixed_input_size') and hasattr(net, 'set_input_size'):
            net.set_input_size(img_size=(input_size, input_size))  # a hub or directory model, built at its own size
        self.net = net
        if Hardware().is_cpu:  # where plain products train almost twice as fast as the fused kernel
            use_fused_attention(net, False)
        shorten_last_block(net)
        self.width = _measure_width(self, input_size, net.pretrained_cfg['input_size'][-1])
        self.mean, self.std = net.pretrained_cfg['mean'], net.pretrained_cfg['std']
        if frozen_stride:
            self._freeze_early_layers(frozen_stride)

    def _freeze_early_layers(self, stride: int) -> None:
        early = [stage['module'] for stage in getattr(self.net, 'feature_info', ()) if stage['reduction'] <= stride]
        names = [name for name, _ in self.net.named_parameters()]
        inside = [place for place, name in enumerate(names, 1) if early and name.startswith(f'{early[-1]}.')]
        for name in names[: max(inside, default=0)]:
            self.net.get_parameter(name).requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)

    def stages(self, images: Tensor) -> tuple[Tensor, ...]:
        """The last map. A model of tokens has none, and gives its pooled features."""
        if hasattr(self.net, 'num_prefix_tokens'):
            return super().stages(images)
        maps = self.net.forward_features(images)
        return (maps.permute(0, 3, 1, 2) if getattr(self.net, 'output_fmt', None) == 'NHWC' else maps,)

    def layer_depths(self) -> dict[str, int]:
        if not hasattr(self.net, 'group_matcher'):
            return super().layer_depths()
        depths = timm.models.group_parameters(self.net, self.net.group_matcher(coarse=False), reverse=True)
        return {f'net.{name}': depth for name, depth in depths.items()}


@MODELS.register_module()
class AlexNet(Backbone):
    """torchvision's AlexNet up to its 4,096 features. timm has none."""

    width = 4096

    def __init__(self, input_size: int, pretrained: bool | str = True) -> None:
        super().__init__()
        self.tag = weights_tag('alexnet.tv_in1k', pretrained)
        with loading_weights(self.tag, pretrained):
            self.net = torchvision.models.alexnet(weights='IMAGENET1K_V1' if pretrained is True else None)
            if isinstance(pretrained, str):
                self.net.load_state_dict(torch.load(pretrained, weights_only=True))
        self.net.classifier[-1] = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)


class MMPretrainBackbone(Backbone):
    """Pools the last output of one of MMPretrain's backbones, whose `init_cfg` supplies any weights."""

    def __init__(self, config: dict[str, Any], input_size: int) -> None:
        super().__init__()
        initial = config.get('init_cfg') or []
        entries = [initial] if isinstance(initial, dict) else initial
        checkpoint = next((entry['checkpoint'] for entry in entries if 'checkpoint' in entry), False)
        self.tag = weights_tag(config['type'], checkpoint)

        def build() -> nn.Module:
            net = build_part('backbones', config)
            with loading_weights(self.tag, bool(checkpoint)):
                initialise(net)
            return net

        self.net = build()
        if checkpoint and not are_skipped.get():
            with loading_weights(self.tag, True):
                check_loaded(self.net, build, _PREFIX_HINT)
        self.width = _measure_width(self, input_size)

    def forward(self, images: Tensor) -> Tensor:
        output = self.net(images)[-1]
        return output.mean((2, 3)) if output.ndim == 4 else output

    def stages(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.net(images))

    def layer_depths(self) -> dict[str, int]:
        if not hasattr(self.net, 'get_layer_depth'):
            return super().layer_depths()
        return {f'net.{name}': self.net.get_layer_depth(name)[0] for name, _ in self.net.named_parameters()}


def build_backbone(config: dict[str, Any], input_size: int) -> Backbone:
    if config['type'].startswith(MMPRETRAIN):
        return MMPretrainBackbone(config, input_size)
    if are_skipped.get():
        config = config | accepted_by(MODELS.get(config['type']), pretrained=False)
    return MODELS.build(config, default_args={'input_size': input_size})

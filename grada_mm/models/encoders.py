"""Frozen foundation encoders. They are no part of a checkpoint, and load only when a feature is not yet cached."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import timm
import torch
import torch.nn.functional as F
import xxhash
from timm.models import VisionTransformer
from torch import Tensor, nn

from grada_mm.errors import GradaError
from grada_mm.models.backbones import Backbone, TimmBackbone, use_fused_attention
from grada_mm.models.classifier import Classifier, Normalise
from grada_mm.models.patches import multiply_patches
from grada_mm.models.weights import weights_tag
from grada_mm.registry import MODELS

_GRID_CHANNELS = 128  # kept of each cell: a ViT's channels are alike, and more add nothing
_POOLING_ARGUMENTS: dict[str, dict[str, Any]] = {'token': {}, 'mean': {'global_pool': 'avg', 'fc_norm': False}}
HUB_PREFIX, LOCAL_PREFIX = 'hf-hub:', 'local-dir:'


@dataclass
class Encoder:
    """A frozen network whose features the teacher uses. A subclass implements `network` and is registered in MODELS.

    Args:
        name: Identifies the network.
        input_size: The side, in pixels, to which images are resized.
        pretrained: True for the published weights, False for random ones, or a local path.
    """

    relative_cost: ClassVar[int] = 1  # the cascade runs encoders in increasing order of it

    name: str
    input_size: int = 224
    pretrained: bool | str = True

    @property
    def tag(self) -> str:
        return weights_tag(self.name, self.pretrained)

    @property
    def key(self) -> str:
        """Identifies the features in the cache. A replaced weights file gives another key."""
        paths = [Path(self.pretrained)] if isinstance(self.pretrained, str) else []
        paths += [Path(self.name.removeprefix(LOCAL_PREFIX))] if self.name.startswith(LOCAL_PREFIX) else []
        files = [file for path in paths if path.exists() for file in (path, *sorted(path.glob('*')))]
        return json.dumps([type(self).__name__, asdict(self), [file.stat().st_mtime_ns for file in files]])

    def network(self) -> nn.Module:
        """Build the module that maps uint8 RGB images, (N, 3, input_size, input_size), to features, (N, D)."""
        raise NotImplementedError

    def normalize_features(self, features: Tensor) -> Tensor:
        """Map the network's output to the unit vectors that the teacher uses."""
        return F.normalize(features)

    @property
    def has_text_encoder(self) -> bool:
        """Whether `encode_text` is implemented, so that class names give zero-shot logits."""
        return False

    def encode_text(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors that are comparable with the leading columns of the normalized features."""
        raise NotImplementedError

    def list_backbones(self) -> dict[str, dict[str, Any]]:
        """The configs of the student backbones whose outputs the features contain, by the name of their pooling."""
        return {}

    def select_backbone_features(self, features: Tensor, pooling: str) -> Tensor:
        """The columns of the network's output that the backbone with this `pooling` computes."""
        return features

    def load_backbone_weights(self, backbone: Backbone) -> None:
        """Copy the encoder's weights into a backbone that `list_backbones` names."""
        raise NotImplementedError


def digest_network(settings: list[Any], network: nn.Module, *arrays: np.ndarray) -> str:
    """A cache key for what depends on these settings, weights and arrays."""
    hasher = xxhash.xxh3_128(json.dumps(settings).encode())
    for array in (*arrays, *(value.cpu().numpy() for value in network.state_dict().values())):
        hasher.update(array.tobytes())
    return hasher.hexdigest()


class BackboneEncoder(Encoder):
    """A classifier's backbone, with its weights as they stand."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__(classifier.backbone.tag, classifier.normalise.size)
        self._recipe = classifier.recipe['backbone']
        self._network = nn.Sequential(classifier.normalise, classifier.backbone)

    @property
    def key(self) -> str:
        return digest_network([self.input_size, self._recipe], self._network)

    def network(self) -> nn.Module:
        return self._network


class _WithPatches(nn.Module):
    """A ViT's class token, the mean of its patch tokens, and their first channels pooled to `grid` cells a side."""

    def __init__(self, net: VisionTransformer, grid: int) -> None:
        super().__init__()
        self.net, self.grid = net, grid

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.net.forward_features(images)
        patches = tokens[:, self.net.num_prefix_tokens :]
        maps = patches[..., :_GRID_CHANNELS].mT.unflatten(2, self.net.patch_embed.grid_size)
        return torch.cat([tokens[:, 0], patches.mean(1), F.adaptive_avg_pool2d(maps, self.grid).flatten(1)], 1)


@MODELS.register_module()
@dataclass
class TimmEncoder(Encoder):
    """Any timm model, by its name, `hf-hub:REPOSITORY` or `local-dir:DIRECTORY`.

    Args:
        grid: For a ViT, also use its patch tokens, pooled to this many cells a side. They encode the layout.
    """

    grid: int = 0

    def network(self) -> nn.Module:
        backbone = self._build_backbone('mean' if self.grid else 'token')  # token pooling skips the last patch tokens
        use_fused_attention(backbone, True)  # which is slower only in the backward pass
        multiply_patches(backbone)
        body = _WithPatches(backbone.net, self.grid) if self.grid else backbone
        return nn.Sequential(Normalise(self.input_size, backbone.mean, backbone.std), body)

    def normalize_features(self, features: Tensor) -> Tensor:
        if not self.grid:
            return F.normalize(features)
        token, _, cells = self._split_features(features)
        return torch.cat([F.normalize(token), F.normalize(cells)], 1) / 2**0.5

    def list_backbones(self) -> dict[str, dict[str, Any]]:
        config = {'type': 'TimmBackbone', 'name': self.name, 'pretrained': self.pretrained}
        poolings = _POOLING_ARGUMENTS if self.grid else ['token']
        return {pooling: config | {'model_args': _POOLING_ARGUMENTS[pooling]} for pooling in poolings}

    def select_backbone_features(self, features: Tensor, pooling: str) -> Tensor:
        return self._split_features(features)[list(_POOLING_ARGUMENTS).index(pooling)] if self.grid else features

    def load_backbone_weights(self, backbone: Backbone) -> None:
        backbone.load_state_dict(self._build_backbone('token').state_dict())

    def _build_backbone(self, pooling: str) -> TimmBackbone:
        if self.grid and not timm.models.is_model_in_modules(self.name, ['vision_transformer', 'deit']):
            raise GradaError(f'grid={self.grid} needs a plain ViT, and {self.name} is none. Set grid=0 beside it.')
        with torch.random.fork_rng([]):
            torch.manual_seed(0)  # so that random weights too are the same for every cached feature
            return TimmBackbone(self.name, self.input_size, self.pretrained, _POOLING_ARGUMENTS[pooling])

    def _split_features(self, features: Tensor) -> tuple[Tensor, ...]:
        total, cells = features.shape[1], self.grid**2
        width = max(total // (2 + cells), (total - cells * _GRID_CHANNELS) // 2)  # a narrow ViT has fewer channels
        return features.split([width, width, total - 2 * width], 1)

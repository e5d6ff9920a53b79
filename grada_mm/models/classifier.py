"""A backbone and a head, from raw pixels to logits: the shape of every student and of GraDA's teacher."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from grada_mm.models.backbones import build_backbone
from grada_mm.models.batch_norm import normalising_apart
from grada_mm.models.heads import build_head
from grada_mm.models.mmpretrain_parts import build_part
from grada_mm.models.narrow_conv import mend_narrow_convolutions
from grada_mm.models.neck import Neck
from grada_mm.models.precision import in_fp32
from grada_mm.registry import MODELS
from grada_mm.utils.hardware import memory_format


class Normalise(nn.Module):
    """From RGB values of 0 to 255, of any square size, to a network's input."""

    mean: Tensor
    std: Tensor

    def __init__(self, size: int, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.size = size
        self.register_buffer('mean', 255 * torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer('std', 255 * torch.tensor(std).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        # Three values broadcast ten times slower over channels-last pixels on a CPU than a whole row of them does.
        mean, std = (
            values.expand(1, 3, 1, images.shape[-1]).contiguous(memory_format=torch.channels_last)
            for values in (self.mean, self.std)
        )
        images = (images.float() - mean) / std
        if images.shape[-1] != self.size:
            images = F.interpolate(images, self.size, mode='bilinear', antialias=images.shape[-1] > self.size)
        return images.contiguous(memory_format=memory_format(images.device))


@MODELS.register_module()
class Classifier(nn.Module):
    """`input_size` is the side at which the backbone sees a crop; by default, the crop's own.

    As in MMPretrain, the head's config may name a `loss`, which takes the place of cross-entropy.
    """

    def __init__(
        self,
        backbone: dict[str, Any],
        head: dict[str, Any],
        num_classes: int,
        input_size: int,
        neck: dict[str, Any] | list[dict[str, Any]] | None = None,
    ) -> None:
        super().__init__()
        self.recipe: dict[str, Any] = {'backbone': backbone, 'head': head} | ({'neck': neck} if neck else {})
        self.backbone = build_backbone(backbone, input_size)
        self.normalise = Normalise(input_size, self.backbone.mean, self.backbone.std)
        self.neck = Neck([neck] if isinstance(neck, dict) else neck, self.backbone, input_size) if neck else None
        self.width = self.neck.width if self.neck else self.backbone.width
        self.head = build_head({key: value for key, value in head.items() if key != 'loss'}, self.width, num_classes)
        self.criterion = _build_loss(head['loss'], num_classes) if head.get('loss') else None
        mend_narrow_convolutions(self)
        self.has_used_criterion = False
        self._compiled: Callable[[Tensor], Tensor] | None = None

    def compile_training(self, mode: str) -> None:
        """Compile the backbone for training only: evaluation's ragged batches would compile again and again."""
        self._compiled = torch.compile(self._features, mode=mode, dynamic=False)

    def _features(self, images: Tensor) -> Tensor:
        images = self.normalise(images)
        return self.neck(self.backbone.stages(images)) if self.neck else self.backbone(images)

    def features(self, images: Tensor) -> Tensor:
        return self._compiled(images) if self._compiled and self.training else self._features(images)

    def joint_features(self, *batches: Tensor) -> tuple[Tensor, ...]:
        """The features of several batches from one pass, which also share its BatchNorm statistics."""
        return self.features(torch.cat(batches)).split([len(batch) for batch in batches])

    def separate_features(self, *batches: Tensor) -> tuple[Tensor, ...]:
        """The features of several batches, each under BatchNorm statistics of its own.

        A CPU takes them in one pass, since it spends a fifth of a small batch's time on moving the weights.
        """
        if self._compiled or not batches[0].is_cpu:
            return tuple(map(self.features, batches))
        with normalising_apart(self, [len(batch) for batch in batches]):
            return self.joint_features(*batches)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))

    @in_fp32
    def loss(self, logits: Tensor, targets: Tensor, mask: Tensor | None = None) -> Tensor:
        """The mean loss on class numbers or soft labels, over the images in `mask`."""
        count = len(logits) if mask is None else mask.sum().clamp_min(1)
        if self.criterion is not None:
            self.has_used_criterion = True
            return self.criterion(logits, targets, weight=mask, avg_factor=count)
        if mask is None:
            return F.cross_entropy(logits, targets)
        return (F.cross_entropy(logits, targets, reduction='none') * mask).sum() / count


def _build_loss(config: dict[str, Any], num_classes: int) -> Any:
    """MMPretrain's losses need no prefix here, so that a head's config can be copied from theirs."""
    if config['type'] in MODELS.module_dict:
        return MODELS.build(config)
    return build_part('losses', config, num_classes=num_classes)

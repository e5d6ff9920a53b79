"""A pipeline of MMPretrain's transforms in place of a view. It runs image by image on the CPU."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from mmengine import TRANSFORMS, DefaultScope
from torch import Tensor

from grada_mm.errors import GradaError, unknown
from grada_mm.registry import MMPRETRAIN
from grada_mm.utils import compat
from grada_mm.utils.process import seeded

Transforms = list[dict[str, Any]]
_DONE_BY_THE_LOADER = ('LoadImageFromFile', 'PackInputs')


class Pipeline:
    """Gets each image as the cache holds it, at `resize` pixels, in the BGR order that the transforms expect."""

    def __init__(self, configs: Transforms, crop: int) -> None:
        self.crop = crop
        kept = [config for config in configs if config['type'].rpartition('.')[2] not in _DONE_BY_THE_LOADER]
        self.transforms = [_build(config) for config in kept]

    def __call__(self, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        """From (N, H, W, 3) to (N, 3, crop, crop), as a view does."""
        with seeded(int(rng.integers(2**32))):  # the transforms draw from the global generators
            images = np.stack([self._transform(image) for image in pixels.cpu().numpy()])
        return torch.from_numpy(images).to(pixels.device).permute(0, 3, 1, 2)

    def _transform(self, image: np.ndarray) -> np.ndarray:
        sample = {'img': image[..., ::-1].copy(), 'img_shape': image.shape[:2], 'ori_shape': image.shape[:2]}
        for transform in self.transforms:
            sample = transform(sample)
        result = np.asarray(sample['img'])
        if result.shape != (self.crop, self.crop, 3):
            raise GradaError(
                f'train_dataloader.pipeline gives images shaped {result.shape}, and train_dataloader.crop is '
                f'{self.crop}. End it with a crop or a resize to that size.'
            )
        return result[..., ::-1].clip(0, 255).round().astype(np.uint8)


def _build(config: dict[str, Any]) -> Any:
    compat.import_mmpretrain('datasets')
    known = [*TRANSFORMS.children['mmpretrain'].module_dict, *TRANSFORMS.module_dict]
    name = config['type'].removeprefix(MMPRETRAIN)
    if name not in known:
        raise unknown('transform', name, known)
    if name.endswith('Normalize'):
        raise GradaError(f'train_dataloader.pipeline cannot hold {name}: each network normalises its own input.')
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        try:
            return TRANSFORMS.build({**config, 'type': name})
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            raise GradaError(f'The transform {name} cannot be built: {error}') from error


def build_pipelines(
    setting: Transforms | dict[str, Transforms] | None, crop: int, default_view: str, views: Collection[str]
) -> dict[str, Pipeline]:
    """By the name of the view that each replaces. A list stands for the default view; `views` are those in use."""
    by_view = {} if setting is None else setting if isinstance(setting, dict) else {default_view: setting}
    for view in by_view.keys() - set(views):
        raise GradaError(
            f'train_dataloader.pipeline would have no effect: this method draws no {view!r} view. '
            f'Its views are {sorted(views)}, and the pipeline may be a dict by view.'
        )
    return {view: Pipeline(configs, crop) for view, configs in by_view.items()}

"""Images that a program holds in memory."""

from typing import Any

import numpy as np
from PIL import Image

from grada_mm.datasets.images import Picture
from grada_mm.errors import GradaError


def is_array(item: object) -> bool:
    """A NumPy array or a tensor, but not a column of pandas."""
    return hasattr(item, 'ndim') and hasattr(item, 'dtype') and not hasattr(item, 'iloc')


def as_picture(item: Any) -> Picture:
    """A PIL image as it is; an array or tensor, grey or RGB(A) with its channels first or last, as (H, W[, C])."""
    if isinstance(item, Image.Image):
        return item
    if not is_array(item):
        raise GradaError(f'An image is a path, bytes, a PIL image, an array or a tensor, not {type(item).__name__}.')
    if hasattr(item, 'detach'):
        item = item.detach().cpu()
        item = item.float() if item.is_floating_point() else item
    values = np.asarray(item)
    if values.ndim == 3 and values.shape[0] in (1, 3, 4) and values.shape[2] not in (1, 3, 4):
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    is_image = values.ndim == 2 or (values.ndim == 3 and values.shape[2] in (3, 4))
    if not is_image or not values.size or values.dtype.kind not in 'buif':
        raise GradaError(
            f'An array of {values.dtype} shaped {values.shape} is not an image. '
            'Expected numbers shaped (H, W), (H, W, 3) or (3, H, W).'
        )
    return values.astype(np.uint8) * 255 if values.dtype == bool else values

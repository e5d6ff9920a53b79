"""Image files for the benchmarks, so that none needs a dataset."""

from pathlib import Path

import numpy as np
from PIL import Image


def write_domain(folder: Path, images: int, classes: int, seed: int, side: int, large_every: int = 0) -> Path:
    """Smooth noise as JPEG in class folders. Every `large_every`-th image is a 12-megapixel one."""
    rng = np.random.default_rng(seed)
    for number in range(images):
        size = (4000, 3000) if large_every and number % large_every == 0 else (side, side)
        path = folder / f'class_{number % classes}' / f'{number}.jpg'
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 256, (size[1] // 8, size[0] // 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR).save(path, quality=85)
    return folder

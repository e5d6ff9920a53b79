"""Augmentation of whole uint8 batches on their device. Every image has its own random draw."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2 import functional as TF

from grada_mm.errors import require_number, unknown

GREY = 127


def _like(values: np.ndarray, images: Tensor) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32, device=images.device)


def _warp(images: Tensor, matrices: np.ndarray, size: int, padding: str) -> Tensor:
    """Sample each image through its own affine map, in coordinates from -1 to 1."""
    centres = (2 * np.arange(size)[:, None] + 1) / size - 1
    across, down = centres * matrices[:, None, :, 0] + matrices[:, None, :, 2], centres * matrices[:, None, :, 1]
    # The grid of `F.affine_grid`. Adding (x, y) pairs as complex numbers is over ten times as fast on a CPU.
    columns, rows = torch.view_as_complex(_like(np.stack([across, down]), images))
    grid = torch.view_as_real(rows[:, :, None] + columns[:, None])
    return F.grid_sample(images.float(), grid, padding_mode=padding, align_corners=False).round_().to(torch.uint8)


def _blend(images: Tensor, other: Tensor | float, level: np.ndarray) -> Tensor:
    factor = _like(0.05 + 0.9 * np.abs(level), images).view(-1, 1, 1, 1)
    return (other + factor * (images.float() - other)).round_().to(torch.uint8)


def _grey(images: Tensor) -> Tensor:
    return TF.rgb_to_grayscale(images).float()


def _affine(entries: Callable[[np.ndarray], dict[tuple[int, int], np.ndarray]]) -> Callable[..., Tensor]:
    def operation(images: Tensor, level: np.ndarray) -> Tensor:
        matrices = np.tile(np.eye(2, 3), (len(images), 1, 1))
        for (row, column), values in entries(level).items():
            matrices[:, row, column] = values
        return _warp(images, matrices, images.shape[-1], 'zeros')

    return operation


def _rotation(level: np.ndarray) -> dict[tuple[int, int], np.ndarray]:
    angle = np.radians(30 * level)
    return {(0, 0): np.cos(angle), (0, 1): -np.sin(angle), (1, 0): np.sin(angle), (1, 1): np.cos(angle)}


def _posterize(images: Tensor, level: np.ndarray) -> Tensor:
    dropped = _like(4 - np.floor(4 * np.abs(level)), images).to(torch.uint8).view(-1, 1, 1, 1)
    return images >> dropped << dropped


def _solarize(images: Tensor, level: np.ndarray) -> Tensor:
    return torch.where(images >= _like(256 * (1 - np.abs(level)), images).view(-1, 1, 1, 1), 255 - images, images)


# FixMatch's pool. Each takes images and, for each image, a signed level from -1 to 1.
OPERATIONS: dict[str, Callable[[Tensor, np.ndarray], Tensor]] = {
    'identity': lambda images, level: images,
    'autocontrast': lambda images, level: TF.autocontrast(images),
    'equalize': lambda images, level: TF.equalize(images.contiguous()),
    'brightness': lambda images, level: _blend(images, 0.0, level),
    'colour': lambda images, level: _blend(images, _grey(images), level),
    'contrast': lambda images, level: _blend(images, _grey(images).mean((1, 2, 3), keepdim=True), level),
    'sharpness': lambda images, level: _blend(images, TF.adjust_sharpness(images, 0.0).float(), level),
    'posterize': _posterize,
    'solarize': _solarize,
    'rotate': _affine(_rotation),
    'shear_x': _affine(lambda level: {(0, 1): 0.3 * level}),
    'shear_y': _affine(lambda level: {(1, 0): 0.3 * level}),
    'translate_x': _affine(lambda level: {(0, 2): 0.6 * level}),
    'translate_y': _affine(lambda level: {(1, 2): 0.6 * level}),
}


def rand_augment(images: Tensor, rng: np.random.Generator, cutout: int = 16) -> Tensor:
    """Two operations, each applied half the time, then a grey square. Changes `images` in place."""
    count, size = len(images), images.shape[-1]
    for _ in range(2):
        choices = np.where(rng.random(count) < 0.5, rng.integers(len(OPERATIONS), size=count), 0)
        levels = rng.integers(1, 11, count) / 10 * rng.choice([-1, 1], count)
        for number, operation in enumerate(OPERATIONS.values()):
            rows = np.flatnonzero(choices == number)
            if number and len(rows):
                index = torch.as_tensor(rows, device=images.device)
                images[index] = operation(images[index], levels[rows])
    squares = (rng.integers(size, size=(2, count, 1)) + np.arange(cutout) - cutout // 2).clip(0, size - 1)
    down, across = torch.as_tensor(squares, device=images.device)
    images[torch.arange(count, device=images.device)[:, None, None], :, down[:, :, None], across[:, None]] = GREY
    return images


@dataclass(frozen=True)
class Jitter:
    """The magnitude of each transform of the `jitter` view. 0 disables a transform."""

    scale: float = 0.41  # half the range of the logarithm of the zoom; it also bounds the change of aspect ratio
    rotation: float = 15.0  # degrees
    translation: float = 0.06  # fraction of the side
    color: float = 0.4  # relative change of saturation; it also bounds the tint and the probability of grayscale
    brightness: float = 0.4  # relative change of contrast; it also bounds the change of brightness
    blur: float = 0.12  # probability of each of three downsampling factors

    def __post_init__(self) -> None:
        for name, magnitude in vars(self).items():
            require_number(f'model.jitter.{name}', magnitude, 180 if name == 'rotation' else 1)

    def sample_affine_matrices(self, is_flipped: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One 2x3 matrix for each image. Zooming in is more likely than zooming out, which needs padding."""
        count = len(is_flipped)
        side = np.exp(self.scale * rng.uniform(-1.45, 0.55, count))
        aspect = np.exp(self.scale * rng.uniform(-0.37, 0.37, count))
        matrices = np.zeros((count, 2, 3))
        for (row, column), values in _rotation(self.rotation / 30 * rng.uniform(-1, 1, count)).items():
            matrices[:, row, column] = values
        matrices[:, :, 0] *= (np.where(is_flipped, -side, side) * aspect)[:, None]
        matrices[:, :, 1] *= (side / aspect)[:, None]
        matrices[:, :, 2] = 2 * self.translation * rng.uniform(-1, 1, (count, 2))
        return matrices

    def apply_photometric(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """Change what another camera would: saturation, contrast, brightness, tint and sharpness."""
        count, size = len(images), images.shape[-1]

        def sample_factors(magnitude: float, channels: int = 1) -> Tensor:
            return _like(rng.uniform(1 - magnitude, 1 + magnitude, (count, channels, 1, 1)), images)

        pixels = images.float().contiguous()
        grey = pixels.mean(1, keepdim=True)
        saturation = sample_factors(self.color) * _like(rng.random((count, 1, 1, 1)) >= self.color / 2, images)
        pixels = grey.mean((2, 3), keepdim=True).lerp(grey.lerp(pixels, saturation), sample_factors(self.brightness))
        pixels *= sample_factors(0.75 * self.brightness) * sample_factors(self.color / 4, 3)
        for factor in (2, 4, 8):
            if len(rows := np.flatnonzero(rng.random(count) < self.blur)):
                coarse = F.adaptive_avg_pool2d(pixels[rows], max(1, size // factor))
                pixels[rows] = F.interpolate(coarse, size, mode='bilinear')
        return pixels.clamp_(0, 255).round_().to(torch.uint8)


@dataclass(frozen=True)
class Views:
    """`weak` is a random crop and `zoom` a random resized crop; `strong` and `strong_zoom` add RandAugment.

    `jitter` zooms in or out, shifts and turns an image a little, and changes its colours and sharpness.
    """

    crop: int
    flip: bool = True
    min_area: float = 0.08
    jitter: Jitter = Jitter()

    def __call__(self, name: str, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        """From (N, H, W, 3) to (N, 3, crop, crop)."""
        crops = {'weak': self._crop, 'zoom': self._zoom, 'strong': self._crop, 'strong_zoom': self._zoom}
        crops['jitter'] = self._jitter
        if name not in crops:
            raise unknown('view', name, crops)
        images = crops[name](pixels, (rng.random(len(pixels)) < 0.5) & self.flip, rng)
        images = rand_augment(images, rng) if name.startswith('strong') else images
        return images.contiguous(memory_format=torch.channels_last)

    def _crop(self, pixels: Tensor, flipped: np.ndarray, rng: np.random.Generator) -> Tensor:
        count, size = pixels.shape[:2]
        rows, columns = rng.integers(size - self.crop + 1, size=(2, count, 1)) + np.arange(self.crop)
        columns = np.where(flipped[:, None], columns[:, ::-1], columns)
        starts = torch.as_tensor((np.arange(count)[:, None] * size + rows) * size, device=pixels.device)
        flat = starts[:, :, None] + torch.as_tensor(columns, device=pixels.device)[:, None, :]
        return pixels.reshape(-1, 3).index_select(0, flat.flatten()).view(*flat.shape, 3).permute(0, 3, 1, 2)

    def _jitter(self, pixels: Tensor, flipped: np.ndarray, rng: np.random.Generator) -> Tensor:
        matrices = self.jitter.sample_affine_matrices(flipped, rng)
        return self.jitter.apply_photometric(_warp(pixels.permute(0, 3, 1, 2), matrices, self.crop, 'border'), rng)

    def _zoom(self, pixels: Tensor, flipped: np.ndarray, rng: np.random.Generator) -> Tensor:
        count = len(pixels)
        area, ratio = rng.uniform(self.min_area, 1, count), np.exp(rng.uniform(-1, 1, count) * np.log(4 / 3))
        sides = np.sqrt(np.stack([area * ratio, area / ratio], 1)).clip(max=1)
        matrices = np.zeros((count, 2, 3))
        matrices[:, 0, 0], matrices[:, 1, 1] = np.where(flipped, -sides[:, 0], sides[:, 0]), sides[:, 1]
        matrices[:, :, 2] = rng.uniform(-1, 1, (count, 2)) * (1 - sides)
        return _warp(pixels.permute(0, 3, 1, 2), matrices, self.crop, 'border')

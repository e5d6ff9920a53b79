"""The embedded default: digits rendered from matplotlib's fonts, and scikit-learn's handwritten ones."""

import shutil
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw, ImageFont

from grada_mm.artifacts.files import cache_folder
from grada_mm.datasets.benchmarks import BENCHMARKS
from grada_mm.structures import random_for

_FONTS = (
    'DejaVuSans.ttf',
    'DejaVuSans-*',
    'DejaVuSansMono*',
    'DejaVuSerif.ttf',
    'DejaVuSerif-*',
    'STIXGeneral*',
    'cm[rst]*',
)


def digits_root() -> Path:
    """The folder with both domains, made on first use."""
    root = cache_folder('digits') / 'v1'
    with FileLock(root.with_suffix('.lock')):
        if not root.is_dir():
            partial = root.with_suffix('.partial')
            shutil.rmtree(partial, ignore_errors=True)
            _write_fonts(partial / 'fonts')
            _write_handwritten(partial / 'handwritten')
            partial.rename(root)
    return root


def _save(image: Image.Image, folder: Path, digit: int, number: int) -> None:
    (folder / str(digit)).mkdir(parents=True, exist_ok=True)
    image.save(folder / str(digit) / f'{number:04d}.png')


def _write_handwritten(folder: Path) -> None:
    from sklearn.datasets import load_digits

    digits = load_digits()
    for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        _save(Image.fromarray((pixels * 255 / 16).round().astype(np.uint8)), folder, digit, number)


def _write_fonts(folder: Path) -> None:
    from matplotlib import get_data_path

    shipped = Path(get_data_path(), 'fonts', 'ttf')
    files = sorted(file for pattern in _FONTS for file in shipped.glob(pattern) if file.stem != 'cmsy10')
    fonts = [ImageFont.truetype(file, 48) for file in files]
    rng = random_for('digits')
    for number in range(BENCHMARKS['digits'].domain('fonts').images):
        _save(_render(number % 10, fonts[rng.integers(len(fonts))], rng), folder, number % 10, number)


def _render(digit: int, font: ImageFont.FreeTypeFont, rng: np.random.Generator) -> Image.Image:
    """White on black, filling the height, with a random stroke, tilt, width and resolution."""
    canvas = Image.new('L', (96, 96))
    ImageDraw.Draw(canvas).text((48, 48), str(digit), 255, font, anchor='mm', stroke_width=int(rng.integers(3)))
    canvas = canvas.rotate(rng.uniform(-15, 15), Image.Resampling.BICUBIC)
    glyph = canvas.crop(canvas.getbbox())
    width = int(min(32, 32 * glyph.width / glyph.height * rng.uniform(0.8, 1.2)))
    image = Image.new('L', (32, 32))
    image.paste(glyph.resize((width, 32), Image.Resampling.BICUBIC), ((32 - width) // 2, 0))
    side = int(rng.integers(8, 25))
    return image.resize((side, side), Image.Resampling.BOX)

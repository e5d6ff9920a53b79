"""The one path from an image file to pixels, for training, testing, prediction and export."""

import io
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from itertools import batched
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from grada_mm.datasets.depth import Extent, Ranges, describe_ranges, extent_of, fit_ranges, kind_of, to_8_bits
from grada_mm.datasets.readers.archives import on_disk
from grada_mm.errors import GradaError
from grada_mm.utils.cores import cpu_count

MAX_PIXELS, MAX_DEEP_PIXELS = 256_000_000, 64_000_000
_LARGE_PIXELS = 16_000_000  # beyond this, threads take turns, so that memory does not grow with the cores
_STRIP_PIXELS = 4_000_000
_NEW_SUBFILE_TYPE = 254  # a TIFF tag, whose bits 0 and 2 mark a preview and a mask
_BIG_TIFF = 43  # in the third byte of the file
_large_turn = threading.Lock()
_JPEG = b'\xff\xd8\xff'  # opens every such file

ImageFile = str | bytes  # a path, or the content of a file
Picture = Image.Image | np.ndarray  # an array is (H, W) or (H, W, 3), of any type


class UnreadableImage(GradaError):
    def __init__(self, file: ImageFile, reason: str) -> None:
        super().__init__(f'Cannot read the image {file if isinstance(file, str) else "given as bytes"}: {reason}.')
        self.reason = reason


def decode(file: ImageFile, size: int, ranges: Ranges | None = None) -> np.ndarray:
    """The image as a viewer shows it, squeezed to `size` x `size` RGB."""
    with _opened(file, size) as picture:
        return to_pixels(picture, size, ranges)


def preview(file: ImageFile, side: int, ranges: Ranges | None = None) -> Image.Image:
    """The image as a viewer shows it, in its own proportions and at most `side` long."""
    with _opened(file, side) as picture:
        image = _upright_8_bits(picture, ranges)
        scale = min(1, side / max(image.size))
        return _resized(image, max(1, round(image.width * scale)), max(1, round(image.height * scale)))


def measure(image: ImageFile | Picture) -> Extent | None:
    """The values of a deep image. Of an 8-bit file, only the header is read."""
    if isinstance(image, str | bytes):
        with _opened(image, 1) as picture:
            return measure(picture)
    return extent_of(np.asarray(image)) if is_deep(image) else None


def measure_all(images: Iterable[ImageFile | Picture]) -> Iterator[Extent | None]:
    """An unreadable file counts for nothing here: decoding will report it."""

    def attempt(image: ImageFile | Picture) -> Extent | None:
        try:
            return None if isinstance(image, str | bytes) and _is_jpeg(image) else measure(image)
        except UnreadableImage:
            return None

    return in_threads(attempt, images, per_task=16)


def _is_jpeg(file: ImageFile) -> bool:
    """One is never deep, and its whole header takes a sixth as long to read as its pixels."""
    with suppress(GradaError, OSError, ValueError), _stream(file) as stream:  # which decoding will report
        return stream.read(len(_JPEG)) == _JPEG
    return False


def _stream(file: ImageFile) -> IO[bytes]:
    return open(on_disk(file), 'rb') if isinstance(file, str) else io.BytesIO(file)


def is_deep(picture: Picture) -> bool:
    return picture.dtype != np.uint8 if isinstance(picture, np.ndarray) else picture.mode.startswith(('I', 'F'))


@contextmanager
def _opened(file: ImageFile, size: int) -> Iterator[Picture]:
    """Any failure in the block is the file's."""
    try:
        with _stream(file) as stream:
            try:
                image = _open(stream)
            except Image.UnidentifiedImageError:
                yield _read_with_opencv(stream)  # floats in colour, and 64-bit floats
                return
            deep_colour = _is_deep_colour(image)
            _check_pixels(image.width * image.height, MAX_DEEP_PIXELS if deep_colour or is_deep(image) else MAX_PIXELS)
            _check_one_page(_pages(image))
            image.draft('RGB', (2 * size, 2 * size))  # large JPEGs decode at a fraction of their size
            with _large_turn if image.width * image.height > _LARGE_PIXELS else nullcontext():
                yield _read_with_opencv(stream) if deep_colour else image
                image.close()
    except Image.DecompressionBombError as error:
        raise UnreadableImage(file, f'more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels') from error
    except Exception as error:  # each codec has errors of its own
        reason = getattr(error, 'strerror', None) or str(error) or type(error).__name__
        raise UnreadableImage(file, reason) from error


def _open(stream: IO[bytes]) -> Image.Image:
    """PNG and JPEG have our limit on pixels. `Image.open` applies Pillow's, which belongs to the whole process."""
    start = stream.read(3)
    stream.seek(0)
    if start == b'\x89PN':
        return PngImagePlugin.PngImageFile(stream)
    return JpegImagePlugin.JpegImageFile(stream) if start == _JPEG else Image.open(stream)


def _check_pixels(pixels: int, limit: int) -> None:
    if pixels > limit:
        raise ValueError(f'more than {limit:,} pixels')


def _tiff_pixels(stream: IO[bytes]) -> int:
    """From the header of a TIFF whose pixels Pillow cannot read."""
    stream.seek(0)
    header = stream.read(16)
    tags = TiffImagePlugin.ImageFileDirectory_v2(header if header[2] == _BIG_TIFF else header[:8])
    stream.seek(tags.next)
    tags.load(stream)
    return int(tags.get(TiffImagePlugin.IMAGEWIDTH, 0) * tags.get(TiffImagePlugin.IMAGELENGTH, 0))


def _is_deep_colour(image: Any) -> bool:
    """Pillow would keep only the high byte of each channel."""
    if image.mode not in ('RGB', 'RGBA'):
        return False
    if image.format == 'TIFF':
        return bool(max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (8,))) > 8)
    if image.format == 'PPM':  # with a lower maximum than 65535, the file states its own range
        return bool(image.tile[0].args[-1] == 2**16 - 1)
    return image.format == 'PNG' and ';16' in image.tile[0].args


def _pages(image: Any) -> int:
    if image.format != 'TIFF' or not image.is_animated:
        return 1
    pages = sum(not page.tag_v2.get(_NEW_SUBFILE_TYPE, 0) & 0b101 for page in ImageSequence.Iterator(image))  # type: ignore[attr-defined]
    image.seek(0)
    return pages


def _check_one_page(pages: int) -> None:
    if pages > 1:
        raise ValueError('a TIFF of several pages; save each page as a file of its own')


def _read_with_opencv(stream: IO[bytes]) -> np.ndarray:
    stream.seek(0)
    start = stream.read(2)
    if start not in (b'II', b'MM', b'\x89P', b'P3', b'P6'):
        raise ValueError('not in a known image format' if start else 'empty')
    if start in (b'II', b'MM'):
        _check_pixels(_tiff_pixels(stream), MAX_DEEP_PIXELS)
    import cv2

    stream.seek(0)
    content = np.frombuffer(stream.read(), np.uint8)
    _, pages = cv2.imdecodemulti(content, cv2.IMREAD_UNCHANGED, None, (0, 2))
    if not pages:
        raise ValueError('truncated, or not in a known image format')
    _check_one_page(len(pages))
    values = pages[0]
    if values.ndim == 2:
        return values
    colours = values[..., 2::-1]  # from BGR
    if values.shape[2] == 4 and not values[..., 3].all():
        colours[values[..., 3] == 0] = colours.max()  # transparency on white
    return colours


def to_pixels(picture: Picture, size: int, ranges: Ranges | None = None) -> np.ndarray:
    """A deep picture is read by `ranges`, or by its own values if those lack its kind."""
    return np.asarray(_resized(_upright_8_bits(picture, ranges), size, size))


def _upright_8_bits(picture: Picture, ranges: Ranges | None) -> Image.Image:
    if isinstance(picture, Image.Image):
        picture.load()
        try:
            if picture.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # else every image would be copied
                picture = ImageOps.exif_transpose(picture)
        except Exception:  # damaged EXIF fails in many ways, and viewers then show the image as stored
            pass
    if is_deep(picture):
        picture = _shown(np.asarray(picture), ranges or {})
    return Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture


def _shown(values: np.ndarray, ranges: Ranges) -> np.ndarray:
    kind = kind_of(values)
    low, high = ranges.get(kind) or fit_ranges([extent_of(values)])[kind]
    if np.mean(values > 2 * high - low) > 0.5:
        raise ValueError(
            f'it would be white, since its values reach {np.nanmax(values):g} and images are read as '
            f'{describe_ranges({kind: (low, high)})}; give its own range with --pixel-range or task.pixel_range'
        )
    return to_8_bits(values, (low, high))


def _resized(image: Image.Image, width: int, height: int) -> Image.Image:
    """A large image is narrowed strip by strip, which gives the same pixels without copies of the whole."""
    rows = max(1, _STRIP_PIXELS // image.width)
    if image.height > rows:
        narrow = Image.new('RGB', (width, image.height))
        for top in range(0, image.height, rows):
            strip = _on_white(image.crop((0, top, image.width, min(top + rows, image.height))))
            narrow.paste(strip.resize((width, strip.height), Image.Resampling.BICUBIC), (0, top))
        image = narrow
    return _on_white(image).resize((width, height), Image.Resampling.BICUBIC)


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new('RGBA', image.size, 'white'), image.convert('RGBA'))
    return image.convert('RGB')


def centre_crop(pixels: np.ndarray, crop: int) -> np.ndarray:
    """The middle of images shaped (N, H, W, 3)."""
    start = (pixels.shape[1] - crop) // 2
    return np.ascontiguousarray(pixels[:, start : start + crop, start : start + crop])


def in_threads[T, R](function: Callable[[T], R], items: Iterable[T], per_task: int = 4) -> Iterator[R]:
    """`map` on all cores, in order, holding few results at a time."""
    workers = min(32, cpu_count())
    with ThreadPoolExecutor(workers) as pool:
        for tasks in batched(batched(items, per_task, strict=False), 8 * workers, strict=False):
            for results in pool.map(lambda task: [function(item) for item in task], tasks):
                yield from results

"""Images are read as a viewer shows them, once."""

import os
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import make_image
from PIL import Image

from grada_mm.datasets import cache
from grada_mm.datasets.images import UnreadableImage, decode
from grada_mm.datasets.listing import is_image

RED = (200, 30, 30)


def palette(transparent):
    image = Image.new('P', (8, 8))
    image.putpalette(RED)
    image.info.update({'transparency': 0} if transparent else {})
    return image


@pytest.mark.parametrize(
    ('name', 'image', 'colour'),
    [
        ('grey.png', Image.new('L', (8, 8), 90), (90, 90, 90)),
        ('bilevel.png', Image.new('1', (8, 8), 1), (255, 255, 255)),
        ('cmyk.jpg', Image.new('RGB', (8, 8), RED).convert('CMYK'), RED),
        ('palette.gif', palette(False), RED),
        ('deep.png', Image.fromarray(np.full((8, 8), 90 * 257, np.uint16)), (90, 90, 90)),
        ('deep.tif', Image.fromarray(np.full((8, 8), 90 * 257, np.uint16)), (90, 90, 90)),
        ('web.webp', Image.new('RGB', (8, 8), RED), RED),
        ('LOUD.JPG', Image.new('RGB', (8, 8), RED), RED),
        ('clear.png', Image.new('RGBA', (8, 8), (0, 0, 0, 0)), (255, 255, 255)),
        ('half.png', Image.new('LA', (8, 8), (0, 128)), (127, 127, 127)),
        ('clear_palette.png', palette(True), (255, 255, 255)),
        ('large.jpg', Image.new('RGB', (2000, 1500), RED), RED),
    ],
)
def test_modes(name, image, colour, tmp_path):
    image.save(tmp_path / name)
    assert is_image(name)
    np.testing.assert_allclose(decode(str(tmp_path / name), 4), np.broadcast_to(colour, (4, 4, 3)), atol=4)


def test_exif_rotation_and_bad_exif(tmp_path):
    upright = np.zeros((16, 16, 3), np.uint8)
    upright[:8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / 'turned.jpg', exif=exif, quality=100)
    Image.fromarray(upright).save(tmp_path / 'bad.jpg', exif=b'Exif\0\0MM\0*\xff\xff\xff\xffjunk', quality=100)
    for name in ('turned.jpg', 'bad.jpg'):
        np.testing.assert_allclose(decode(str(tmp_path / name), 16), upright, atol=4)


def test_resizing_antialiases(tmp_path):
    Image.fromarray(np.tile(np.uint8([0, 255]), (90, 45))).save(tmp_path / 'stripes.png')
    assert np.ptp(decode(str(tmp_path / 'stripes.png'), 10)[:, 1:-1]) < 10


@pytest.mark.parametrize(('side', 'reason'), [(16_001, 'more than 256,000,000 pixels'), (16_000, 'truncated')])
def test_our_limit_on_pixels_holds_from_the_header_and_leaves_pillows_alone(side, reason, tmp_path):
    Image.new('L', (1, 1)).save(file := tmp_path / 'huge.png')
    content = file.read_bytes()
    header = b'IHDR' + struct.pack('>II', side, side) + content[24:29]
    file.write_bytes(content[:12] + header + struct.pack('>I', zlib.crc32(header)) + content[33:43])
    with pytest.raises(UnreadableImage, match=reason):
        decode(str(file), 8)
    assert Image.MAX_IMAGE_PIXELS < 16_000**2 / 2


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv('GRADA_CACHE', str(tmp_path / 'cache'))
    return np.array([str(make_image(tmp_path / f'{number}.png', seed=number)) for number in range(6)], dtype=object)


def opened(files, size=10):
    return cache.open_images(files, cache.digest_files(files)[0], size)[0]


def test_concurrent_readers_decode_once(files, monkeypatch):
    decoded = []
    monkeypatch.setattr(cache, 'decode', lambda path, *rest: decoded.append(path) or decode(path, *rest))
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(opened, [files, files[::-1]] * 2))
    assert sorted(decoded) == list(files) and all(isinstance(store.pixels, np.memmap) for store in stores)
    assert all((store[np.arange(6)] == [decode(path, 10) for path in store.paths]).all() for store in stores)


def test_a_changed_file_renews_the_cache(files):
    opened(files)
    stat = os.stat(files[0])
    make_image(files[0], colour=1)
    os.utime(files[0], ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert (opened(files)[np.array([0])] == decode(files[0], 10)).all()


def test_the_cache_is_bounded_and_streams_what_does_not_fit(files, tmp_path, monkeypatch):
    monkeypatch.setenv('GRADA_CACHE_GB', '4e-6')
    first = opened(files, 10)
    for size in (11, 12, 13):
        assert opened(files, size).pixels is not None
        assert sum(file.stat().st_size for file in (tmp_path / 'cache').rglob('*.u8')) <= 4000
    streamed = opened(files, 30)
    assert streamed.pixels is None and (streamed[np.array([4])] == decode(files[4], 30)).all()
    assert (first[np.array([1])] == decode(files[1], 10)).all()  # evicted, but still mapped

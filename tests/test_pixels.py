"""Deep, damaged and in-memory images, in training and in prediction."""

import io
import json
import os
import re
import zipfile

import cv2
import numpy as np
import onnx
import pytest
import torch
from helpers import ROOT, make_domain, make_image, read_csv, tiny_train
from PIL import Image
from test_forms import Frame, load

import grada_mm
from grada_mm.datasets import cache
from grada_mm.datasets.images import UnreadableImage, centre_crop, decode
from grada_mm.errors import GradaError

DEPTHS = {
    '8 bits in 16': lambda pixels: pixels.astype(np.uint16),
    '10 bits': lambda pixels: pixels.astype(np.uint16) * 4,
    '12 bits': lambda pixels: pixels.astype(np.uint16) * 16,
    '16 bits': lambda pixels: pixels.astype(np.uint16) * 257,
    'floats to 1': lambda pixels: pixels.astype(np.float32) / 255,
    'floats to 255': lambda pixels: pixels.astype(np.float32),
}


def write_set(home, convert=np.asarray, shape=(16, 16)):
    """A dim class and a bright one, which stretching each image alone would make alike."""
    for number in range(8):
        name, top = ('bright', 256) if number % 2 else ('dim', 50)
        (home / name).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(0, top, shape, dtype=np.uint8)
        assert cv2.imwrite(str(home / name / f'{number}.tif'), convert(pixels))
    return home


def scores(results):
    return np.array([result['pred_scores'] for result in results])


@pytest.fixture(scope='module')
def inferencer(run):
    return grada_mm.Inferencer(run.student, device='cpu')


@pytest.mark.parametrize('shape', [(16, 16), (16, 16, 3)])
@pytest.mark.parametrize('depth', DEPTHS)
def test_deep_images_train_and_classify_as_their_originals(depth, shape, inferencer, tmp_path):
    plain, deep = write_set(tmp_path / 'plain', shape=shape), write_set(tmp_path / 'deep', DEPTHS[depth], shape)
    data = load(plain, deep)
    original, read = (split.images[np.argsort(split.positions)] for split in (data.source, data.target))
    assert np.array_equal(original, read)
    np.testing.assert_allclose(scores(inferencer(deep)), scores(inferencer(plain)), atol=1e-5)


def onnx_with(pixel_range, file):
    """A stored export that is given this range, which takes far less time than exporting."""
    with zipfile.ZipFile(ROOT / 'tests' / 'version_1' / 'run.zip') as archive:
        model = onnx.load_from_string(archive.read('run/student.onnx'))
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    preprocessing = json.loads(metadata['preprocessing']) | {'pixel_range': pixel_range}
    onnx.helper.set_model_props(model, metadata | {'version': '2', 'preprocessing': json.dumps(preprocessing)})
    onnx.save(model, file)
    return file


def test_the_range_is_stored_so_one_dim_image_stays_dim(tmp_path, monkeypatch):
    plain, deep = write_set(tmp_path / 'plain'), write_set(tmp_path / 'deep', DEPTHS['12 bits'])
    run = tiny_train('source_only', tmp_path / 'out', {'source': plain, 'target': deep}, {'train_cfg.episodes': 1})
    stored = grada_mm.Inferencer(run.student, 'cpu').pixel_range
    assert stored == {'integer': (0, 4096)}
    for model in (run.student, onnx_with(stored, tmp_path / 'out' / 'student.onnx')):
        original, read = scores(grada_mm.Inferencer(model, 'cpu')([plain / 'dim/0.tif', deep / 'dim/0.tif']))
        np.testing.assert_allclose(read, original, atol=1e-6)

    manual = (ROOT / 'docs' / 'deployment.md').read_text(encoding='utf-8')
    recipe, names = re.search(r'```python\n(import json.*?)```', manual, re.DOTALL)[1], {}
    monkeypatch.chdir(tmp_path)
    exec(recipe.replace('photo.jpg', 'deep/dim/0.tif'), names)
    expected = centre_crop(decode('plain/dim/0.tif', names['resize'])[None], names['crop'])
    assert np.array_equal(names['pixels'], expected[0])


def test_a_tiff_of_several_pages_is_refused(tmp_path):
    page = Image.new('L', (8, 8))
    page.save(tmp_path / 'stack.tif', save_all=True, append_images=[page])
    with pytest.raises(UnreadableImage, match='several pages'):
        decode(str(tmp_path / 'stack.tif'), 8)


def test_a_damaged_avif_is_named(tmp_path):
    file = make_image(tmp_path / 'photo.avif')
    content = file.read_bytes()
    assert decode(str(file), 8).shape == (8, 8, 3)
    for damaged in (content[:40], content[: len(content) // 2]):
        file.write_bytes(damaged)
        with pytest.raises(UnreadableImage, match='photo.avif'):
            decode(str(file), 8)


def test_a_read_that_failed_once_is_tried_again(data, tmp_path, monkeypatch):
    def flaky(path, *rest):
        if path.endswith(os.path.join('target', 'ant', '0.png')):
            raise UnreadableImage(path, 'Input/output error')
        return decode(path, *rest)

    target = make_domain(tmp_path / 'target', {'ant': 2}, seed=77)
    with monkeypatch.context() as patch, pytest.raises(GradaError, match='Input/output error'):
        patch.setattr(cache, 'decode', flaky)
        load(data['source'], target)
    images = load(data['source'], target).target.images
    assert np.array_equal(images[np.arange(2)], [decode(path, 8) for path in images.paths])


def test_an_image_scores_the_same_however_it_is_held(inferencer, data):
    path = data['target'] / 'ant' / '0.png'
    image = Image.open(path)
    pixels, grey = np.array(image), image.convert('L')
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    forms = [path.read_bytes(), io.BytesIO(path.read_bytes()), image, pixels, pixels[None], tensor, tensor / 255]
    for held in [*forms, tensor[None], Frame(image=[path]), iter([path]), np.array([str(path)])]:
        np.testing.assert_allclose(scores(inferencer(held)), scores(inferencer(path)), atol=1e-5)
    assert np.array_equal(scores(inferencer(np.array(grey))), scores(inferencer(grey)))


def test_what_is_no_image_is_refused_with_the_cause(inferencer, tmp_path):
    (tmp_path / 'clip.mp4').write_bytes(b'\0\0\0\x18ftypmp42')
    cases = [
        (tmp_path / 'clip.mp4', 'is a video'),
        (b'text', 'known image format'),
        (np.zeros(5), 'shaped'),
        (3, 'int'),
    ]
    for item, message in cases:
        with pytest.raises(GradaError, match=message):
            inferencer(item)


def test_a_latin_1_name_gives_a_valid_csv_that_finds_the_file_again(run, tmp_path):
    make_image(tmp_path / 'images' / os.fsdecode(b'caf\xe9.png'))
    first = grada_mm.predict(run.student, tmp_path / 'images', tmp_path / 'first.csv')
    assert read_csv(first)[0]['path'].endswith('caf%E9.png')
    assert read_csv(grada_mm.predict(run.student, first, tmp_path / 'second.csv')) == read_csv(first)

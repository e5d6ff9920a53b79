"""`export --format timm` and `--format mmpretrain`, on tiny students with random weights."""

import json
import math
import shutil
import sys

import numpy as np
import pytest
import torch
from colour_model import write_colour_model
from helpers import CNN, VIT, call, make_domain
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine import Config
from PIL import Image

import grada_mm
from grada_mm.artifacts.card import ModelCard, Preprocessing
from grada_mm.artifacts.models import StoredStudent
from grada_mm.cli.main import main
from grada_mm.errors import GradaError
from grada_mm.inference import mmpretrain_export, timm_export
from grada_mm.inference.config_text import config_text
from grada_mm.inference.folding import Affine
from grada_mm.registry import MODELS

CLASSES = ["{{ fileDirname }}'", '=1+1', '猫']
MEAN = {'global_pool': 'avg', 'fc_norm': False}
LINEAR, COSINE = {'type': 'LinearHead'}, {'type': 'MLPHead', 'hidden': 16}
DARK = {'type': 'TwoViewHead', 'view': {'type': 'MLPHead', 'hidden': 256}}
MOBILE = CNN | {'name': 'mobilenetv4_conv_small_035'}
DINO = CNN | {'name': 'vit_small_patch14_dinov2.lvd142m', 'model_args': {'depth': 1, 'embed_dim': 132, 'patch_size': 6}}
MM_CNN = {'type': 'mmpretrain.ResNet', 'depth': 18, 'stem_channels': 8, 'base_channels': 8}
MM_VIT = {
    'type': 'mmpretrain.VisionTransformer',
    'arch': {'embed_dims': 16, 'num_layers': 1, 'num_heads': 2, 'feedforward_channels': 16},
    'img_size': 32,
}
GAP, GEM = {'type': 'mmpretrain.GlobalAveragePooling'}, {'type': 'mmpretrain.GeneralizedMeanPooling'}
MM_LINEAR = {'type': 'mmpretrain.LinearClsHead', 'loss': {'type': 'LabelSmoothLoss', 'label_smooth_val': 0.1}}
MM_STACKED = {'type': 'mmpretrain.StackedLinearClsHead', 'mid_channels': [4]}
BOTH = ('timm', 'mmpretrain')
STUDENTS = {
    'mobile': (MOBILE, LINEAR, BOTH),
    'cosine': (CNN, COSINE, BOTH),
    'vit': (VIT, COSINE | {'hidden': None}, BOTH),
    'dark': (CNN, DARK, BOTH),
    'mean': (DINO | {'model_args': DINO['model_args'] | MEAN}, LINEAR, ['timm', 'mmpretrain']),
    'mm_cnn': (MM_CNN, {'type': 'BottleneckHead', 'hidden': 16}, ['mmpretrain']),
    'mm_vit': (MM_VIT, LINEAR, ['mmpretrain']),
}
EXPORTS = [(student, library) for student, (*_, libraries) in STUDENTS.items() for library in libraries]
FOLDED = [(student, 'timm') for student in ('cosine', 'vit', 'dark')]


@pytest.fixture(scope='module')
def images(tmp_path_factory):
    """200 patchworks of colours, of many shapes."""
    folder, random = tmp_path_factory.mktemp('patchworks'), np.random.default_rng(0)
    for number in range(200):
        image = Image.fromarray(random.integers(256, size=(3, 3, 3), dtype=np.uint8))
        image.resize(random.integers(24, 80, size=2).tolist(), Image.NEAREST).save(folder / f'{number:03}.png')
    return folder


@pytest.fixture(scope='module')
def few(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp('few')
    for file in sorted(images.iterdir())[:12]:
        shutil.copy(file, folder)
    return folder


def store(path, backbone=CNN, head=LINEAR, images=None, resize=36, pixel_range=None, **more):
    """A student file. A few steps on `images` make its answers vary and its confidence high, as a real one's are."""
    recipe = {'type': 'Classifier', 'backbone': backbone, 'head': head, **more}
    torch.manual_seed(0)
    student = MODELS.build(recipe, default_args={'num_classes': len(CLASSES), 'input_size': 32})
    if images:
        pixels = np.stack([Image.open(file).resize((32, 32)) for file in sorted(images.iterdir())[:48]])
        batch = torch.from_numpy(pixels).permute(0, 3, 1, 2).float()
        for module in student.modules():
            module.momentum = 1  # BatchNorm's statistics become this batch's
        with torch.no_grad():
            features = student.features(batch)
        optimiser = torch.optim.Adam(student.head.parameters(), 0.02)
        for _ in range(30):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(student.head(features), batch.mean((2, 3)).argmax(1)).backward()
            optimiser.step()
    card = ModelCard(CLASSES, Preprocessing(resize, 32, pixel_range or {}), recipe, 0, {}, [], False)
    StoredStudent(card, student.state_dict()).write(path)
    return path


@pytest.fixture(scope='module')
def exported(images, few, tmp_path_factory):
    """The folder of each student, whose name needs quoting, and what a process without grada-mm made of the exports."""
    root = tmp_path_factory.mktemp('exports') / "Zoë's models"
    for name, (backbone, head, libraries) in STUDENTS.items():
        student = store(root / name / 'student.pth', backbone, head, images)
        for library in libraries:
            grada_mm.export(student, format=library, images=few)
    request = {
        'onnx': str(write_colour_model(root / 'colours.onnx', ['red', 'green', 'blue'])),
        'labelled': str(make_domain(root / 'labelled', {'red': 2, 'green': 2})),
        'exports': [(library, str(root / student / library)) for student, library in EXPORTS],
        'images': sorted(map(str, images.iterdir())),
    }
    (root / 'request.json').write_text(json.dumps(request))
    call('tests/standalone.py', root / 'request.json', root / 'answer.json')
    return root, json.loads((root / 'answer.json').read_text())


@pytest.mark.parametrize('name', STUDENTS)
def test_exports_give_our_answers_without_grada_mm(name, exported, images):
    root, answer = exported
    ours = grada_mm.Inferencer(root / name / 'student.pth', 'cpu')(images)
    our_scores, our_names = (np.array([result[key] for result in ours]) for key in ('pred_scores', 'pred_class'))
    assert set(our_names) == set(CLASSES)
    for library in STUDENTS[name][2]:
        scores, names = answer[str(root / name / library)]
        assert np.mean(our_names == names) >= 0.99
        if (name, library) in FOLDED:
            assert np.abs(our_scores - scores).mean() < 0.02
        else:
            assert np.abs(our_scores - scores).max() < 1e-3


def test_evaluating_an_onnx_model_imports_no_pytorch(exported):
    assert (exported[1]['accuracy'], exported[1]['imported_torch']) == (100, False)


def test_only_parts_that_mmpretrain_lacks_bring_a_module(exported):
    with_module = {file.parents[1].name for file in exported[0].glob('*/mmpretrain/student_modules.py')}
    assert with_module == {'cosine', 'vit', 'dark'}


@pytest.mark.parametrize(
    ('backbone', 'neck', 'head', 'libraries'),
    [
        (CNN, GAP, MM_LINEAR, BOTH),
        (CNN, [GEM, {'type': 'mmpretrain.LinearNeck', 'out_channels': 6}], LINEAR, ['mmpretrain']),
        (MM_CNN, GEM, {'type': 'TwoViewHead', 'view': MM_STACKED}, ['mmpretrain']),
    ],
)
def test_mmpretrains_necks_and_heads_are_exported(backbone, neck, head, libraries, few, tmp_path):
    student = store(tmp_path / 'student.pth', backbone, head, few, neck=neck)
    for library in libraries:
        result = grada_mm.export(student, images=few, format=library)
        assert result.files[0].largest_difference < 1e-4 and not result.notes


def test_a_run_is_exported_beside_its_own_files(run, tmp_path, capsys):
    copy, search_path = shutil.copytree(run.path, tmp_path / 'run'), list(sys.path)
    for library in BOTH:
        main(['export', str(copy), '--format', library])
        assert f'Wrote {copy / library} ' in (printed := capsys.readouterr().out)
        assert '100.0% of 25 images' in printed and ('folded' in printed) == (library == 'timm')
        with pytest.raises(GradaError, match='holds a run'):
            grada_mm.export(copy, copy, format=library)
    assert (copy / 'config.py').read_bytes() == run.config.read_bytes()
    assert sys.path == search_path


def test_only_our_own_unchanged_files_are_replaced(tmp_path):
    cosine, linear, out = store(tmp_path / 'a.pth', head=COSINE), store(tmp_path / 'b.pth'), tmp_path / 'out'
    assert 'noise stood in' in str(grada_mm.export(cosine, out, format='mmpretrain'))
    grada_mm.export(linear, out, format='mmpretrain')
    assert grada_mm.export(cosine, format='timm').files[0].agreement == 100
    assert sorted(file.name for file in out.glob('[!.]*')) == ['config.py', 'model.pth']
    for name, library, message in [('config.py', 'mmpretrain', 'was changed'), ('config.json', 'timm', 'exists')]:
        (out / name).write_text('mine')
        with pytest.raises(GradaError, match=f'{name} {message}'):
            grada_mm.export(linear, out, format=library)
        assert (out / name).read_text() == 'mine'


@pytest.mark.parametrize(
    ('student', 'options', 'message'),
    [
        ({'backbone': MM_CNN}, {}, 'backbone mmpretrain.ResNet.*--format mmpretrain'),
        ({'head': {'type': 'BottleneckHead'}}, {}, 'head BottleneckHead.*--format mmpretrain'),
        ({'head': MM_STACKED}, {}, 'head mmpretrain.StackedLinearClsHead'),
        ({'neck': GEM}, {}, 'neck GeneralizedMeanPooling'),
        ({'head': {'type': 'CAHead'}}, {'format': 'mmpretrain'}, 'head CAHead.*--format onnx'),
        ({'head': DARK}, {}, 'Give some with --images'),
        ({}, {'int8': True}, '--int8 .* no effect with --format timm'),
        ({}, {'format': 'tim'}, "Did you mean 'timm'"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(student, options, message, tmp_path):
    with pytest.raises(GradaError, match=message):
        grada_mm.export(store(tmp_path / 'student.pth', **student), **{'format': 'timm'} | options)
    assert [file.name for file in tmp_path.iterdir()] == ['student.pth']


@pytest.mark.parametrize(('name', 'message'), [('mobile', 'probabilities differ'), ('cosine', 'our label for only')])
def test_an_export_that_disagrees_is_not_written(name, message, exported, few, tmp_path, monkeypatch):
    fold = timm_export.fold
    monkeypatch.setattr(timm_export, 'fold', lambda *given: Affine(*(part.roll(1, 0) for part in fold(*given))))
    with pytest.raises(GradaError, match=message):
        grada_mm.export(exported[0] / name / 'student.pth', tmp_path / 'out', images=few, format='timm')
    assert not (tmp_path / 'out').exists()


def test_preprocessing_that_a_library_cannot_follow_is_pointed_out(images, few, tmp_path):
    student = store(tmp_path / 'student.pth', VIT, images=images, pixel_range={'integer': (0, 4096)}, input_size=64)
    printed = str(grada_mm.export(student, images=few, format='mmpretrain'))
    assert 'scales the crop to 64 px' in printed and '4096' in printed.replace(',', '')
    assert (tmp_path / 'mmpretrain' / mmpretrain_export.CONFIG).read_text().count("'Resize'") == 2


def test_timm_resizes_to_our_very_size():
    for crop in range(16, 300):
        for resize in range(crop, 2 * crop):
            assert math.floor(crop / timm_export.crop_pct(crop, resize)) == resize


TEXT = st.text(max_size=6) | st.sampled_from(['{{ fileDirname }}', '{{$HOME:x}}', '{{_base_.x}}', "'''", 'class'])
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1, 1) | TEXT,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(TEXT, inner),
    max_leaves=12,
)


@settings(max_examples=12)
@given(st.tuples(DATA, st.just({'{{ fileDirname }}': ('{{$HOME:x}}',), 'class': "'\n"})))
def test_a_config_gives_back_the_data_it_was_written_from(value):
    assert Config.fromstring(config_text({'value': value}), '.py').to_dict() == {'value': value}

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, arguments, call, make_domain, read_csv
from PIL import Image

import grada_mm
from grada_mm.errors import GradaError

NAMES = ['<b>x', '=1+1', 'a,"b"', '猫']


@pytest.fixture(scope='module')
def adapted(tmp_path_factory):
    """`adapt`, from another folder, on awkward names and a flat target."""
    root = tmp_path_factory.mktemp('adapt')
    make_domain(root / 'source', dict.fromkeys(NAMES, 6))
    (root / 'target').mkdir()
    for file in make_domain(root / 'sorted', dict.fromkeys(NAMES, 5), seed=1).rglob('*.png'):
        shutil.copy(file, root / 'target' / f'{file.parent.name}{file.name}')
    flags = arguments('grada_plus', {}, {'train_cfg.steps_per_episode': 20})
    output = call('adapt', 'source', 'target', '--out', 'out', *flags, cwd=root)
    assert 'accuracy unknown' in output and 'leaked' not in output
    return root


def test_adapt_leaves_a_model_predictions_and_a_report(adapted):
    assert {'student.pth', 'student.onnx', 'report.html', 'metrics.json'} <= {
        file.name for file in (adapted / 'out').iterdir()
    }
    rows = read_csv(adapted / 'out' / 'predictions.csv')
    assert {row['path'] for row in rows} == set(map(str, (adapted / 'target').iterdir()))
    assert "'=1+1" in {row['label'] for row in rows} <= {'<b>x', "'=1+1", 'a,"b"', '猫'}


@pytest.mark.parametrize('model', ['.', 'student.pth', 'iter_60.pth', 'student.onnx'])
def test_every_stored_form_predicts_what_training_did(model, adapted, tmp_path):
    ours = read_csv(grada_mm.predict(adapted / 'out' / model, adapted / 'target', tmp_path / 'out.csv'))
    for row, expected in zip(ours, read_csv(adapted / 'out' / 'predictions.csv'), strict=True):
        assert (row['path'], row['label']) == (expected['path'], expected['label'])
        assert float(row['confidence']) == pytest.approx(float(expected['confidence']), abs=2e-3)


def test_the_docs_onnxruntime_example_needs_nothing_of_ours(adapted):
    code = re.search(r'```python\n(import json.*?)```', (ROOT / 'docs' / 'deployment.md').read_text(), re.DOTALL)[1]
    row = read_csv(adapted / 'out' / 'predictions.csv')[0]
    code = code.replace("'photo.jpg'", repr(row['path']))
    assert subprocess.check_output([sys.executable, '-c', code], cwd=adapted, text=True).startswith(row['label'])


def test_int8_and_an_export_folder(adapted, tmp_path):
    full, small = grada_mm.export(adapted / 'out', tmp_path, int8=True).files
    assert full.agreement == 100 and small.megabytes < full.megabytes
    exact, rounded = (grada_mm.Inferencer(model)(adapted / 'target') for model in (tmp_path, small.path))
    assert (
        np.abs(np.array([a['pred_scores'] - b['pred_scores'] for a, b in zip(exact, rounded, strict=True)])).mean()
        < 0.05
    )
    assert json.loads((tmp_path / 'export.json').read_text())['files'][1]['agreement'] == small.agreement
    assert b'site-packages' not in (tmp_path / 'student.onnx').read_bytes()


def test_a_run_folder_predicts_with_its_export_only_while_that_is_current(adapted, run, tmp_path):
    copy = shutil.copytree(adapted / 'out', tmp_path / 'copy')
    code = f'import sys, grada_mm; grada_mm.Inferencer({str(copy)!r}, "cpu"); print("torch" in sys.modules)'
    assert subprocess.check_output([sys.executable, '-c', code], text=True).strip() == 'False'
    shutil.copy(run.student, copy)
    assert grada_mm.Inferencer(copy, 'cpu').classes == ['ant', 'bee', 'cat']


def test_a_damaged_export_is_refused(adapted, tmp_path):
    (tmp_path / 'bad.onnx').write_bytes((adapted / 'out' / 'student.onnx').read_bytes()[:999])
    with pytest.raises(GradaError, match='truncated'):
        grada_mm.Inferencer(tmp_path / 'bad.onnx')


def test_the_inferencer_takes_paths_images_and_arrays(run, data):
    file, inferencer = data['target'] / 'bee' / '0.png', grada_mm.Inferencer(run.path)
    results = inferencer([file, Image.open(file), np.asarray(Image.open(file))], batch_size=2)
    assert [result['pred_score'] for result in results] == pytest.approx([results[0]['pred_score']] * 3, abs=1e-3)
    (sample,) = inferencer(file, return_datasamples=True)
    assert inferencer.classes[sample.pred_label.item()] == results[0]['pred_class']


def test_input_is_streamed(run, data):
    def endless():
        for number in range(10**9):
            assert number < 5000
            yield data['target'] / 'bee' / '0.png'

    assert next(grada_mm.Inferencer(run.path).stream(endless()))[1].sum() == pytest.approx(1)


def test_an_unreadable_image_loses_nothing(run, data, tmp_path):
    folder = shutil.copytree(data['target'], tmp_path / 'images')
    (folder / 'broken.jpg').write_text('no')
    (tmp_path / 'out.csv').write_text('earlier')
    with pytest.raises(GradaError, match='broken.jpg.*--skip-bad'):
        grada_mm.predict(run.path, folder, tmp_path / 'out.csv')
    assert (tmp_path / 'out.csv').read_text() == 'earlier'
    rows = read_csv(grada_mm.predict(run.path, folder, tmp_path / 'out.csv', skip_bad=True))
    assert len(rows) == 26 and [row['path'] for row in rows if not row['label']] == [str(folder / 'broken.jpg')]


@pytest.mark.parametrize('batch_size', [None, 3])
def test_a_stream_answers_without_waiting_for_later_images(batch_size, run, data):
    paths, taken = sorted(map(str, data['target'].rglob('*.png')))[:6], []

    def camera():
        for path in paths:
            taken.append(path)
            yield path

    inferencer = grada_mm.Inferencer(run.student)
    answers = [(len(taken), scores) for _, scores in inferencer.stream(camera(), batch_size)]
    assert [count for count, _ in answers] == ([3, 3, 3, 6, 6, 6] if batch_size else [1, 2, 3, 4, 5, 6])
    expected = [row['pred_scores'] for row in inferencer(paths)]
    np.testing.assert_allclose([scores for _, scores in answers], expected, atol=1e-5)

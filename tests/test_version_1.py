"""Files of format version 1, in a folder without a ledger, still predict, report and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import config_of

import grada_mm
from grada_mm.artifacts.models import StoredStudent
from grada_mm.artifacts.runs import RunFolder
from grada_mm.datasets.listing import walk_images
from grada_mm.errors import GradaError


@pytest.fixture
def home(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name('version_1') / 'run.zip', tmp_path)
    return tmp_path


def expected(home, key):
    return json.loads((home / 'expected.json').read_text())[key]


def resume(home):
    options = expected(home, 'options') | {'train_cfg.episodes': 3}
    data = {'source': home / 'source', 'target': home / 'target'}
    return grada_mm.train(config_of('grada'), options, work_dir=home / 'run', resume=True, **data)


@pytest.mark.parametrize('model', ['', 'student.pth', 'iter_6.pth', 'student.onnx'])
def test_every_model_gives_the_scores_that_it_gave(model, home):
    results = grada_mm.Inferencer(home / 'run' / model, device='cpu')(home / 'target')
    np.testing.assert_allclose([result['pred_scores'] for result in results], expected(home, 'scores'), atol=1e-3)


def test_the_report_is_renewed_and_the_rest_stays_ours(home):
    run = RunFolder(home / 'run')
    assert '</html>' not in (run.path / 'report.html').read_text()
    assert '</html>' in grada_mm.report(run.path, quick=True).read_text(encoding='utf-8')
    assert {'student.pth', 'student.onnx', 'shots.csv', 'report.html'} <= run.recorded().keys()


def test_a_run_resumes_reads_deep_images_as_before_and_drops_what_is_stale(home):
    assert torch.load(home / 'run' / 'iter_6.pth', weights_only=True)['version'] == 1
    (home / 'run' / 'notes.txt').write_text('mine')
    run = resume(home)
    student = StoredStudent.read(run.student)
    assert run.results()['episodes'] == 3 and torch.load(run.student, weights_only=True)['version'] == 2
    assert tuple(student.card.preprocessing.pixel_range['integer']) == (0, 2**16)
    assert not run.existing(['student.onnx', 'export.json', 'report.html', 'figures/*'])
    assert (run.path / 'notes.txt').read_text() == 'mine'


def test_its_files_are_neither_overwritten_nor_read_as_data(home):
    with pytest.raises(GradaError, match='overwrite'):
        grada_mm.predict(home / 'run', home / 'target', home / 'run' / 'predictions.csv')
    assert list(home.glob('run/figures/*.png')) and len(list(walk_images(str(home)))) == 24


def test_a_grada_plus_run_predicts_and_resumes_under_todays_teacher(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name('version_1') / 'plus.zip', tmp_path)
    run, data = RunFolder(tmp_path / 'run'), {'source': tmp_path / 'source', 'target': tmp_path / 'target'}
    scores = [result['pred_scores'] for result in grada_mm.Inferencer(run.last_checkpoint())(data['target'])]
    np.testing.assert_allclose(scores, expected(tmp_path, 'scores'), atol=1e-3)
    assert grada_mm.test(run.config, run.path, teacher=True, **data)['scored_images'] == 9
    monkeypatch.setattr('grada_mm.apis.adapt.export', lambda *_: None)
    grada_mm.adapt(**data, out=run.path, resume=True, options={'train_cfg.episodes': 3, 'task.shots': 1})
    assert run.results()['episodes'] == 3 and (run.path / 'report.html').is_file()


def test_a_run_starts_a_round_that_can_be_reviewed(home, monkeypatch):
    with pytest.raises(GradaError, match='Run `grada-mm adapt --from'):
        grada_mm.review(home / 'run')
    (home / 'run' / 'shots.csv').unlink()  # it names the images where they first were
    monkeypatch.setattr('grada_mm.apis.adapt.export', lambda *_: None)
    monkeypatch.setattr('grada_mm.apis.adapt.report', lambda *_, **__: None)
    folders, options = [home / name for name in ('source', 'target', 'next')], {'train_cfg.steps_per_episode': 2}
    run = grada_mm.adapt(*folders, from_run=home / 'run', options=options)
    assert run.results()['verdict'] == 'check' and run.results()['estimated_accuracy']['value'] is None
    assert grada_mm.review(run.path, count=4).images == 4

"""Runs of format version 2 still predict, report, review, resume and continue."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import read_csv

import grada_mm
from grada_mm.artifacts.runs import RunFolder


@pytest.fixture
def root(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name('version_2') / 'runs.zip', tmp_path)
    return tmp_path


def get_data(root):
    return {'source': root / 'source', 'target': root / 'target'}


@pytest.mark.parametrize('model', ['tuned', 'tuned/iter_4.pth', 'tuned/student.onnx', 'frozen', 'frozen/iter_4.pth'])
def test_every_model_gives_the_scores_that_it_gave(model, root):
    expected = json.loads((root / 'expected.json').read_text())[model.partition('/')[0]]
    results = grada_mm.Inferencer(root / model, device='cpu')(root / 'target')
    np.testing.assert_allclose([result['pred_scores'] for result in results], expected, atol=2e-3)


@pytest.mark.parametrize('name', ['tuned', 'frozen'])
def test_a_run_is_reported_reviewed_and_continued(name, root, monkeypatch):
    run = RunFolder(root / name)
    assert torch.load(run.last_checkpoint(), weights_only=True)['version'] == 2
    assert f'Verdict: {run.results()["verdict"]}' in grada_mm.report(run.path, quick=True).read_text(encoding='utf-8')
    assert grada_mm.test(run.config, run.path, teacher=True, **get_data(root))['accuracy'] == 100
    paths = [Path(row['path']) for row in read_csv(grada_mm.review(run.path, count=4).table)]
    labels = [(str(root / 'target' / path.parent.name / path.name), path.parent.name) for path in paths]
    monkeypatch.setattr('grada_mm.apis.adapt.export', lambda *_: None)
    monkeypatch.setattr('grada_mm.apis.adapt.report', lambda *_, **__: None)
    results = grada_mm.adapt(**get_data(root), out=root / 'next', from_run=run.path, labelled=labels).results()
    assert results['estimated_accuracy']['labels'] == 4 and results['teacher_accuracy'] == 100


def test_an_unfinished_run_resumes(root):
    run = RunFolder(root / 'unfinished')
    grada_mm.train(run.config, {'train_cfg.episodes': 2}, work_dir=run.path, resume=True, **get_data(root))
    assert run.results()['episodes'] == 2 and torch.load(run.last_checkpoint(), weights_only=True)['version'] == 3

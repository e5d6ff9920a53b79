"""adapt, review, label and adapt again."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from browser import label_in_browser, needs_browser
from helpers import METHODS, TINY, make_domain, read_csv
from PIL import Image

import grada_mm
from grada_mm.artifacts.files import digest_file, write_csv
from grada_mm.artifacts.models import Checkpoint
from grada_mm.artifacts.runs import read_arrays
from grada_mm.cli.main import main
from grada_mm.errors import GradaError

OPTIONS = TINY | METHODS['grada_plus'] | {'task.ignore_target_labels': True, 'train_cfg.episodes': 1}
SHORT = {'train_cfg.steps_per_episode': 3}


@pytest.fixture(scope='module')
def first(tmp_path_factory):
    """The source has one wrong label, and the target a copy of a source image."""
    root = tmp_path_factory.mktemp('rounds')
    source = make_domain(root / 'source', {'ant': 12, '<b>ee': 12, '=cat': 12}, seed=1)
    target = make_domain(root / 'target', {'ant': 12, '<b>ee': 12, '=cat': 12}, seed=2, shift=10)
    (source / 'ant' / '0.png').rename(source / '=cat' / 'stray.png')
    shutil.copy(source / 'ant' / '1.png', target / 'ant' / 'copy.png')
    options = OPTIONS | {'task.pixel_range': [0, 4096]}
    return grada_mm.adapt(source, target, root / 'first', options=options)


@pytest.fixture
def quickly(monkeypatch):
    monkeypatch.setattr('grada_mm.apis.adapt.report', lambda *_, **__: None)
    monkeypatch.setattr('grada_mm.apis.adapt.export', lambda *_: None)


def digests(folder):
    return {file: digest_file(file) for file in folder.path.rglob('*') if file.is_file()}


def test_the_table_pytorch_and_onnx_give_one_confidence_and_one_flag(first):
    rows = read_csv(first.predictions)
    assert list(rows[0]) == ['path', 'label', 'confidence', 'flag']
    stranger = Image.fromarray(np.indices((24, 24)).sum(0).astype(np.uint8) % 2 * 255)
    for model in (first.student, first.onnx):
        *known, unknown = grada_mm.Inferencer(model)([*(row['path'] for row in rows), stranger])
        assert [row['pred_score'] for row in known] == pytest.approx(
            [float(row['confidence']) for row in rows], abs=2e-3
        )
        assert [row['flag'] for row in known] == [row['flag'] for row in rows] and unknown['flag'] == 'unfamiliar'
    session = onnxruntime.InferenceSession(first.onnx)
    metadata = session.get_modelmeta().custom_metadata_map
    assert [output.name for output in session.get_outputs()] == ['probabilities', 'familiarity']
    assert unknown['familiarity'] < float(metadata['familiarity_threshold'])
    assert json.loads(metadata['preprocessing'])['pixel_range']['integer'] == [0, 4096]


def test_the_report_opens_with_the_verdict_and_lists_the_faults_of_the_data(first):
    page, results = (first.path / 'report.html').read_text(), first.results()
    assert page.index(f'Verdict: {results["verdict"]}') < page.index('id="summary"') and 'only an estimate' in page
    assert results['estimated_accuracy']['labels'] == 0
    suspects, duplicates = (
        page.partition(f'class="{name}"')[2].partition('</table>')[0] for name in ('suspects', 'duplicates')
    )
    assert 'stray.png' in suspects and 'copy.png' in duplicates and '<b>' not in page


def test_one_small_checkpoint_is_left_and_it_still_opens_whole(first, tmp_path):
    (file,) = first.checkpoints()
    assert file.stat().st_size < 1.2 * first.student.stat().st_size
    assert any(key.startswith('student.') for key in Checkpoint.read(file).state_dict)
    with pytest.raises(GradaError, match='needs the student.pth'):
        Checkpoint.read(shutil.copy(file, tmp_path))


@needs_browser
def test_labels_from_the_page_start_a_round_and_stay_for_the_next(first, tmp_path, quickly, capsys):
    review = grada_mm.review(first.path, count=8)
    asked = read_csv(review.table)
    assert [row['reason'] == 'random' for row in asked] == [False] * 4 + [True] * 4
    labels = ['(none)', '', *(Path(row['path']).parent.name for row in asked[2:])]
    filled = label_in_browser(review.page, labels, tmp_path / 'filled.csv')
    before, second = digests(first), tmp_path / 'second'
    main(
        [
            'adapt',
            '--from',
            str(first.path),
            '--labelled',
            str(filled),
            '--out',
            str(second),
            '--cfg-options',
            'train_cfg.steps_per_episode=3',
        ]
    )
    assert 'by 6 labels, each held out' in capsys.readouterr().out and digests(first) == before
    kept_out = read_arrays(second / 'pseudo_labels' / 'after_0000.npz', 'pseudo-labels')['labels'] == -1
    assert asked[0]['path'] in read_arrays(second / 'evaluation.npz', 'evaluation')['paths'][kept_out]

    again = read_csv(grada_mm.review(second, count=99).table)
    assert {row['path'] for row in asked} & {row['path'] for row in again} == {asked[1]['path']}
    write_csv(tmp_path / 'more.csv', ('path', 'label'), [(asked[0]['path'], 'ant'), (asked[1]['path'], 'ant')])
    new = make_domain(tmp_path / 'new', {'ant': 5, '<b>ee': 5, '=cat': 5}, seed=3, shift=10)
    third = grada_mm.adapt(
        target=new, out=tmp_path / 'third', from_run=second, labelled=tmp_path / 'more.csv', options=SHORT
    )
    kept = {row['path']: row['label'] for row in read_csv(third.labels)}
    assert len(kept) == 8 and kept[asked[0]['path']] == 'ant' and len(read_csv(third.predictions)) == 15


def test_labels_that_were_trained_on_do_not_score_themselves(first, tmp_path, quickly):
    rows = read_csv(first.predictions)[::4]
    wrong = [(row['path'], '=cat' if Path(row['path']).parent.name == 'ant' else 'ant') for row in rows[::3]]
    second = grada_mm.adapt(out=tmp_path, from_run=first.path, labelled=wrong, options=SHORT).results()
    assert second['estimated_accuracy']['value'] < first.results()['estimated_accuracy']['value'] - 10


def test_a_round_leaves_its_run_alone_and_keeps_its_student(first, tmp_path):
    with pytest.raises(GradaError, match='must be another folder'):
        grada_mm.adapt(out=first.path, from_run=first.path)
    with pytest.raises(GradaError, match='neither --student nor --config'):
        grada_mm.adapt(out=tmp_path, from_run=first.path, student='resnet34')
    with pytest.raises(GradaError, match='needs a source, a target'):
        grada_mm.adapt(target='camera', out=tmp_path)

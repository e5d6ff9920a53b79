"""GraDA+ as an algorithm: its networks, its caches and what its checkpoints store."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from helpers import log_of, make_domain, read_csv, same_weights, tiny_train, weights

import grada_mm
from grada_mm.algorithms.soft_labels import SoftLabels
from grada_mm.artifacts.models import StoredStudent
from grada_mm.datasets.images import decode
from grada_mm.engine import checkpoints
from grada_mm.models.clip_encoder import CLIPEncoder
from grada_mm.models.encoders import TimmEncoder
from grada_mm.registry import MODELS
from grada_mm.teachers import EnsembleTeacher, Teacher
from grada_mm.teachers.fine_tuning import FineTunedNetwork


def test_a_student_revises_its_soft_labels_but_not_the_shots_or_the_class_prior():
    shots = SimpleNamespace(labels=np.array([1]))
    data = SimpleNamespace(source=[0] * 5, shots=shots, digests=dict)
    taught = torch.tensor([[0.9, 0.1]] * 4 + [[0.4, 0.6], [0.6, 0.4]] + [[0.1, 0.9]] * 4)
    opinions = torch.tensor([[3.0, 0]] * 6 + [[0, 3.0]] * 5)  # the shot's and the two close calls are the other way

    def after_training(logits):
        soft = SoftLabels(sharpening=2)
        soft.start(data, taught, torch.ones(10, dtype=torch.bool), 0.4)
        return [soft(torch.arange(5, 16), logits) for _ in range(6)][-1]

    assert after_training(opinions).argmax(1).tolist() == [1] + [0] * 5 + [1] * 5
    assert after_training(torch.tensor([[3.0, 0]] * 11))[1:, 1].mean() == pytest.approx(0.5, abs=0.05)


def test_clips_patches_change_the_teachers_view_and_keep_the_names(data, clip, tmp_path):
    def view(patches):
        options = {'model.encoders.clip': clip | {'patches': patches}, 'model.tuning': None, 'train_cfg.episodes': 1}
        fit = EnsembleTeacher.fit
        with patch.object(EnsembleTeacher, 'fit', autospec=True, side_effect=fit) as spy:
            tiny_train('grada_plus', tmp_path / str(patches), data, options)
        return spy.call_args.args[0].get_output().frozen_features[-1]

    plain, wider = view(False), view(True)
    assert wider.source.shape[1] > plain.source.shape[1]
    torch.testing.assert_close(2**0.5 * wider.source @ wider.text_embeddings.T, plain.source @ plain.text_embeddings.T)


def test_the_tuned_network_starts_the_student_and_the_teacher_is_stored_with_the_run(data, tmp_path, monkeypatch):
    run = tiny_train('grada_plus', tmp_path / 'run', data, {'train_cfg.episodes': 1})
    plain = tiny_train('grada_plus', tmp_path / 'plain', data, {'train_cfg.episodes': 1, 'model.tuning': None})
    assert weights(run.last_checkpoint())['teacher.tuned.is_tuned'] and not same_weights(run.student, plain.student)
    monkeypatch.setattr(FineTunedNetwork, '_load_or_train', lambda *_: pytest.fail('fine-tuned again'))
    monkeypatch.setattr('grada_mm.teachers.ensemble.teacher.fit_ensemble', lambda *_: pytest.fail('fitted again'))
    assert grada_mm.test(run.config, run.path, teacher=True)['accuracy'] == run.results()['teacher_accuracy']


def test_early_stages_can_be_frozen(data, tmp_path):
    frozen = {'model.student.backbone.frozen_stride': 4, 'model.tuning': None}
    short, long = (
        weights(tiny_train('grada_plus', tmp_path / str(n), data, frozen | {'train_cfg.episodes': n}).student)
        for n in (1, 2)
    )
    moved = {
        key.split('.')[2]
        for key in short
        if 'conv' in key and key.endswith('weight') and not short[key].equal(long[key])
    }
    assert moved == {'layer2', 'layer3', 'layer4'}


def test_features_of_one_precision_do_not_serve_another(data, tmp_path, monkeypatch):
    options = {'train_cfg.episodes': 1, 'model.tuning': None}
    monkeypatch.setenv('GRADA_CACHE', str(tmp_path / 'cache'))
    tiny_train('grada_plus', tmp_path / 'rounded', data, options | {'hardware.precision': 'bf16'})
    monkeypatch.setattr(TimmEncoder, 'network', lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        tiny_train('grada_plus', tmp_path / 'exact', data, options | {'hardware.precision': 'fp32'})


def test_no_feature_is_computed_twice(data, clip, tmp_path, monkeypatch):
    options = {'model.encoders.clip': clip, 'train_cfg.episodes': 1}
    first = tiny_train('grada_plus', tmp_path / 'first', data, options)
    for kind, method in ((TimmEncoder, 'network'), (CLIPEncoder, 'network'), (CLIPEncoder, 'encode_text')):
        monkeypatch.setattr(kind, method, lambda *_: pytest.fail('computed a feature again'))
    assert tiny_train('grada_plus', tmp_path / 'again', data, options).results() == first.results()
    fewer = make_domain(tmp_path / 'fewer', {'ant': 5, 'bee': 3}, seed=2, shift=30)
    assert (
        tiny_train('grada_plus', tmp_path / 'subset', data | {'target': fewer}, options, shots=1).results()[
            'scored_images'
        ]
        == 6
    )


def test_the_student_ends_with_the_targets_statistics(data, tmp_path):
    target = make_domain(tmp_path / 'target', {'ant': 16, 'bee': 16}, seed=2, shift=30)
    whole = {'train_dataloader.resize': 32, 'train_cfg.episodes': 1, 'model.tuning': None, 'hardware.precision': 'fp32'}
    run = tiny_train('grada_plus', tmp_path / 'run', data | {'target': target}, whole)
    student = checkpoints.student_of(StoredStudent.read(run.student))
    pixels = torch.stack([torch.tensor(decode(str(file), 32)) for file in target.rglob('*.png')]).permute(0, 3, 1, 2)
    expected = student.backbone.net.conv1(student.normalise(pixels)).mean((0, 2, 3))
    torch.testing.assert_close(student.backbone.net.bn1.running_mean, expected, atol=1e-4, rtol=1e-3)


def test_another_teacher_and_a_selector_decide_what_the_student_learns(data, tmp_path):
    @MODELS.register_module(force=True)
    class AllCats(Teacher):
        def fit(self, data, inference, seed):
            pass

        def predict(self, images, inference, groups=None):
            return torch.tensor([0.0, 0.0, 1.0]).repeat(len(images), 1)

    options = {'model.teacher': {'type': 'AllCats'}, 'model.encoders': None, 'model.tuning': None}
    whole = tiny_train('grada_plus', tmp_path / 'whole', data, options | {'train_cfg.steps_per_episode': 10})
    assert {row['label'] for row in read_csv(whole.predictions)} == {'cat'}
    selector = {'model.selector': {'type': 'ClassShareSelector', 'share': 0.2}, 'train_cfg.steps_per_episode': 10}
    fifth = tiny_train('grada_plus', tmp_path / 'fifth', data, options | selector)
    assert 'passed 5/25' in log_of(fifth) and not same_weights(whole.student, fifth.student)


def test_a_teacher_is_fitted_again_for_other_data(data, tmp_path):
    first = tiny_train('grada_plus', tmp_path / 'first', data, {'train_cfg.episodes': 1})
    target = make_domain(tmp_path / 'target', {'ant': 6, 'bee': 7, 'cat': 4}, seed=5, shift=20)
    options = {'train_cfg.episodes': 1, 'load_from': first.path}
    results = tiny_train('grada_plus', tmp_path / 'second', data | {'target': target}, options).results()
    assert results['scored_images'] == 17 and results['teacher_accuracy'] == 100

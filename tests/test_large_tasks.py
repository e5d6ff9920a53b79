"""GraDA+ on more images than its teacher is fitted to."""

from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from helpers import make_domain, read_csv, tiny_train
from hypothesis import given, settings
from hypothesis import strategies as st

from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.errors import GradaError
from grada_mm.teachers.ensemble import EnsembleConfig
from grada_mm.teachers.ensemble.cascade import EarlyExit

SAMPLE = 48  # 16 images of each of three classes


def draw(count, noise, strangers=False):
    """A cheap view's features, and an ensemble's answers and familiarity. Strangers look like the first class."""
    labels = torch.randint(4, (count,))
    features = torch.eye(16)[labels] + noise * torch.randn(count, 16)
    is_stranger = (labels == 0) & (torch.rand(count) < 0.5) & strangers
    return features, 0.9 * F.one_hot(labels, 4) + 0.025, (~is_stranger).float()


@settings(max_examples=15)
@given(st.floats(0.1, 0.5), st.sampled_from([0.9, 0.99]), st.integers(0, 99))
def test_an_early_exit_keeps_its_agreement_on_new_images(noise, agreement, seed):
    torch.manual_seed(seed)
    early_exit, (features, expected, _) = (
        EarlyExit(*draw(3000, noise), EnsembleConfig(cascade=agreement)),
        draw(3000, noise),
    )
    is_sure, answers, _ = early_exit(features)
    is_same = answers.argmax(1) == expected.argmax(1)
    assert is_sure.float().mean() > 0.1 and is_same[is_sure].float().mean() > agreement - 0.03
    assert answers[is_sure].amax(1).max() < 0.926  # as soft as the ensemble's


@pytest.mark.parametrize('case', [{'noise': 100}, {'noise': 0.1, 'strangers': True}])
def test_a_view_that_is_blind_to_the_classes_or_to_strangers_does_not_answer_for_them(case):
    torch.manual_seed(0)
    early_exit, (features, answers, _) = EarlyExit(*draw(2000, **case), EnsembleConfig()), draw(2000, **case)
    assert early_exit(features)[0][answers.argmax(1) == 0].float().mean() < 0.1


@pytest.fixture
def encoded(monkeypatch, tmp_path):
    """The number of images that each encoder has seen."""
    counts, batches = Counter(), BatchInference.batches

    def counting(self, network, images, parts, description):
        counts[description.removeprefix('Encoding with ')] += sum(map(len, parts))
        return batches(self, network, images, parts, description)

    monkeypatch.setenv('GRADA_CACHE', str(tmp_path / 'cache'))
    monkeypatch.setattr(BatchInference, 'batches', counting)
    return counts


def test_the_costliest_encoder_sees_little_more_than_the_sample(data, clip, tmp_path, encoded):
    large = data | {'target': make_domain(tmp_path / 'target', dict.fromkeys(['ant', 'bee', 'cat'], 60), 2, 30)}
    options = {'model.encoders.clip': clip, 'train_cfg.episodes': 1, 'model.teacher.max_images': SAMPLE}
    spared = tiny_train('grada_plus', tmp_path / 'spared', large, options | {'model.teacher.cascade': 0.9})
    assert 36 + SAMPLE <= encoded['tiny'] < 36 + 90
    whole = tiny_train('grada_plus', tmp_path / 'whole', large, options | {'model.teacher.cascade': None})
    assert encoded['tiny'] == 36 + 180
    assert spared.results()['teacher_accuracy'] == whole.results()['teacher_accuracy'] == 100


def test_a_frozen_student_encodes_only_the_sample_of_a_large_source(data, tmp_path, encoded):
    source = make_domain(tmp_path / 'source', {'ant': 20, 'bee': 40, 'cat': 90}, 1)
    backbone = {'type': 'TimmBackbone', 'name': 'test_vit', 'pretrained': False}
    options = {'model.frozen': 'dino', 'model.student.backbone': backbone, 'model.tuning': None}
    options['model.teacher.max_images'] = SAMPLE
    run = tiny_train('grada_plus', tmp_path / 'run', data | {'source': source}, options)
    assert encoded['test_vit'] == SAMPLE + 25
    assert all(f'/{row["label"]}/' in row['path'] for row in read_csv(run.predictions))


@pytest.mark.parametrize('value', [0, 1, 99, 'on'])
def test_a_cascade_that_is_no_share_is_refused(value, data, tmp_path):
    with pytest.raises(GradaError, match='cascade must be None or lie between 0 and 1'):
        tiny_train('grada_plus', tmp_path, data, {'model.teacher.cascade': value})

"""GraDA's and KD's teacher with a frozen backbone, whose features are computed once."""

import numpy as np
import pytest
import torch
from helpers import VIT, config_of, hook, options_of, same_weights, tiny_train, weights
from PIL import Image
from test_methods import first_step, reached

import grada_mm
from grada_mm.config.load import load_settings
from grada_mm.engine.context import load_data
from grada_mm.errors import GradaError, Interrupted
from grada_mm.models.backbones import TimmBackbone
from grada_mm.structures import Progress

pytestmark = pytest.mark.cpu
FROZEN = {'model.teacher.frozen': True}


def test_each_image_of_a_batch_gets_the_features_of_its_own_file(data, tmp_path):
    options = FROZEN | {'task.shots': 1}
    model, batches = first_step('grada', data, tmp_path, options, step=3)
    task = load_data(load_settings(config_of('grada'), options_of('grada', options), **data))
    paths = [*task.source.images.paths, *task.shots.images.paths, *task.target.images.paths]
    assert batches['target'].views == ()
    for batch, cached in zip(batches.values(), model.teacher.batch_features(*batches.values()), strict=True):
        pixels = np.stack(
            [Image.open(paths[number]).resize((32, 32), Image.Resampling.BICUBIC) for number in batch.numbers]
        )
        torch.testing.assert_close(cached, model.teacher.eval().features(torch.tensor(pixels).permute(0, 3, 1, 2)))


@pytest.mark.parametrize('method', ['grada', 'kd'])
def test_a_step_trains_the_teachers_head_without_running_its_backbone(method, data, tmp_path):
    model, batches = first_step(method, data, tmp_path, FROZEN, step=3)
    model.teacher.backbone.register_forward_pre_hook(lambda *_: pytest.fail('the backbone ran'))
    losses, parts = model('main', batches, Progress(1, 0.5)), {'head': model.teacher.head, 'student': model.student}
    assert all(reached(losses[f'teacher_{name}'], parts) == {'head'} for name in ('ce', 'edge', 'mcc'))


def test_a_second_run_reads_the_cache_unless_the_weights_differ(data, tmp_path, monkeypatch):
    monkeypatch.setenv('GRADA_CACHE', str(tmp_path / 'cache'))
    encoded, forward = [], TimmBackbone.forward

    def counting(self, images):
        encoded.append(len(images) if self.tag.startswith(VIT['name']) and images.any() else 0)
        return forward(self, images)

    monkeypatch.setattr(TimmBackbone, 'forward', counting)
    for run, (seed, expected) in enumerate([(0, 61), (0, 0), (1, 61)]):  # random weights follow the seed
        encoded.clear()
        tiny_train('grada', tmp_path / str(run), data, FROZEN, seed=seed)
        assert sum(encoded) == expected


def test_resuming_is_exact_and_the_stored_teacher_scores_as_recorded(data, tmp_path):
    whole = tiny_train('grada', tmp_path / 'whole', data, FROZEN)
    with pytest.raises(Interrupted):
        tiny_train('grada', tmp_path / 'broken', data, FROZEN | hook('Signal', step=1))
    (interrupted,) = (tmp_path / 'broken').rglob('*.pth')
    early, late = weights(interrupted), weights(whole.last_checkpoint())
    assert all(torch.equal(early[key], late[key]) for key in early if key.startswith('teacher.backbone.'))
    resumed = tiny_train('grada', tmp_path / 'broken', data, FROZEN, resume=True)
    assert same_weights(whole.last_checkpoint(), resumed.last_checkpoint())
    assert grada_mm.test(whole.config, whole.path, teacher=True)['accuracy'] == whole.results()['teacher_accuracy']


def test_a_neck_that_would_stay_random_is_refused(data, tmp_path):
    neck = {'type': 'mmpretrain.LinearNeck', 'in_channels': 64, 'out_channels': 8}
    with pytest.raises(GradaError, match='cannot have a neck'):
        tiny_train('grada', tmp_path, data, FROZEN | {'model.teacher.neck': neck})

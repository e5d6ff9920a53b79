"""What a source-free run takes over from its stored student, and the runs in which SHOT would not adapt."""

import numpy as np
import pytest
from helpers import CNN, config_of, same_weights, tiny_train
from PIL import Image

import grada_mm
from grada_mm.config.load import load_settings
from grada_mm.errors import GradaError

SHORT = {'train_cfg.episodes': 1, 'train_cfg.steps_per_episode': 2, 'train_dataloader.batch_size': 8}


def make_deep(folder, brightest):
    for number in range(8):
        (folder / 'ab'[number % 2]).mkdir(parents=True, exist_ok=True)
        values = np.random.default_rng(number).integers(0, brightest, (24, 24), dtype=np.uint16)
        Image.fromarray(values).save(folder / 'ab'[number % 2] / f'{number}.png')
    return folder


@pytest.fixture(scope='module')
def first(data, tmp_path_factory):
    return tiny_train('mcc', tmp_path_factory.mktemp('first'), data, SHORT)


def shot(load_from, target, folder, options=None):
    options = SHORT | {'load_from': load_from} | (options or {})
    return grada_mm.train(config_of('shot'), options, target=target, work_dir=folder)


@pytest.mark.parametrize(('source_episodes', 'message'), [(3, 'would never adapt'), (0, 'untrained head')])
def test_shot_needs_both_a_source_model_and_an_episode_to_adapt(source_episodes, message, data, tmp_path):
    with pytest.raises(GradaError, match=message):
        tiny_train('shot', tmp_path, data, {'model.source_episodes': source_episodes})


def test_a_dim_target_is_read_by_the_students_pixel_range(tmp_path):
    bright, dim = make_deep(tmp_path / 'bright', 4000), make_deep(tmp_path / 'dim', 1000)
    first = tiny_train('source_only', tmp_path / 'first', {'source': bright, 'target': bright}, SHORT)
    run = shot(first.student, dim, tmp_path / 'run')
    assert grada_mm.Inferencer(run.student).pixel_range == {'integer': (0, 4096)}
    assert grada_mm.audit(run.path)['images'] == 8
    options = {'load_from': first.student, 'task.pixel_range': [0, 1024]}
    assert load_settings(config_of('shot'), options, target=dim)['task']['pixel_range']['integer'] == (0, 1024)


def test_the_students_size_is_kept_with_the_configs_own_network_too(first, data, tmp_path):
    same = {'load_from': first.student, 'model.student.backbone': CNN, 'model.student.head.type': 'BottleneckHead'}
    assert load_settings(config_of('shot'), same, target=data['target'])['train_dataloader']['crop'] == 32
    run = shot(first.student, data['target'], tmp_path, {'train_dataloader.resize': 48, 'train_dataloader.crop': 40})
    assert load_settings(run.config)['train_dataloader']['crop'] == 40


def test_an_override_applies_to_the_stored_network(first, data):
    options = {'load_from': first.student, 'model.student.backbone.frozen_stride': 4}
    student = load_settings(config_of('shot'), options, target=data['target'])['model']['student']
    assert student['backbone'] == CNN | {'frozen_stride': 4} and student['head']['type'] == 'BottleneckHead'


def test_the_results_name_the_weights_that_the_stored_student_began_with(first, data, tmp_path):
    options = SHORT | {'model.student.backbone.pretrained': str(first.student)}
    pretrained = tiny_train('source_only', tmp_path / 'pretrained', data, options)
    tags = shot(pretrained.student, data['target'], tmp_path / 'run').results()['weights']
    assert tags == pretrained.results()['weights'] and 'random' not in tags['student']


def test_a_source_free_runs_labels_teach_another_student(first, data, tmp_path):
    run = shot(first.student, data['target'], tmp_path / 'run')
    replay = grada_mm.train(run.config, labels_from=run.path, work_dir=tmp_path / 'replay')
    assert replay.results()['labels_from'] and not same_weights(replay.student, first.student)

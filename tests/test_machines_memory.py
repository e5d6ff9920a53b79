"""fp16, and runs that meet the end of their memory."""

import numpy as np
import pytest
import torch
from helpers import hook, same_weights, tiny_train, weights
from probes import Callback

import grada_mm
from grada_mm.algorithms.grada import GraDA
from grada_mm.artifacts.models import Checkpoint
from grada_mm.cli.main import main
from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.splits import load_task
from grada_mm.errors import GradaError, Interrupted
from grada_mm.models.classifier import Classifier
from grada_mm.models.memory_bank import MemoryBank
from grada_mm.utils.hardware import Hardware

pytestmark = pytest.mark.cpu

FP16 = {'hardware.precision': 'fp16', 'train_dataloader.batch_size': 4, 'train_cfg.episodes': 1}


def exhaust(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)


@pytest.fixture(scope='module')
def images(data):
    return load_task({'benchmark': 'folders', **data}, 36, 0).training.source.images


def test_evaluation_shrinks_its_batch(images):
    sizes = []

    def network(pixels):
        sizes.append(len(pixels))
        return exhaust() if len(pixels) > 10 else pixels.float().mean((2, 3))

    inference = BatchInference(Hardware('fp32'), 32)
    assert torch.equal(inference(network, images), inference(lambda pixels: pixels.float().mean((2, 3)), images))
    assert sizes == [32, 16, 8, 8, 8, 8, 4]
    with pytest.raises(GradaError, match='Out of memory. Not even one image'):
        inference(exhaust, images)
    with pytest.raises(RuntimeError, match='shape'):
        inference(lambda pixels: pixels.reshape(7), images)


@pytest.mark.parametrize(
    ('method', 'setting'), [('source_only', 'train_dataloader.batch_size from 8'), ('grada_plus', 'tuning.batch_size')]
)
def test_training_names_the_setting_to_lower(method, setting, data, tmp_path, monkeypatch):
    monkeypatch.setattr(Classifier, 'forward', exhaust)
    with pytest.raises(GradaError, match=f'Out of memory.*{setting}'):
        tiny_train(method, tmp_path, data, seed=16)  # for which no tuned network is cached


def test_any_command_ends_without_a_traceback(monkeypatch):
    monkeypatch.setenv('PYTORCH_ENABLE_MPS_FALLBACK', '1')
    monkeypatch.setattr('grada_mm.apis.audit.audit', exhaust)
    with pytest.raises(SystemExit, match='Out of memory'):
        main(['audit', 'run'])


def test_a_later_episodes_peak_comes_after_the_first_step_and_changes_nothing(data, tmp_path, monkeypatch):
    options = {'train_cfg.episodes': 2, 'train_cfg.steps_per_episode': 2, 'optim_wrapper.accumulative_counts': 2}
    forward, has_target = GraDA.forward, []

    def prepare(self, *_):
        self.bank = MemoryBank()
        self.bank.start(torch.zeros(1))

    def watched(self, phase, batches, progress):
        has_target.append('target' in batches)
        self.bank.rows += 1
        return forward(self, phase, batches, progress)

    monkeypatch.setattr(GraDA, 'prepare', prepare)
    monkeypatch.setattr(GraDA, 'forward', watched)
    rehearsed = tiny_train('grada', tmp_path / 'rehearsed', data, options)
    assert has_target == [False, True, False, True, True]
    monkeypatch.setattr('grada_mm.engine.episode_loop.rehearse', lambda *_: None)
    plain = tiny_train('grada', tmp_path / 'plain', data, options)
    assert same_weights(rehearsed.last_checkpoint(), plain.last_checkpoint())


def test_an_overflow_in_fp16_spares_the_weights_and_batchnorm(data, tmp_path):
    seen = []

    def overflow_once(runner, batches):
        head = torch.cat([parameter.detach().flatten() for parameter in runner.model.student.head.parameters()])
        seen.append((runner.optim_wrapper.loss_scaler.get_scale(), head))
        runner.model.student.normalise.std.fill_(1e-6 if runner.iter == 1 else 60)

    Callback.function = overflow_once
    run = tiny_train('source_only', tmp_path, data, FP16 | hook('Callback'))
    (_, _), (scale, before), (halved, after) = seen
    assert halved == scale / 2 and torch.equal(before, after) and run.results()['precision'] == 'fp16'
    assert all(value.isfinite().all() for value in weights(run.student).values())


def test_a_pass_that_overflows_in_fp16_is_repeated_in_fp32(images):
    def network(pixels):
        return pixels.float().flatten(1) @ torch.ones(3 * 32 * 32, 1)

    rounded, exact = (BatchInference(Hardware(precision), 32)(network, images) for precision in ('fp16', 'fp32'))
    assert exact.min() > 65504 and torch.equal(rounded, exact)


def test_grada_plus_tunes_and_trains_in_fp16(data, tmp_path, monkeypatch):
    scalers, make = [], Hardware.loss_scaler
    monkeypatch.setattr(Hardware, 'loss_scaler', lambda self: scalers.append(make(self)) or scalers[-1])
    run = tiny_train('grada_plus', tmp_path, data, FP16 | {'model.tuning.batch_size': 4})
    assert scalers[0].is_enabled() and run.results()['precision'] == 'fp16' and run.results()['teacher_accuracy'] > 90


@pytest.mark.parametrize(('first', 'second'), [('fp16', 'fp32'), ('fp32', 'fp16')])
def test_half_accumulated_gradients_survive_a_change_of_precision(first, second, data, tmp_path):
    options = FP16 | {'optim_wrapper.accumulative_counts': 2, 'train_cfg.steps_per_episode': 2}
    with pytest.raises(Interrupted):
        tiny_train('source_only', tmp_path, data, options | hook('Signal', step=1) | {'hardware.precision': first})
    stored = Checkpoint.read(tmp_path)
    name, seen = 'student.backbone.net.bn1.bias', []
    Callback.function = lambda runner, batches: seen.append(runner.model.get_parameter(name).grad.clone())
    tiny_train('source_only', tmp_path, data, options | hook('Callback') | {'hardware.precision': second}, resume=True)
    assert torch.equal(seen[0], stored.gradients[name] * (2.0**16 if second == 'fp16' else 2.0**-16))


@pytest.mark.slow
def test_fp16_ends_near_fp32_on_the_digits(tmp_path):
    """Small, since a CPU emulates fp16. It needs the ViT's weights in the hub's cache.

    A ResNet will not do at this size: a change of 0.1% in its rate moves its score in fp32 by ten points.
    """
    options = {
        'model.student.backbone.name': 'vit_tiny_patch16_224.augreg_in21k_ft_in1k',
        'train_dataloader.batch_size': 16,
        'train_dataloader.resize': 54,
        'train_dataloader.crop': 48,
        'train_cfg.episodes': 1,
        'train_cfg.steps_per_episode': 80,
        'optim_wrapper.optimizer.lr': 2e-4,
        'param_scheduler': [{'type': 'LinearLR', 'start_factor': 0.01, 'end': 10}, {'type': 'CosineAnnealingLR'}],
    }
    scores = [
        grada_mm.train(
            'configs/source_only/digits_r18.py', options | {'hardware.precision': name}, work_dir=tmp_path / name
        ).results()['accuracy']
        for name in ('fp32', 'fp16')
    ]
    print(scores)
    assert min(scores) > 30 and np.ptp(scores) < 3


@pytest.mark.parametrize('is_whole', [False, pytest.param(True, marks=pytest.mark.slow)])
def test_visda_runs_both_kinds_of_episode(is_whole, data, tmp_path):
    options = {'task.benchmark': 'folders', 'train_dataloader.batch_size': 2}
    options |= {'train_cfg.episodes': 2, 'train_cfg.steps_per_episode': 2}
    options |= {f'model.{who}.backbone.pretrained': False for who in ('student', 'teacher')}
    if not is_whole:
        options |= {'model.student.backbone.name': 'test_resnet', 'model.teacher.backbone.name': 'test_vit'}
        options |= {'train_dataloader.resize': 36, 'train_dataloader.crop': 32}
    run = grada_mm.train('configs/grada/visda_r101.py', options, work_dir=tmp_path, **data)
    first, second = (record['losses'] for record in Checkpoint.read(run.path).history)
    assert second.keys() - first.keys() == {'teacher_mcc'} and np.isfinite(list(second.values())).all()

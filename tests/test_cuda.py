"""The CUDA path. These run wherever there is a GPU."""

import numpy as np
import pytest
import torch
from helpers import METHODS, arguments, call, config_of, hook, same_weights, tiny_train
from probes import Callback

import grada_mm
from grada_mm.datasets.loader import Loader, LoaderSettings
from grada_mm.datasets.splits import load_task
from grada_mm.errors import Interrupted
from grada_mm.structures import Stream
from grada_mm.utils.hardware import usable_gpus

needs_gpu = pytest.mark.skipif(not usable_gpus(), reason='no GPU')


@needs_gpu
@pytest.mark.parametrize('method', METHODS)
def test_train_resume_and_deploy_on_a_cpu(method, data, tmp_path):
    with pytest.raises(Interrupted):
        tiny_train(method, tmp_path, data, hook('Signal', step=4))
    run = tiny_train(method, tmp_path, data, resume=True)
    on_gpu, on_cpu = (
        [row['pred_scores'] for row in grada_mm.Inferencer(run.student, device)(data['target'])]
        for device in ('cuda', 'cpu')
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=2e-2)


@needs_gpu
def test_prefetched_batches_are_the_cpus(data):
    task, streams = load_task({'benchmark': 'folders', **data}, 36, 0), {'all': Stream('combined', 8, ('weak', 'zoom'))}
    feeds = [
        Loader(task.training, LoaderSettings(8, 36, 32), 0, torch.device(name)).episode(streams, 0, 9, 2)
        for name in ('cpu', 'cuda')
    ]
    for on_cpu, on_gpu in zip(*feeds, strict=True):
        torch.testing.assert_close(on_gpu['all'].views, on_cpu['all'].views, atol=2, rtol=0, check_device=False)


@needs_gpu
@pytest.mark.parametrize('method', ['grada', 'dark'])
def test_a_step_never_waits_for_the_gpu(method, data, tmp_path, monkeypatch):
    # The prefetching thread may wait; making the batches up front leaves only the training thread to watch.
    monkeypatch.setattr(Loader, '_prefetched', lambda self, make, steps: iter([make(step) for step in steps]))
    watched = []

    def watch(runner, batches):
        watched.append(runner.iter % 6 in (2, 3, 4))
        torch.cuda.set_sync_debug_mode('error' if watched[-1] else 'default')

    Callback.function = watch
    try:
        tiny_train(method, tmp_path, data, hook('Callback') | {'train_cfg.steps_per_episode': 6})
    finally:
        torch.cuda.set_sync_debug_mode('default')
    assert sum(watched) == 9


@needs_gpu
@pytest.mark.parametrize('mode', [True, 'reduce-overhead'])
def test_a_compiled_student_learns(mode, data, tmp_path):
    run = tiny_train('grada_plus', tmp_path, data, {'hardware.compile': mode, 'train_cfg.steps_per_episode': 25})
    assert run.results()['accuracy'] > 90


@needs_gpu
@pytest.mark.parametrize('precision', ['fp16', 'fp32'])
def test_each_precision_learns(precision, data, tmp_path):
    options = {'hardware.precision': precision, 'train_cfg.steps_per_episode': 25}
    results = tiny_train('grada_plus', tmp_path, data, options).results()
    assert results['accuracy'] > 90 and results['precision'] == precision and not results['kernels']['tf32']


@needs_gpu
def test_deterministic_runs_repeat(data, tmp_path):
    first, second = (tiny_train('grada', tmp_path / name, data, {'randomness.deterministic': True}) for name in 'ab')
    assert same_weights(first.student, second.student) and not first.results()['kernels']['cudnn_benchmark']


@needs_gpu
@pytest.mark.parametrize(('first', 'second'), [('cpu', 'cuda'), ('cuda', 'cpu')])
def test_a_run_resumes_on_the_other_device(first, second, data, tmp_path):
    with pytest.raises(Interrupted):
        tiny_train('grada_plus', tmp_path, data, hook('Signal', step=4) | {'hardware.accelerator': first})
    run = tiny_train('grada_plus', tmp_path, data, {'hardware.accelerator': second}, resume=True)
    assert (run.results()['kernels']['device'] == 'cpu') == (second == 'cpu')


@pytest.mark.skipif(len(usable_gpus()) < 2, reason='fewer than two GPUs')
def test_two_gpus_keep_equal_weights(data, tmp_path):
    call(
        'tools/dist_train.sh',
        config_of('grada'),
        2,
        '--work-dir',
        tmp_path,
        *arguments('grada', data, hook('DumpRank')),
    )
    assert same_weights(tmp_path / 'rank0.pt', tmp_path / 'rank1.pt')

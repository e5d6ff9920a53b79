"""What every registered method must do."""

import os
import re
import subprocess

import pytest
import torch
from forked import run_on_two_ranks, run_together
from helpers import (
    METHODS,
    ROOT,
    arguments,
    call,
    config_of,
    free_port,
    hook,
    options_of,
    read_csv,
    same_weights,
    tiny_train,
    weights,
)

import grada_mm
from grada_mm.algorithms import Algorithm
from grada_mm.errors import Interrupted
from grada_mm.registry import MODELS


def registered():
    return {
        name
        for name, kind in MODELS.module_dict.items()
        if issubclass(kind, Algorithm) and kind.__module__.startswith('grada_mm.')
    }


def test_every_registered_method_is_under_contract():
    assert {grada_mm.load_config(config_of(method))['model']['type'] for method in METHODS} == registered()


def test_the_engine_names_no_method():
    names = re.compile('|'.join(rf'\b{name}\b' for name in registered()))
    assert not [file for file in (ROOT / 'grada_mm' / 'engine').rglob('*.py') if names.search(file.read_text())]


@pytest.mark.cpu
@pytest.mark.parametrize('method', METHODS)
def test_train_resume_and_deploy(method, data, tmp_path):
    dropout = {'model.student.backbone.model_args': {'drop_rate': 0.2}}
    whole = tiny_train(method, tmp_path / 'whole', data, dropout)
    for step in (3, 5):  # at the end of an episode, then in the middle of one
        with pytest.raises(Interrupted, match=f'after step {step}'):
            tiny_train(method, tmp_path / 'broken', data, dropout | hook('Signal', step=step), resume=True)
    resumed = tiny_train(method, tmp_path / 'broken', data, dropout, resume=True)
    assert same_weights(whole.last_checkpoint(), resumed.last_checkpoint())
    for file in ('predictions', 'history', 'metrics'):
        assert getattr(whole, file).read_text() == getattr(resumed, file).read_text()

    results = whole.results()
    for stored in (whole.student, whole.last_checkpoint()):
        assert grada_mm.test(config_of(method), stored, options_of(method), **data)['accuracy'] == results['accuracy']
    if 'teacher_accuracy' in results:
        assert grada_mm.test(whole.config, whole.path, teacher=True)['accuracy'] == results['teacher_accuracy']


def check_two_ranks(method, folder, data):
    """Returns what a test of the student must print."""
    assert same_weights(folder / 'rank0.pt', folder / 'rank1.pt')
    rows = read_csv(folder / 'predictions.csv')
    assert len({row['path'] for row in rows}) == len(rows) == (19 if method == 'dark' else 25)
    accuracy = 100 * sum(f'/{row["label"]}/' in row['path'] for row in rows) / len(rows)
    alone = grada_mm.test(config_of(method), folder / 'student.pth', options_of(method), **data)
    assert (alone['accuracy'], alone['scored_images']) == (pytest.approx(accuracy), len(rows))
    return f'student accuracy {accuracy:.2f}%'


@pytest.mark.cpu
@pytest.mark.parametrize('method', [method for method in METHODS if method != 'grada'])
def test_two_ranks(method, data, tmp_path):
    flags = arguments(method, data, hook('DumpRank') | {'train_cfg.episodes': 2})
    results = run_on_two_ranks('train', config_of(method), '--work-dir', tmp_path, *flags)
    assert [code for code, _ in results] == [0, 0], results
    check_two_ranks(method, tmp_path, data)


@pytest.mark.cpu
def test_two_ranks_under_torchrun(data, tmp_path):
    flags = arguments('grada', data, hook('DumpRank'))
    call('tools/dist_train.sh', config_of('grada'), 2, '--work-dir', tmp_path, *flags)
    expected = check_two_ranks('grada', tmp_path, data)
    assert expected in call('tools/dist_test.sh', config_of('grada'), tmp_path / 'student.pth', 2, *flags)


@pytest.mark.cpu
def test_two_ranks_under_slurm_average_their_buffers_and_scale_the_rate(data, tmp_path):
    for name, script in {'srun': 'printf "%s\\n" "$@"', 'scontrol': 'echo 127.0.0.1; echo other'}.items():
        (tmp_path / name).write_text(f'#!/bin/sh\n{script}\n')
        (tmp_path / name).chmod(0o755)
    env = {'PATH': f'{tmp_path}{os.pathsep}{os.environ["PATH"]}', 'GPUS': '2', 'MASTER_PORT': str(free_port())}
    hooks = [{'type': 'SyncBuffersHook'}, {'type': 'DumpRank', 'before_sync': True, 'priority': 'HIGH'}]
    flags = arguments('source_only', data, hook('DumpRank') | {'custom_hooks': hooks, 'train_cfg.episodes': 1})
    tool = ['bash', ROOT / 'tools/slurm_train.sh', 'gpu', 'job', config_of('source_only'), tmp_path, '--auto-scale-lr']
    words = subprocess.check_output([*tool, *flags], env=os.environ | env, text=True).splitlines()
    assert {'--partition=gpu', '--job-name=job', '--ntasks=2', '--gres=gpu:2'} <= set(words)

    command = ['train', *words[words.index(str(ROOT / 'tools/train.py')) + 1 :]]
    job = env | {'SLURM_NTASKS': '2', 'SLURM_NODELIST': 'node[1-2]', 'SLURM_LOCALID': '0'}
    results = run_together(command, [job | {'SLURM_PROCID': str(rank)} for rank in range(2)])
    assert [code for code, _ in results] == [0, 0] and 'Scaling the original LR by 0.5' in results[0][1], results
    first, second = (weights(tmp_path / f'rank{rank}.pt')['student.backbone.net.bn1.running_mean'] for rank in range(2))
    assert not torch.equal(first, second)
    torch.testing.assert_close(weights(tmp_path / 'student.pth')['backbone.net.bn1.running_mean'], (first + second) / 2)

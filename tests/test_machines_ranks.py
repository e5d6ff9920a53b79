"""Several ranks meet, or say why they cannot, and share `adapt`'s work."""

import json
import os
import socket
import sqlite3
import sys
from contextlib import closing

import pytest
import torch.distributed as dist
from fake_machines import fake_gpus
from forked import run_together
from helpers import SMALL_ADAPT_CONFIG, arguments, call, free_port, hook, make_domain, read_csv, same_weights

from grada_mm.errors import GradaError
from grada_mm.utils import distributed, network
from grada_mm.utils.hardware import Hardware


@pytest.fixture
def one_rank(monkeypatch):
    place = {'MASTER_ADDR': '127.0.0.1', 'MASTER_PORT': str(free_port()), 'RANK': '0', 'WORLD_SIZE': '1'}
    for name, value in place.items():
        monkeypatch.setenv(name, value)
    yield int(place['MASTER_PORT'])
    if dist.is_initialized():
        dist.destroy_process_group()


def test_each_rank_takes_a_usable_gpu_and_nccl_only_where_it_exists(monkeypatch):
    current = fake_gpus(monkeypatch, 'T4', 'V100', 'T4')
    monkeypatch.setattr(dist, 'is_nccl_available', lambda: True)
    assert Hardware().claim_device(1) == 'nccl' and current[-1] == Hardware().device.index == 2
    monkeypatch.setattr(dist, 'is_nccl_available', lambda: False)  # as on Windows
    assert Hardware().claim_device(0) == 'gloo'


def test_more_ranks_than_gpus_is_said_by_every_rank(monkeypatch):
    fake_gpus(monkeypatch, 'T4')
    monkeypatch.setenv('LOCAL_WORLD_SIZE', '2')
    for local_rank in range(2):
        with pytest.raises(GradaError, match='1 usable GPU.*2 ranks'):
            Hardware().claim_device(local_rank)
    assert Hardware(accelerator='cpu').claim_device(1) == 'gloo'


@pytest.mark.cpu
def test_a_port_in_use_is_not_a_lost_rank(one_rank):
    refusal = pytest.raises(GradaError, match=f'could not meet at 127.0.0.1:{one_rank}.*(?i:in use)')
    with socket.create_server(('', one_rank)), refusal, distributed.process_group('pytorch', Hardware()):
        pass


@pytest.mark.cpu
def test_another_failure_of_a_collective_is_not_a_lost_rank(one_rank):
    refusal = pytest.raises(GradaError, match='Communication between the ranks failed.*invalid usage')
    with refusal, distributed.process_group('pytorch', Hardware()):
        raise dist.DistBackendError('NCCL error: invalid usage')


@pytest.mark.skipif(sys.platform != 'linux', reason='only Linux finds the interface')
def test_a_host_that_knows_itself_by_loopback_listens_towards_the_others(monkeypatch):
    monkeypatch.setattr(socket, 'gethostname', lambda: 'localhost')
    monkeypatch.setenv('MASTER_ADDR', 'localhost')
    monkeypatch.delenv('GLOO_SOCKET_IFNAME', raising=False)
    assert network.gloo_environment(lambda own: [own, own]) == {}  # all on one host
    assert network.gloo_environment(lambda own: [own, '127.0.0.2']) == {'GLOO_SOCKET_IFNAME': 'lo'}
    monkeypatch.setattr(sys, 'platform', 'darwin')
    with pytest.raises(GradaError, match='Set GLOO_SOCKET_IFNAME'):
        network.gloo_environment(lambda own: [own, '127.0.0.2'])
    monkeypatch.setenv('GLOO_SOCKET_IFNAME', 'en0')
    assert network.gloo_environment(lambda own: [own, '127.0.0.2']) == {} and os.environ['GLOO_SOCKET_IFNAME'] == 'en0'


def adapt_words(data, out):
    options = hook('DumpRank') | {'train_cfg.episodes': 1}
    return ['adapt', data['source'], data['target'], '--out', out, *arguments('grada_plus', {}, options)]


def cached_features(cache):
    counts = []
    for file in (cache / 'features').glob('*.sqlite'):
        with closing(sqlite3.connect(file)) as store:
            counts.append(store.execute('SELECT COUNT(*) FROM features').fetchone()[0])
    return counts


@pytest.mark.cpu
def test_adapt_shares_its_features_and_its_training(data, tmp_path):
    out, caches = tmp_path / 'out', [tmp_path / f'cache{rank}' for rank in range(2)]
    shared = {'MASTER_ADDR': '127.0.0.1', 'MASTER_PORT': str(free_port()), 'WORLD_SIZE': '2', 'LOCAL_RANK': '0'}
    nodes = [shared | {'RANK': str(rank), 'GRADA_CACHE': str(cache)} for rank, cache in enumerate(caches)]
    (code, output), second = run_together(adapt_words(data, out), nodes)
    assert code == 0 and 'The results are in' in output, output
    assert second[0] == 0 and not [line for line in second[1].splitlines() if '[Gloo]' not in line]
    assert [max(cached_features(cache)) for cache in caches] == [18 + 13, 18 + 12]
    assert same_weights(out / 'rank0.pt', out / 'rank1.pt')
    results = json.loads((out / 'metrics.json').read_text())
    assert results['ranks'] == 2 and results['verdict'] and len(read_csv(out / 'predictions.csv')) == 25
    assert (out / 'student.onnx').is_file() and (out / 'report.html').is_file()


@pytest.mark.cpu
def test_ranks_select_validate_and_replace_the_same_student(data, tmp_path):
    (tmp_path / 'small.py').write_text(SMALL_ADAPT_CONFIG)
    target = make_domain(tmp_path / 'target', dict.fromkeys(['ant', 'bee', 'cat'], 20), seed=2, shift=30)
    words = ['adapt', data['source'], target, '--out', tmp_path / 'out', '--config', tmp_path / 'small.py']
    output = call(
        'tools/torchrun.sh', 2, *words, '--cfg-options', 'optim_wrapper.optimizer.lr=0.0', 'model.tuning=None'
    )
    results = json.loads((tmp_path / 'out' / 'metrics.json').read_text())
    assert output.count('Training the next candidate') == output.count('Fitting the teacher') == 1
    assert results['ranks'] == 2 and results['accuracy'] > 90


@pytest.mark.cpu
@pytest.mark.slow
def test_adapt_under_torchrun(data, tmp_path):
    output = call('tools/torchrun.sh', 2, *adapt_words(data, tmp_path), '--max-latency', 1000)
    assert output.count('The results are in') == output.count('ms for an image') == 1
    assert same_weights(tmp_path / 'rank0.pt', tmp_path / 'rank1.pt')

"""The device, the precision and the kernels follow from what the machine can do."""

import os
import runpy
import sys
import sysconfig
from functools import partial
from subprocess import CompletedProcess

import joblib
import numpy as np
import pytest
import torch
from fake_machines import CUDA_12_KERNELS, fake_driver, fake_gpus
from helpers import ROOT, hook, log_of, start, tiny_train
from probes import Callback
from threadpoolctl import threadpool_info
from torch.overrides import TorchFunctionMode

from grada_mm.apis.check_env import check_env
from grada_mm.cli.main import main
from grada_mm.errors import GradaError
from grada_mm.utils import nvidia
from grada_mm.utils.hardware import Hardware, cpu_count, flags, place, usable_gpus

pytestmark = pytest.mark.cpu

ONE_STEP = {'train_cfg.episodes': 1, 'train_cfg.steps_per_episode': 1}


@pytest.mark.parametrize(
    ('name', 'precision'), [('P100', 'fp16'), ('GTX 1080', 'fp32'), ('V100', 'fp16'), ('T4', 'fp16'), ('L4', 'bf16')]
)
def test_each_gpu_gets_its_fastest_precision(name, precision, monkeypatch):
    fake_gpus(monkeypatch, name, kernels=CUDA_12_KERNELS)
    hardware = Hardware()
    assert (hardware.device.type, hardware.chosen_precision, hardware.warning) == ('cuda', precision, None)


def test_only_gpus_with_kernels_count(monkeypatch):
    fake_gpus(monkeypatch, 'V100', 'T4', 'a later one')
    assert usable_gpus() == ['1', '2'] and Hardware().device == torch.device('cuda', 1)
    monkeypatch.setenv('CUDA_VISIBLE_DEVICES', '5, GPU-1f, 0')
    assert usable_gpus() == ['GPU-1f', '0']
    assert Hardware(accelerator='cpu').is_cpu and not Hardware(accelerator='cpu').warning


def test_a_gpu_without_kernels_is_named_with_the_fix(monkeypatch, tmp_path):
    fake_gpus(monkeypatch, 'V100')
    fake_driver(monkeypatch, tmp_path, 580, 'V100')
    assert Hardware().is_cpu and 'no kernels for V100' in Hardware().warning and 'whl/cu126' in Hardware().warning
    with pytest.raises(GradaError, match='no GPU is usable.*V100'):
        Hardware(accelerator='cuda').kernels()


def test_training_names_a_gpu_whose_driver_is_too_old(data, monkeypatch, tmp_path, capsys):
    fake_gpus(monkeypatch)
    fake_driver(monkeypatch, tmp_path, 470, 'T4')
    run = tiny_train('source_only', tmp_path / 'run', data, ONE_STEP)
    for text in (capsys.readouterr().err, log_of(run)):
        assert text.count('T4 (driver 470). Update its driver') == 1
    monkeypatch.setenv('CUDA_VISIBLE_DEVICES', '')
    assert Hardware().warning is None


@pytest.mark.parametrize(
    ('driver', 'names', 'build'),
    [
        (580, [], 'cpu'),
        (580, ['T4'], 'cu130'),
        (535, ['T4'], 'cu126'),
        (580, ['L4', 'P100'], 'cu126'),
        (570, ['RTX 5090'], 'cu128'),
        (470, ['T4'], 'cpu'),
        (580, ['K80'], 'cpu'),
    ],
)
def test_the_build_fits_the_cards_and_the_driver(driver, names, build, monkeypatch, tmp_path):
    fake_driver(monkeypatch, tmp_path, driver, *names)
    assert [card.name for card in nvidia.cards()] == names and nvidia.build_for(nvidia.cards()) == build


MIRROR = "global.index-url='file:///mirror'"


@pytest.mark.parametrize(
    ('names', 'config', 'offered', 'installed'),
    [
        ([], '', '', [f'--retries 1 --index-url {nvidia.PYTORCH_INDEX}/cpu torch torchvision']),
        (['P100'], '', '', [f'--retries 1 --index-url {nvidia.PYTORCH_INDEX}/cu126 torch torchvision']),
        (['T4'], '', '', []),
        ([], MIRROR, '3.1, 3.0+cpu, 2.9+cpu', ['torch==3.0+cpu torchvision==3.0+cpu']),
        ([], MIRROR, '3.1', []),
        (['V100'], MIRROR, '3.1', ['torch==2.9.* torchvision==0.24.*']),
    ],
)
def test_set_up_asks_pip_for_the_build_that_fits(names, config, offered, installed, monkeypatch, tmp_path):
    fake_driver(monkeypatch, tmp_path, 580, *names)
    monkeypatch.setattr(sys, 'path', list(sys.path))
    monkeypatch.setattr(sys, 'platform', 'linux')
    for name in ('TORCH_BUILD', 'TORCH_INDEX_URL'):
        monkeypatch.delenv(name, raising=False)
    asked = []

    def pip(command, *words, quietly=False):
        asked.extend([' '.join(words)] * (command == 'install'))
        return CompletedProcess(words, 0, config if command == 'config' else f'Available versions: {offered}')

    install = runpy.run_path(str(ROOT / 'tools' / 'install_torch.py'))['main']
    install.__globals__.update(pip=pip, find_spec=lambda name: None)
    install()
    assert asked == installed


def test_apple_gpus_are_used_by_a_single_process(monkeypatch):
    with pytest.raises(GradaError, match='needs an Apple GPU'):
        Hardware(accelerator='mps').kernels()
    monkeypatch.setattr(torch.backends.mps, 'is_available', lambda: True)
    hardware = Hardware()
    assert (hardware.device.type, hardware.chosen_precision, hardware.uses_winograd) == ('mps', 'fp32', False)
    assert hardware.compile_mode(10**6) is None
    monkeypatch.setenv('WORLD_SIZE', '2')
    assert Hardware().is_cpu


@pytest.mark.parametrize('method', ['grada', 'dark', 'grada_plus'])
def test_steps_need_no_float64_which_apple_gpus_lack(method, data, tmp_path):
    dtypes = set()

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            dtypes.add(getattr(result, 'dtype', None))
            return result

    watch = Watch()  # from before the first step to before the last, so over the making of batches too
    Callback.function = lambda runner, batches: watch.__exit__(*[None] * 3) if runner.iter else watch.__enter__()
    tiny_train(method, tmp_path, data, hook('Callback') | ONE_STEP | {'train_cfg.steps_per_episode': 2})
    assert torch.float32 in dtypes and torch.float64 not in dtypes


def test_a_network_with_tensors_of_five_dimensions_is_placed():
    network = place(torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Conv3d(3, 4, 3)), 'cpu')
    assert network[0].weight.is_contiguous(memory_format=torch.channels_last) and network[1].weight.is_contiguous()


def test_training_needs_no_compiler_as_on_windows(data, tmp_path, monkeypatch):
    monkeypatch.setitem(sysconfig.get_config_vars(), 'CC', None)
    from mmengine.utils.dl_utils import collect_env

    with pytest.raises(AttributeError):  # the stock account, which then looks for MSVC
        collect_env()
    assert f'PyTorch {torch.__version__}' in log_of(tiny_train('source_only', tmp_path, data, ONE_STEP))


@pytest.mark.parametrize(
    ('name', 'lacking', 'words'),
    [('T4', 'compiler', 'no compiler'), ('T4', 'headers', "Python's headers"), ('P100', None, 'too old for Triton')],
)
def test_compiling_is_given_up_aloud_unless_it_was_asked_for(name, lacking, words, monkeypatch, tmp_path):
    fake_gpus(monkeypatch, name, kernels=CUDA_12_KERNELS)
    monkeypatch.setattr('grada_mm.utils.hardware.compiler.find_spec', lambda name: True)
    monkeypatch.setenv('CC', str(tmp_path / 'gcc') if lacking == 'compiler' else sys.executable)
    monkeypatch.setattr(sysconfig, 'get_path', lambda name: str(tmp_path))
    said = []
    monkeypatch.setattr('grada_mm.utils.hardware.choices.print_log', lambda text, *_: said.append(text))
    assert Hardware().compile_mode(100) is None and not said
    assert Hardware().compile_mode(10**5) is None and 'eagerly' in said[0] and words in said[0]
    with pytest.raises(GradaError, match=words):
        Hardware(compile=True).compile_mode(100)


def test_a_run_whose_trial_does_not_compile_trains_eagerly(data, tmp_path, monkeypatch):
    def fail(function, **options):
        raise RuntimeError('cannot find -lcuda')

    monkeypatch.setattr(Hardware, 'is_fast', True)
    monkeypatch.setattr('grada_mm.utils.hardware.choices.COMPILE_FROM_STEPS', 1)
    monkeypatch.setattr('grada_mm.utils.hardware.compiler.missing_tool', lambda device: None)
    monkeypatch.setattr(torch, 'compile', fail)
    run = tiny_train('source_only', tmp_path, data, ONE_STEP)
    assert 'eagerly' in log_of(run) and '-lcuda' in log_of(run) and run.results()['kernels']['compile'] is None


@pytest.mark.parametrize('by_newer_flags', [False, True])
def test_fp32_is_not_tf32_and_the_callers_flags_come_back(by_newer_flags, request):
    def state():
        return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision

    if by_newer_flags:
        for operator, value in ((torch.backends.cudnn.rnn, 'ieee'), (torch.backends.cuda.matmul, 'tf32')):
            request.addfinalizer(partial(setattr, operator, 'fp32_precision', operator.fp32_precision))
            operator.fp32_precision = value
    before = state()
    for block in (Hardware('fp32').tuned(), Hardware('bf16').in_fp32().autocast()):
        with block:
            assert 'tf32' not in state()
            assert by_newer_flags or not torch.backends.cudnn.allow_tf32  # as the compiler reads it
        assert state() == before and 'tf32' in before


def test_deterministic_keeps_cudnn_from_timing_kernels(monkeypatch):
    fake_gpus(monkeypatch, 'T4')
    hardware, variables = Hardware(), dict(os.environ)
    with hardware.tuned():
        assert hardware.kernels()['cudnn_benchmark'] and not hardware.kernels()['deterministic']
    with hardware.tuned(deterministic=True), hardware.tuned():
        kernels = hardware.kernels()
        assert 'CUBLAS_WORKSPACE_CONFIG' in os.environ and hardware.compile_mode(10**5) is None
    assert kernels == {'device': 'T4', 'deterministic': True, 'cudnn_benchmark': False, 'tf32': False, 'threads': 1}
    assert not flags.is_deterministic() and not torch.backends.cudnn.benchmark and os.environ == variables


def test_metrics_record_the_precision_and_the_kernels(data, tmp_path):
    options = ONE_STEP | {'randomness.deterministic': True, 'hardware.precision': 'fp32'}
    training = tiny_train('source_only', tmp_path, data, options).result().training
    assert training.precision == 'fp32' and training.kernels['deterministic'] and training.kernels['device'] == 'cpu'
    assert not flags.is_deterministic()


def test_threads_follow_a_containers_quota(monkeypatch):
    monkeypatch.setattr(joblib, 'cpu_count', lambda: 2)
    monkeypatch.delenv('OMP_NUM_THREADS')
    torch.set_num_threads(8)  # as on a host of eight cores
    try:
        with Hardware().tuned():
            assert torch.get_num_threads() == cpu_count() == 2
            assert max(pool['num_threads'] for pool in threadpool_info()) == 2
        assert torch.get_num_threads() == 8
        monkeypatch.setenv('LOCAL_WORLD_SIZE', '2')
        assert flags.threads() == 1
        monkeypatch.setenv('OMP_NUM_THREADS', '8')
        assert flags.threads() == 8
    finally:
        torch.set_num_threads(1)


def test_check_env_says_what_is_used_and_how_to_mend_the_rest(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv('PYTORCH_ENABLE_MPS_FALLBACK', '1')
    monkeypatch.setattr('huggingface_hub.constants.HF_HUB_CACHE', str(tmp_path))
    repository = tmp_path / 'models--timm--resnet18.tv_in1k'
    for file, text in ((repository / 'refs/main', 'abc'), (repository / 'snapshots/abc/model.safetensors', '')):
        file.parent.mkdir(parents=True)
        file.write_text(text)
    fake_gpus(monkeypatch, 'T4')
    monkeypatch.setattr('grada_mm.utils.hardware.compiler.find_spec', lambda name: None)
    main(['check-env'])
    output = capsys.readouterr().out
    for words in ('cuda:0 will be used', 'fp16 with loss scaling', 'Triton is not', 'resnet18.tv_in1k is on disk'):
        assert words in output
    assert output.count('Unset HF_HUB_OFFLINE') == 3

    fake_gpus(monkeypatch, 'V100')
    fake_driver(monkeypatch, tmp_path, 580, 'V100')
    monkeypatch.setenv('GRADA_CACHE', str(tmp_path / 'nvidia-smi'))
    monkeypatch.delenv('HF_HUB_OFFLINE')
    remedies = {finding.topic: finding.remedy for finding in check_env().problems}
    assert remedies.keys() == {'Device', 'Cache'} and 'cu126' in remedies['Device']


def test_the_gpu_benchmark_holds_the_compiled_run_to_its_goals(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / 'tools' / 'benchmarks')
    from gpu import Result, goals

    results = {'grada-mm, eager': Result(0.3, 0.06, 9.0), 'plain fp32': Result(1.0, 0.1, 11.0)}
    assert not np.any([is_met for _, is_met in goals(results)])
    results |= {'grada-mm, compiled': Result(0.19, 0.01, 8.5), 'plain autocast': Result(0.35, 0.1, 7.0)}
    assert [is_met for _, is_met in goals(results)] == [True, False, True, True]


@pytest.mark.slow
def test_the_gpu_benchmark_refuses_a_machine_without_one():
    process = start('tools/benchmarks/gpu.sh')
    assert 'needs a usable CUDA GPU' in process.communicate()[0] and process.returncode == 1

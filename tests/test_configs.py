import subprocess
import sys

import pytest
from helpers import METHODS, ROOT

import grada_mm
from grada_mm.config.load import derive, load_settings, parse_options
from grada_mm.datasets.benchmarks import BENCHMARKS
from grada_mm.errors import GradaError
from grada_mm.utils import compat

CONFIGS = sorted((ROOT / 'configs').glob('[a-z]*/**/*.py'))


@pytest.mark.parametrize('file', CONFIGS, ids=lambda file: f'{file.parent.name}/{file.stem}')
def test_every_config_resolves_against_every_one_of_its_tasks(file):
    settings = load_settings(file)
    task = settings['task']
    assert task['benchmark'] in file.name
    assert 'shot' not in file.name or file.stem.endswith(f'_{task["shots"]}shot')
    pairs = BENCHMARKS[task['benchmark']].tasks(task['shots']) if task['benchmark'] != 'folders' else [('a', 'b')]
    tasks = [task | {'source': source, 'target': target} for source, target in pairs]
    assert len({derive(settings | {'task': each, 'work_dir': None})['work_dir'] for each in tasks}) == len(pairs)


@pytest.mark.parametrize('method', METHODS)
def test_the_small_protocol(method):
    settings = grada_mm.load_config(f'configs/{method}/pacs_r18_small.py')
    assert (
        settings['model']['student']['backbone']['name'] == 'resnet18.tv_in1k'
        and settings['train_dataloader']['crop'] == 128
    )
    assert settings['train_cfg']['episodes'] * settings['train_cfg']['steps_per_episode'] <= 600
    assert not grada_mm.load_config(f'configs/{method}/digits_r18.py')['train_dataloader']['flip']


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'train_cfg.episode': 1}, "Did you mean 'train_cfg.episodes'"),
        ({'trian_cfg.episodes': 1}, "Did you mean 'train_cfg'"),
        ({'model.treshold': 1}, "Did you mean 'model.threshold'"),
        ({'model.student.head.hiden': 1}, "Did you mean 'model.student.head.hidden'"),
        ({'model.teacher.head.type': 'CaHaed'}, "Did you mean 'CAHead'"),
        ({'optim_wrapper.optimizer.momentun': 1}, "Did you mean 'optim_wrapper.optimizer.momentum'"),
        ({'default_hooks.checkpoint.max_keep': 1}, "Did you mean 'default_hooks.checkpoint.max_keep_ckpts'"),
        ({'custom_hooks': [{'type': 'EMAHook', 'momentun': 0.1}]}, "Did you mean 'custom_hooks.0.momentum'"),
        ({'custom_hooks': [{'type': 'PrepareTTAHook'}]}, 'custom_hooks.0 cannot be PrepareTTAHook'),
        ({'optim_wrapper.loss_scale': 512}, "Unknown config key 'optim_wrapper.loss_scale'"),
        ({'train_cfg.val_interval': 2}, 'default_hooks.evaluation.interval'),
        ({'visualizer.vis_backends': [{'type': 'TensorBoardBackend'}]}, "Did you mean 'TensorboardVisBackend'"),
        ({'task.shot': 1}, "Did you mean 'task.shots'"),
        ({'work_dri': 'x'}, "Did you mean 'work_dir'"),
        ({'task.target': 'Clipat'}, "Did you mean 'Clipart'"),
        ({'task.target': 'Art'}, 'both Art'),
        ({'task.shots': -1}, 'at least 0'),
        ({'hardware.precision': 'fp8'}, 'Unknown precision'),
        ({'hardware.winograd': 'off'}, 'Unknown winograd setting'),
        ({'optim_wrapper.optimizer.lr': 'fast'}, 'must be a number'),
        ({'train_dataloader.crop': 300}, 'resize must be'),
    ],
)
def test_mistakes_are_errors_that_offer_the_right_name(options, message):
    with pytest.raises(GradaError, match=message):
        grada_mm.load_config('configs/grada/office_home_r50.py', options)


def test_a_mistyped_config_name():
    with pytest.raises(GradaError, match="Did you mean 'configs/grada/visda_r101.py'"):
        grada_mm.load_config('configs/grada/visda_r10.py')


def test_overrides_keep_their_text():
    words = ['a=Real World', 'b=1e-3', 'c=false', "d=dict(type='X', e=[dict(f=1)])", 'g=/a,b/c=d', 'h=resnet18.tv_in1k']
    expected = ['Real World', 1e-3, False, {'type': 'X', 'e': [{'f': 1}]}, '/a,b/c=d', 'resnet18.tv_in1k']
    assert list(parse_options(words).values()) == expected


def test_a_partial_dict_merges_and_a_whole_one_replaces():
    options = {
        'model': {'threshold': 0.5, 'student': {'head': {'hidden': 8}}},
        'model.student.backbone': {'type': 'AlexNet'},
        'optim_wrapper': {'optimizer': {'lr': 1.0}},
        'train_dataloader': {'batch_size': 4},
        'hardware': {'precision': 'fp32'},
    }
    settings = load_settings('configs/grada/digits_r18.py', options)
    assert settings['model']['student']['head'] == {'type': 'MLPHead', 'hidden': 8} and settings['model']['teacher']
    assert (settings['optim_wrapper']['optimizer']['type'], settings['optim_wrapper']['optimizer']['lr']) == ('SGD', 1)
    assert (settings['train_dataloader']['batch_size'], settings['train_dataloader']['crop']) == (4, 64)
    assert settings['model']['student']['backbone'] == {'type': 'AlexNet'} and list(settings['hardware']) == [
        'precision'
    ]


def test_a_users_config_inherits_from_a_packaged_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / 'base.yaml').write_text('_base_: grada_mm::grada/office_home_r34_1shot.py')
    (tmp_path / 'mine.py').write_text("_base_ = ['./base.yaml']\ntask = dict(target='Rw', root='{{fileDirname}}/d')\n")
    settings = grada_mm.load_config('mine.py', seed=4)
    assert settings.task.root == str(tmp_path / 'd')
    assert settings['work_dir'] == str(tmp_path / 'work_dirs' / 'mine' / 'art-real_world_1shot_seed4')


def test_help_imports_nothing_heavy():
    code = 'import sys, grada_mm.cli.main; print(*sys.modules)'
    assert {'torch', 'numpy', 'mmengine'}.isdisjoint(
        subprocess.check_output([sys.executable, '-c', code], text=True).split()
    )


def test_a_broken_opencv_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, 'cv2', None)
    with pytest.raises(GradaError, match='pip install opencv-python-headless'):
        compat.require_opencv()

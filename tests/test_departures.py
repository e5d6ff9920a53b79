"""Each row of docs/architecture.md's departures, shown on the stock part. When one fails, that departure can go."""

import pickle
import re
import subprocess
import sys

import mmengine.hooks
import mmengine.optim
import pytest
import timm
import torch
import torch.distributed as dist
from helpers import ROOT
from mmengine import Config, DictAction
from mmengine.dist import init_dist
from mmengine.model import BaseModel, MMDistributedDataParallel
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import DataLoader

from grada_mm.utils import compat

pytestmark = pytest.mark.cpu


class Pair(BaseModel):
    def __init__(self):
        super().__init__()
        self.student, self.teacher = nn.Linear(1, 1), nn.Linear(1, 1)

    def forward(self, inputs, data_samples=None, mode='loss'):
        return {'loss': (self.student(inputs) + self.teacher(inputs)).sum()}


@pytest.fixture(scope='module')
def stock(tmp_path_factory):
    """A Runner with nothing of ours, after two epochs."""
    compat.mend_mmengine()
    with mmengine.DefaultScope.overwrite_default_scope('mmengine'):
        runner = Runner(
            Pair(),
            str(tmp_path_factory.mktemp('stock')),
            DataLoader([{'inputs': torch.ones(1)}]),
            train_cfg={'by_epoch': True, 'max_epochs': 2},
            optim_wrapper={'optimizer': {'type': 'SGD', 'lr': 0.1}},
            default_hooks={'checkpoint': {'type': 'CheckpointHook', 'interval': 1, 'max_keep_ckpts': 1}},
            custom_hooks=[{'type': 'EMAHook'}, {'type': 'EarlyStoppingHook', 'monitor': 'accuracy'}],
            randomness={'seed': 0},
            log_level='ERROR',
        )
        runner.train()
    return runner


def hook_of(runner, kind):
    return next(hook for hook in runner.hooks if isinstance(hook, kind))


def test_the_table_names_these_tests():
    named = set(re.findall(r'`(test_\w+)`', (ROOT / 'docs' / 'architecture.md').read_text()))
    assert named == {name for name in globals() if name.startswith('test_')} - {'test_the_table_names_these_tests'}


def test_init_weights():
    model = Pair()
    model.student = timm.create_model('test_vit', depth=1)
    before = model.student.pos_embed.clone()
    model.init_weights()
    assert not torch.equal(model.student.pos_embed, before)


def test_checkpoints(stock, monkeypatch, tmp_path):
    hook = hook_of(stock, mmengine.hooks.CheckpointHook)
    with pytest.raises(pickle.UnpicklingError):
        torch.load(hook.last_ckpt, weights_only=True)
    torch.save({'state_dict': {'stranger': torch.ones(1)}}, tmp_path / 'other.pth')
    assert 'stranger' in stock.load_checkpoint(str(tmp_path / 'other.pth'))['state_dict']  # and no error

    def disk_is_full(*arguments, **options):
        raise OSError

    monkeypatch.setattr(stock, 'save_checkpoint', disk_is_full)
    earlier = hook.last_ckpt
    with pytest.raises(OSError):
        hook.after_train_epoch(stock)
    assert not mmengine.exists(earlier) and not mmengine.exists(hook.last_ckpt)


def test_ema(stock):
    hook, teacher = hook_of(stock, mmengine.hooks.EMAHook), stock.model.teacher.weight.clone()
    hook.before_val_epoch(stock)
    assert not torch.equal(stock.model.teacher.weight, teacher)


def test_early_stopping(stock):
    checkpoint = {}
    hook_of(stock, mmengine.hooks.EarlyStoppingHook).before_save_checkpoint(stock, checkpoint)
    assert not checkpoint


def test_runtime_info(stock):
    with pytest.raises(RuntimeError, match='item'):  # a meta tensor has no value to read
        mmengine.hooks.RuntimeInfoHook().after_train_iter(stock, 0, outputs={'loss': torch.ones((), device='meta')})


def test_amp():
    with pytest.raises(AssertionError, match='only available'):
        mmengine.optim.AmpOptimWrapper(optimizer=torch.optim.SGD(Pair().parameters()))


def test_custom_keys():
    model = nn.ModuleDict({'conv_head': nn.Linear(1, 1)})
    constructor = mmengine.optim.DefaultOptimWrapperConstructor(
        {'optimizer': {'type': 'SGD', 'lr': 1}}, {'custom_keys': {'head': {'lr_mult': 10}}}
    )
    assert constructor(model).get_lr()['lr'] == [10, 10]


def test_wrapper(stock):
    model = Pair()
    model.train_step = lambda *_: pytest.fail('The wrapper now calls it.')
    dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert 'loss' in MMDistributedDataParallel(model).train_step({'inputs': torch.ones(1)}, stock.optim_wrapper)
    finally:
        dist.destroy_process_group()


def test_launcher(monkeypatch):
    monkeypatch.setattr('os.environ', {'RANK': '0', 'LOCAL_RANK': '0'})
    monkeypatch.setattr('torch.multiprocessing.set_start_method', lambda *_: None)
    with pytest.raises((AttributeError, RuntimeError), match='(?i)cuda|nvidia'):
        init_dist('pytorch', 'gloo')


def test_find_loader():
    code = 'from mmengine.utils.dl_utils import mmcv_full_available; mmcv_full_available()'
    assert 'find_loader' in subprocess.run([sys.executable, '-c', code], capture_output=True, text=True).stderr


def test_loss_names():
    assert Pair().parse_losses({'loss': torch.ones(()), 'student_ce': torch.ones(())})[0] == 1


def test_workers():
    labels = [0]
    loader = DataLoader(labels, num_workers=1, persistent_workers=True, multiprocessing_context='fork')
    list(loader)
    labels[0] = 1
    assert list(loader) == [0]


def test_configs(tmp_path):
    config = Config({'task': {'target': 'Art'}})
    config.merge_from_dict({'task.tagret': DictAction._parse_iterable('Real World')})
    assert config.task == {'target': 'Art', 'tagret': 'RealWorld'}
    (tmp_path / 'mine.py').write_text("_base_ = 'grada_mm::grada/digits_r18.py'")
    with pytest.raises(AssertionError, match='grada_mm'):
        Config.fromfile(tmp_path / 'mine.py')

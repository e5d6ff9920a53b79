import os
import tempfile

# Before PyTorch loads: tests run side by side, and bit-for-bit comparisons need one thread count everywhere.
os.environ['OMP_NUM_THREADS'] = '1'
os.environ['HF_HUB_OFFLINE'] = '1'
_CACHE = tempfile.TemporaryDirectory(prefix='grada-test-cache-')
os.environ['GRADA_CACHE'] = _CACHE.name

import pytest  # noqa: E402
from helpers import make_clip, make_domain, tiny_train  # noqa: E402
from hypothesis import settings  # noqa: E402

from grada_mm.utils.hardware import Hardware  # noqa: E402

settings.register_profile('quick', max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile('quick')


@pytest.fixture(scope='session')
def data(tmp_path_factory):
    """Flags for a source of 36 images and a target of 25, which leaves a last batch of one."""
    root = tmp_path_factory.mktemp('data')
    return {
        'source': make_domain(root / 'source', {'ant': 12, 'bee': 12, 'cat': 12}, seed=1),
        'target': make_domain(root / 'target', {'ant': 9, 'bee': 8, 'cat': 8}, seed=2, shift=30),
    }


@pytest.fixture(scope='session')
def clip(tmp_path_factory):
    return make_clip(tmp_path_factory.mktemp('clip'))


@pytest.fixture(scope='session')
def run(data, tmp_path_factory):
    """A finished GraDA run, which tests must not change."""
    return tiny_train('grada', tmp_path_factory.mktemp('run'), data, {'train_cfg.episodes': 5})


def pytest_runtest_setup(item):
    if item.get_closest_marker('cpu') and not Hardware().is_cpu:
        pytest.skip('needs exact arithmetic or CPU ranks: run with CUDA_VISIBLE_DEVICES=')

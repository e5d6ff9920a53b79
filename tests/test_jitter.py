"""The jitter, and the check that it keeps the source's classes apart."""

from dataclasses import asdict

import numpy as np
import pytest
import torch
from helpers import make_domain, tiny_train, weights
from PIL import Image
from torch import nn

from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.splits import load_task
from grada_mm.datasets.views import Jitter, Views
from grada_mm.teachers.jitter_selection import JitterCheck
from grada_mm.utils.hardware import Hardware

DISABLED = dict.fromkeys(asdict(Jitter()), 0)


class PixelFeatures(nn.Module):
    def features(self, images):
        return nn.functional.adaptive_avg_pool2d(images.float(), 16).flatten(1)


def make_shades(directory, seed):
    """Classes that differ by brightness alone."""
    rng = np.random.default_rng(seed)
    for label, level in enumerate((110, 120, 130)):
        (directory / str(label)).mkdir(parents=True)
        for index in range(12):
            pixels = (level + rng.normal(0, 2, (32, 32, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(directory / str(label) / f'{index}.png')
    return directory


@pytest.mark.parametrize('transform', [None, *DISABLED])
def test_each_magnitude_alone_changes_images_and_none_leaves_them(transform):
    pixels = torch.randint(256, (32, 16, 16, 3), dtype=torch.uint8)
    jitter = Jitter(**DISABLED | ({transform: getattr(Jitter(), transform)} if transform else {}))
    images = Views(16, flip=False, jitter=jitter)('jitter', pixels, np.random.default_rng(0))
    assert torch.equal(images.permute(0, 2, 3, 1), pixels) == (transform is None)


def test_only_a_transform_that_spans_the_classes_is_erasing(tmp_path):
    def find(source):
        split = load_task({'benchmark': 'folders', 'source': source, 'target': source}, 32, 0).source
        check = JitterCheck(split, BatchInference(Hardware(), 32), 32)
        return check.find_erasing_transforms(PixelFeatures(), Jitter(color=0), 0.6, 0.55)

    assert find(make_shades(tmp_path / 'shades', 0)) == ['brightness']
    assert find(make_domain(tmp_path / 'colours', dict.fromkeys('abc', 12))) == []


def test_neither_network_trains_with_an_erasing_transform(tmp_path, monkeypatch):
    data = {name: make_shades(tmp_path / name, seed) for seed, name in enumerate(('source', 'target'))}
    monkeypatch.setattr(JitterCheck, 'find_erasing_transforms', lambda *_: ['brightness', 'color'])
    used, apply = [], Jitter.apply_photometric
    monkeypatch.setattr(Jitter, 'apply_photometric', lambda self, *rest: used.append(self) or apply(self, *rest))
    run = tiny_train('grada_plus', tmp_path / 'run', data, {'train_cfg.episodes': 1})
    assert used[0] == Jitter() and set(used[-16:]) == {Jitter(brightness=0, color=0)}  # 10 steps, and 3 of 2 streams
    assert weights(run.last_checkpoint())['teacher.tuned.uses_transform'].sum() == 4

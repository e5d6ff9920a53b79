"""Small images, small networks and short runs."""

import csv
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import grada_mm

ROOT = Path(__file__).parents[1]
CNN = {'type': 'TimmBackbone', 'name': 'test_resnet', 'pretrained': False}
VIT = {'type': 'TimmBackbone', 'name': 'test_vit', 'pretrained': False, 'model_args': {'depth': 1}}
TINY = {
    'model.student.backbone': CNN,
    'train_dataloader.batch_size': 8,
    'train_dataloader.resize': 36,
    'train_dataloader.crop': 32,
    'train_cfg.episodes': 3,
    'train_cfg.steps_per_episode': 3,
    'log_level': 'INFO',
}
_TEACHER = {'model.teacher.backbone': VIT, 'model.threshold': 0.35}
METHODS = {
    'source_only': {},
    'mcc': {},
    'mme': {},
    'dann': {'model.hidden': 16},
    'cdan': {'model.hidden': 16},
    'fixmatch': {'model.threshold': 0.4},
    'shot': {'model.source_episodes': 1},
    'dark': {'task.shots': 2},
    'grada': _TEACHER,
    'kd': _TEACHER,
    'grada_plus': {
        'model.encoders': {'dino': {'type': 'TimmEncoder', 'name': 'test_vit', 'input_size': 32, 'pretrained': False}},
        'model.tuning.steps': 10,
    },
}
SMALL_ADAPT_CONFIG = f"""
_base_ = 'grada_mm::adapt/folders.py'
model = dict(
    student=dict(backbone={CNN!r}),
    encoders=dict(clip=None, dino=dict(name='test_vit', input_size=96, pretrained=False, grid=2)),
    tuning=dict(steps=20, lr=3e-3),
)
train_dataloader = dict(batch_size=8, resize=32, crop=32)
adaptation = dict(candidates=[dict(), dict(encoder='dino'), dict(encoder='clip')], min_steps=30, passes=1)
"""


def make_image(path, colour=0, seed=0, shift=0, size=24):
    """Noise with one channel raised, so that a class can be learnt in a few steps."""
    pixels = np.random.default_rng(seed).integers(0, 100, (size, size, 3)) + shift
    pixels[..., colour % 3] += 120
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)
    return path


def make_domain(folder, counts, seed=0, shift=0):
    for colour, (name, count) in enumerate(counts.items()):
        for number in range(count):
            make_image(folder / name / f'{number}.png', colour, [seed, colour, number], shift)
    return folder


def make_clip(folder):
    """A CLIP with random weights, laid out as its repository would be."""
    import open_clip

    config = {
        'embed_dim': 16,
        'vision_cfg': {'image_size': 32, 'layers': 2, 'width': 64, 'patch_size': 16},
        'text_cfg': {'context_length': 16, 'vocab_size': 49408, 'width': 16, 'heads': 1, 'layers': 1},
    }
    torch.manual_seed(0)
    torch.save(open_clip.CLIP(**config).state_dict(), folder / 'open_clip_pytorch_model.bin')
    (folder / 'open_clip_config.json').write_text(json.dumps({'model_cfg': config}))
    return {'type': 'CLIPEncoder', 'name': 'tiny', 'input_size': 32, 'pretrained': str(folder)}


def config_of(method):
    return f'configs/{method}/folders_r18.py'


def options_of(method, options=None):
    return TINY | METHODS[method] | (options or {})


def tiny_train(method, folder, data, options=None, **flags):
    return grada_mm.train(config_of(method), options_of(method, options), work_dir=folder, **data, **flags)


def arguments(method, data, options=None):
    """What follows the config on a command line."""
    flags = [word for name, value in data.items() for word in (f'--{name.replace("_", "-")}', str(value))]
    return [*flags, '--cfg-options', *(f'{key}={value!r}' for key, value in options_of(method, options).items())]


def start(*words, env=None, **options):
    """A tool from tools/, or a grada-mm command, in a process of its own."""
    first = str(words[0])
    program = ['bash', ROOT / first] if first.endswith('.sh') else [sys.executable, '-m', 'grada_mm', first]
    program = [sys.executable, ROOT / first] if first.endswith('.py') else program
    env = (
        os.environ
        | {'PYTHON': sys.executable, 'PORT': str(free_port()), 'PYTHONPATH': f'{ROOT}{os.pathsep}{ROOT / "tests"}'}
        | (env or {})
    )
    command = list(map(str, [*program, *words[1:]]))
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env, **options)


def call(*words, succeeds=True, **options):
    process = start(*words, **options)
    output = process.communicate(timeout=300)[0]
    assert (process.returncode == 0) == succeeds, output
    return output


def free_port():
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        return probe.getsockname()[1]


def weights(path):
    return torch.load(path, weights_only=True, map_location='cpu')['state_dict']


def same_weights(first, second):
    first, second = weights(first), weights(second)
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def read_csv(path):
    with open(path, newline='', encoding='utf-8') as file:
        return list(csv.DictReader(file))


def predicts_as_recorded(run, model=None):
    """Whether a stored model, loaded afresh, gives the confidences that its run wrote, which differ by image."""
    rows = read_csv(run.predictions)
    recorded = np.array([float(row['confidence']) for row in rows])
    loaded = [row['pred_score'] for row in grada_mm.Inferencer(model or run.student)([row['path'] for row in rows])]
    return np.ptp(recorded) > 1e-4 and np.allclose(loaded, recorded, atol=1e-5)


def python_blocks(page):
    return re.findall(r'```python\n(.*?)```', (ROOT / 'docs' / page).read_text(), re.DOTALL)


def log_of(run):
    return '\n'.join(file.read_text() for file in sorted(run.path.glob('*/*.log')))


def hook(kind, **settings):
    """Options that add one of the hooks in probes.py."""
    return {'custom_imports': {'imports': ['probes']}, 'custom_hooks': [{'type': kind, **settings}]}

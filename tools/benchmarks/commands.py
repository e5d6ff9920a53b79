"""Time every command, from its start to its exit, on a small input and on one ten times as large.

One image in ten has 12 megapixels. Caches start empty for `check-data` and `adapt`. Training and tuning are held at 20
steps, so that the times show what the data costs; steps.py times the steps.
"""

import argparse
import tempfile
from pathlib import Path

from generated import write_domain
from timing import CHECKOUT, measure

CLASSES = 5
SHORT = ['--cfg-options', 'train_cfg.episodes=2', 'train_cfg.steps_per_episode=10']
TASK = [CHECKOUT / 'configs/grada/folders_r18.py', '--source', 'source', '--target', 'target']
COMMANDS = {
    '--help': ['--help'],
    'check-env': ['check-env'],
    'check-data': ['check-data', *TASK],
    'train': ['train', *TASK, '--work-dir', 'run', *SHORT],
    'test': ['test', TASK[0], 'run/student.pth', *TASK[1:]],
    'export': ['export', 'run'],
    'export --int8': ['export', 'run', '--int8'],
    'export --format timm': ['export', 'run', '--format', 'timm'],
    'export --format mmpretrain': ['export', 'run', '--format', 'mmpretrain'],
    'predict (student.pth)': ['predict', 'run/student.pth', 'target', '--out', 'torch.csv'],
    'predict (ONNX)': ['predict', 'run/student.onnx', 'target', '--out', 'onnx.csv'],
    'evaluate': ['evaluate', 'run', 'target'],
    'audit': ['audit', 'run'],
    'report': ['report', 'run'],
    'sweep (one run)': ['sweep', TASK[0], '--tasks', 'source:target', '--work-dir', 'sweep', *SHORT],
    'adapt': ['adapt', 'source', 'target', '--out', 'adapted', *SHORT, 'model.tuning.steps=20'],
    'review': ['review', 'adapted'],
    'adapt --from': ['adapt', '--from', 'adapted', '--labelled', 'labels.csv', '--out', 'again', *SHORT],
}


def time_all(images: int) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        for seed, domain in enumerate(('source', 'target')):
            write_domain(Path(scratch, domain), images, CLASSES, seed, side=400, large_every=10)
        first = [f'target/class_{number}/{number}.jpg,class_{number}' for number in range(CLASSES)]
        Path(scratch, 'labels.csv').write_text('\n'.join(['path,label', *first]))
        seconds = []
        for name, words in COMMANDS.items():
            cache = Path(scratch, 'adapt-cache' if name.startswith('adapt') else 'cache')
            seconds.append(measure('-m', 'grada_mm', *words, cwd=Path(scratch), GRADA_CACHE=cache).seconds)
        return seconds


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--images', type=int, default=50, help='in each domain of the small input')
    count = parser.parse_args().images
    print(f'| Command | {count} + {count} images (s) | {10 * count} + {10 * count} images (s) |\n|---|---|---|')
    for name, small, large in zip(COMMANDS, time_all(count), time_all(10 * count), strict=True):
        print(f'| `{name}` | {small:.2f} | {large:.2f} |')

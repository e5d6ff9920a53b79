"""`grada-mm predict` beside a plain timm loop with a DataLoader, on the same network and generated JPEG files.

python tools/benchmarks/predict.py RUN --images 10000   # a run of `adapt`

Each is timed from its start to its exit, in a process of its own. They take turns, and the median round counts.
"""

import argparse
import csv
import os
import sys
import tempfile
from pathlib import Path

from timing import measure

DISTINCT = 200  # images; the others are links to them


def plain(model: str, images: str, out: str) -> None:
    import timm
    import torch
    from torchvision.datasets import ImageFolder

    network = timm.create_model(f'local-dir:{model}', pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    dataset = ImageFolder(images, transform)
    with torch.inference_mode():
        loader = torch.utils.data.DataLoader(dataset, batch_size=32, num_workers=2)
        confidence, labels = torch.cat([network(batch).softmax(1) for batch, _ in loader]).max(1)
    with open(out, 'w', newline='') as file:
        paths = [path for path, _ in dataset.samples]
        csv.writer(file).writerows(zip(paths, labels.tolist(), confidence.tolist(), strict=True))


def write_images(folder: Path, count: int, side: int) -> None:
    from generated import write_domain

    originals = sorted(write_domain(folder, min(count, DISTINCT), 5, 0, side).rglob('*.jpg'))
    for number in range(len(originals), count):
        original = originals[number % len(originals)]
        os.link(original, original.with_name(f'{number}.jpg'))


def compare(run: Path, count: int, side: int, rounds: int, scratch: Path) -> None:
    images, exported = scratch / 'images', scratch / 'timm'
    write_images(images, count, side)
    measure('-m', 'grada_mm', 'export', run, '--format', 'timm', '--out', exported)
    contenders = {
        'plain loop': [__file__, '--plain', exported, images, scratch / 'plain.csv'],
        'grada-mm predict': ['-m', 'grada_mm', 'predict', run, images, '--out', scratch / 'ours.csv'],
    }
    print(f'| {count:,} images of {side} px | Seconds | Peak memory (GB) |\n|---|---|---|')
    usages = [[measure(*words) for words in contenders.values()] for _ in range(rounds)]
    for name, *own in zip(contenders, *usages, strict=True):
        print('| {} | {:.1f} | {:.2f} |'.format(name, *sorted(own)[rounds // 2]))


if __name__ == '__main__':
    if sys.argv[1:2] == ['--plain']:
        sys.exit(plain(*sys.argv[2:]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('run', type=Path)
    parser.add_argument('--images', type=int, default=10_000)
    parser.add_argument('--side', type=int, default=640)
    parser.add_argument('--rounds', type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(arguments.run, arguments.images, arguments.side, arguments.rounds, Path(folder))

"""usage: python make.py OUT.zip METHOD

Writes images, and a trained, exported and reported run: run.zip for grada, and plus.zip for grada_plus. Run it with a
release that writes format version 1.
"""

import json
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

import grada_mm

VIT = {
    'type': 'TimmBackbone',
    'name': 'test_vit',
    'pretrained': False,
    'model_args': {'depth': 1, 'embed_dim': 8, 'num_heads': 1, 'patch_size': 8},
}
OPTIONS = {
    'model.student.backbone': VIT,
    'model.teacher.backbone': VIT,
    'model.student.head.hidden': 8,
    'model.threshold': 0.35,
    'train_dataloader.batch_size': 4,
    'train_dataloader.resize': 18,
    'train_dataloader.crop': 16,
    'train_cfg.episodes': 2,
    'train_cfg.steps_per_episode': 3,
    'default_hooks.checkpoint.max_keep_ckpts': 1,
    'task.shots': 1,
}


def write_images(home):
    """The last target image of each class is 12-bit, which version 1 reads as if it had 16."""
    random = np.random.default_rng(0)
    for domain in ('source', 'target'):
        for colour, name in enumerate(['ant', 'bee', 'cat']):
            (home / domain / name).mkdir(parents=True)
            for number in range(4):
                pixels = random.integers(0, 100, (8, 8, 3), dtype=np.uint8)
                pixels[..., colour] += 120
                is_deep = domain == 'target' and number == 3
                image = Image.fromarray(pixels[..., 0].astype(np.uint16) * 16 if is_deep else pixels)
                image.save(home / domain / name / f'{number}.png')


def main(out, method, home):
    if method == 'grada_plus':
        del OPTIONS['model.teacher.backbone'], OPTIONS['model.threshold']
        encoder = {'type': 'TimmEncoder', 'name': 'test_vit', 'input_size': 16, 'pretrained': False}
        OPTIONS['model.encoders'] = {'dino': encoder}
    write_images(home)
    data = {'source': home / 'source', 'target': home / 'target'}
    run = grada_mm.train(f'configs/{method}/folders_r18.py', OPTIONS, work_dir=home / 'run', **data)
    grada_mm.export(run.path)
    grada_mm.report(run.path, quick=True)
    scores = [result['pred_scores'].tolist() for result in grada_mm.Inferencer(run.student)(data['target'])]
    (home / 'expected.json').write_text(json.dumps({'options': OPTIONS, 'scores': scores}))

    # Left out for their size: the logs, the figures but one, and all of the page but its start.
    for log in run.path.glob('[0-9]*'):
        shutil.rmtree(log)
    for figure in sorted(run.path.glob('figures/*'), key=lambda file: (file.suffix, file.stat().st_size))[1:]:
        figure.unlink()
    page = run.path / 'report.html'
    page.write_bytes(page.read_bytes()[:1000])
    with zipfile.ZipFile(out, 'w', zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(filter(Path.is_file, home.rglob('*'))):
            archive.write(file, file.relative_to(home))


if __name__ == '__main__':
    with tempfile.TemporaryDirectory() as scratch:
        main(*sys.argv[1:], Path(scratch))

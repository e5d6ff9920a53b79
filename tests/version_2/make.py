"""usage: python make.py OUT.zip

Writes images, two finished `adapt` runs (`tuned` and `frozen`, after their students) and the checkpoint of an
unfinished GraDA+ run. Run it with a release that writes format version 2.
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

SMALL_VIT = {'depth': 1, 'embed_dim': 8, 'num_heads': 1, 'patch_size': 8}
BACKBONE = {'type': 'TimmBackbone', 'name': 'test_vit', 'pretrained': False}
ENCODER = {'type': 'TimmEncoder', 'name': 'test_vit', 'input_size': 16, 'pretrained': False, 'grid': 1}
COMMON = {
    'model.encoders': {'dino': ENCODER},
    'model.teacher.rounds': 2,
    'model.teacher.tolerance': 4.0,
    'train_dataloader.batch_size': 8,
    'train_dataloader.resize': 16,
    'train_dataloader.crop': 16,
    'train_cfg.episodes': 1,
    'train_cfg.steps_per_episode': 4,
}
TUNED = COMMON | {'model.student.backbone': BACKBONE | {'model_args': SMALL_VIT}, 'model.tuning.steps': 10}
FROZEN = COMMON | {'model.student.backbone': BACKBONE, 'model.tuning': None, 'model.frozen': 'dino'}


def write_images(root):
    rng = np.random.default_rng(0)
    for domain, count in (('source', 5), ('target', 8)):
        for channel, name in enumerate(['ant', 'bee', 'cat']):
            (root / domain / name).mkdir(parents=True)
            for index in range(count):
                pixels = rng.integers(0, 100, (8, 8, 3), dtype=np.uint8)
                pixels[..., channel] += 120
                Image.fromarray(pixels).save(root / domain / name / f'{index}.png')


def write_fixture(archive_path, root):
    write_images(root)
    data, expected = {'source': root / 'source', 'target': root / 'target'}, {}
    for name, options in (('tuned', TUNED), ('frozen', FROZEN)):
        run = grada_mm.adapt(**data, out=root / name, options=options)
        expected[name] = [result['pred_scores'].tolist() for result in grada_mm.Inferencer(run.student)(data['target'])]
    grada_mm.train('configs/grada_plus/folders_r18.py', TUNED, work_dir=root / 'unfinished', **data)
    (root / 'expected.json').write_text(json.dumps(expected))

    # Omitted for their size: the logs, the figures, the reports and the frozen student's ONNX file.
    for directory in (*root.glob('*/[0-9]*'), *root.glob('*/figures')):
        shutil.rmtree(directory)
    results = [root / 'unfinished' / name for name in ('metrics.json', 'student.pth')]
    for file in (*root.glob('*/report.html'), root / 'frozen' / 'student.onnx', *results):
        file.unlink()
    with zipfile.ZipFile(archive_path, 'w', zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(filter(Path.is_file, root.rglob('*'))):
            archive.write(file, file.relative_to(root))


if __name__ == '__main__':
    with tempfile.TemporaryDirectory() as scratch:
        write_fixture(sys.argv[1], Path(scratch))

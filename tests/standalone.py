"""A user's program. It evaluates an ONNX model, then forgets grada-mm and runs exports with their libraries alone."""

import json
import sys
from pathlib import Path

request = json.loads(Path(sys.argv[1]).read_text())
answer = {}

import grada_mm  # noqa: E402

answer['accuracy'] = grada_mm.evaluate(request['onnx'], request['labelled']).accuracy
answer['imported_torch'] = 'torch' in sys.modules
sys.modules.update(dict.fromkeys(name for name in sys.modules if name.partition('.')[0] == 'grada_mm'))

import timm  # noqa: E402
import torch  # noqa: E402
from mmpretrain import ImageClassificationInferencer  # noqa: E402
from PIL import Image  # noqa: E402


def with_timm(folder, paths):
    model = timm.create_model(f'local-dir:{folder}', pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    with torch.no_grad():
        scores = model(torch.stack([transform(Image.open(path).convert('RGB')) for path in paths])).softmax(1)
    return scores.tolist(), [model.pretrained_cfg['label_names'][label] for label in scores.argmax(1)]


def with_mmpretrain(folder, paths):
    results = ImageClassificationInferencer(f'{folder}/config.py', device='cpu')(paths, batch_size=100)
    return [result['pred_scores'].tolist() for result in results], [result['pred_class'] for result in results]


for library, folder in request['exports']:
    answer[folder] = {'timm': with_timm, 'mmpretrain': with_mmpretrain}[library](folder, request['images'])
Path(sys.argv[2]).write_text(json.dumps(answer))

"""The student as config.py and model.pth, for `mmpretrain.ImageClassificationInferencer`."""

import io
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import Config

from grada_mm.inference.config_text import config_text
from grada_mm.inference.conversion import Conversion, Predictor, geometry_caveats
from grada_mm.inference.deployed import Deployed
from grada_mm.inference.mmpretrain_model import as_mmpretrain
from grada_mm.utils import compat

WEIGHTS, MODULES, CONFIG = 'model.pth', 'student_modules.py', 'config.py'
FILES: tuple[str, ...] = (WEIGHTS, MODULES, CONFIG)
WAY_OUT = 'Use --format onnx.'

_SOURCE = Path(__file__).with_name('mmpretrain_modules.py')
# MMEngine pastes the config's folder between the quotes, and a folder's name may hold an apostrophe.
_HEADER = '''# A student exported by grada-mm. Its class names are in model.pth.
load_from = """{{ fileDirname }}/model.pth"""
'''
_IMPORTS = '''
import sys

sys.path.append("""{{ fileDirname }}""")
del sys
custom_imports = dict(imports=['student_modules'])

'''


def convert(deployed: Deployed, pixels: np.ndarray | None) -> Conversion:
    model, normalise = as_mmpretrain(deployed.student, len(deployed.classes)), deployed.student.normalise
    mean, std = ([round(value, 4) for value in values.flatten().tolist()] for values in (normalise.mean, normalise.std))
    settings = {
        'default_scope': 'mmpretrain',
        'model': model.config,
        'data_preprocessor': {'mean': mean, 'std': std, 'to_rgb': True},
        'test_dataloader': {'dataset': {'type': 'CustomDataset', 'pipeline': _pipeline(deployed)}},
    }
    weights = {key: value.contiguous() for key, value in model.weights.items()}
    torch.save({'meta': {'dataset_meta': {'classes': deployed.classes}}, 'state_dict': weights}, stored := io.BytesIO())
    files = {WEIGHTS: stored.getvalue()}
    if not model.is_stock:
        files[MODULES] = _SOURCE.read_bytes()
    files[CONFIG] = (_HEADER + ('' if model.is_stock else _IMPORTS) + config_text(settings)).encode()
    return Conversion(files, geometry_caveats(deployed))


def load(folder: Path) -> Predictor:
    """The modules come from their source here, which leaves `sys.path` alone, and the weights load strictly."""
    compat.import_mmpretrain_models()
    from mmpretrain import ImageClassificationInferencer

    import_module(f'{__package__}.{_SOURCE.stem}')
    config = Config.fromstring((folder / CONFIG).read_text().replace(_IMPORTS, ''), '.py')
    with torch.random.fork_rng([]):
        inferencer = ImageClassificationInferencer(config, pretrained=False, device='cpu')
    inferencer.model.load_state_dict(torch.load(folder / WEIGHTS, weights_only=True)['state_dict'])

    def predict(pixels: np.ndarray) -> np.ndarray:
        (batch,) = inferencer.preprocess(list(pixels[..., ::-1].copy()), len(pixels))  # it takes BGR
        return np.stack([sample.pred_score.numpy() for sample in inferencer.forward(batch)])

    return predict


def _pipeline(deployed: Deployed) -> list[dict[str, Any]]:
    """Pillow resizes, since OpenCV does not antialias."""

    def resizing(side: int, interpolation: str) -> dict[str, Any]:
        return {'type': 'Resize', 'scale': (side, side), 'interpolation': interpolation, 'backend': 'pillow'}

    crop, size = deployed.preprocessing['crop'], deployed.student.normalise.size
    steps = [resizing(deployed.preprocessing['resize'], 'bicubic'), {'type': 'CenterCrop', 'crop_size': crop}]
    if size != crop:
        steps.append(resizing(size, 'bilinear'))
    return [{'type': 'LoadImageFromFile'}, *steps, {'type': 'PackInputs'}]

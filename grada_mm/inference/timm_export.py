"""The student as a folder for `timm.create_model('local-dir:D', pretrained=True)`."""

import json
import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image
from torch import Tensor

from grada_mm.errors import GradaError
from grada_mm.inference.conversion import Conversion, Inexpressible, Predictor, geometry_caveats, noise
from grada_mm.inference.deployed import Deployed
from grada_mm.inference.folding import Affine, cosine_heads, fold
from grada_mm.models.backbones import TimmBackbone
from grada_mm.models.classifier import Classifier

WEIGHTS, CONFIG = 'model.safetensors', 'config.json'
FILES: tuple[str, ...] = (WEIGHTS, CONFIG)
WAY_OUT = (
    'Use --format mmpretrain or onnx, or train a timm backbone with a LinearHead, '
    'as `adapt --student resnet18.tv_in1k` does.'
)
_KEPT_SETTINGS = ('first_conv', 'classifier', 'fixed_input_size', 'license')  # of the initial weights' pretrained_cfg
_COSINE_CAVEAT = (
    "timm has no cosine head, so the student's is folded into a linear one; --format mmpretrain keeps it as it is."
)


def convert(deployed: Deployed, pixels: np.ndarray | None) -> Conversion:
    student = deployed.student
    _check_features(student)
    if pixels is None and cosine_heads(student.head) > 1:  # one keeps its labels whatever it is folded on
        raise GradaError(
            "Two cosine heads are folded into one on target images, and the run's are not there. "
            'Give some with --images.'
        )

    @cache
    def features() -> Tensor:
        images = noise(deployed.preprocessing['crop']) if pixels is None else pixels
        batches = torch.from_numpy(images).permute(0, 3, 1, 2).split(32)
        return torch.cat([student.features(batch) for batch in batches])

    name, arguments = architecture(student)
    weights = with_classifier(student, fold(student.head, features))
    if weights is None:
        raise Inexpressible(f'a head on {name}, whose own classifier is not a linear layer on the same features')
    config = {
        'architecture': name,
        'num_classes': len(deployed.classes),
        'label_names': deployed.classes,
        'model_args': arguments,
        'pretrained_cfg': _pretrained_cfg(deployed),
    }
    files = {WEIGHTS: safetensors.torch.save(weights), CONFIG: (json.dumps(config, indent=2) + '\n').encode()}
    return Conversion(files, geometry_caveats(deployed) + ([_COSINE_CAVEAT] if cosine_heads(student.head) else []))


def load(folder: Path) -> Predictor:
    with torch.random.fork_rng([]):
        model = timm.create_model(f'local-dir:{folder}', pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))

    @torch.inference_mode()
    def predict(pixels: np.ndarray) -> np.ndarray:
        return model(torch.stack([transform(Image.fromarray(image)) for image in pixels])).softmax(1).numpy()

    return predict


def architecture(student: Classifier) -> tuple[str, dict[str, Any]]:
    """The name and the arguments that build a timm backbone again, with no hub or folder behind the name."""
    net = student.backbone.net
    arguments = dict(getattr(net, 'pretrained_model_args', {}))  # those of a hub's or a folder's config
    if net.pretrained_cfg.get('fixed_input_size'):
        arguments['img_size'] = student.normalise.size
    return net.pretrained_cfg['architecture'], arguments | (student.recipe['backbone'].get('model_args') or {})


def with_classifier(student: Classifier, classifier: Affine) -> dict[str, Tensor] | None:
    """The weights of the backbone's own network with this classifier, or None if it has no place for one.

    The place may be a 1 x 1 convolution. A distilled network has two, and averages them.
    """
    name, arguments = architecture(student)
    with torch.random.fork_rng([]):
        wanted = timm.create_model(name, num_classes=len(classifier.bias), **arguments).state_dict()
    known = student.backbone.net.state_dict()
    places = {key: key.rpartition('.')[2] for key in wanted if key not in known}
    parts = classifier._asdict()
    if set(places.values()) != set(parts):
        return None
    if any(wanted[key].numel() != parts[part].numel() for key, part in places.items()):
        return None
    weights = known | {key: parts[part].reshape(wanted[key].shape) for key, part in places.items()}
    return {key: weights[key].clone(memory_format=torch.contiguous_format) for key in wanted}


def crop_pct(crop: int, resize: int) -> float:
    """timm resizes to floor(crop / crop_pct), which rounding could leave a pixel short."""
    share = crop / resize
    return share if math.floor(crop / share) == resize else math.nextafter(share, 0)


def _check_features(student: Classifier) -> None:
    backbone = student.backbone
    if type(backbone) is not TimmBackbone:
        raise Inexpressible(f"the backbone {student.recipe['backbone']['type']}, which is not one of timm's")
    necks = [type(neck).__name__ for neck in student.neck or []]
    if others := [name for name in necks if name != 'GlobalAveragePooling']:
        raise Inexpressible(f"the neck {others[0]}, since timm's networks have none")


def _pretrained_cfg(deployed: Deployed) -> dict[str, Any]:
    """`squash` resizes both sides, as we do."""
    backbone, size = deployed.student.backbone, deployed.student.normalise.size
    resize = round(deployed.preprocessing['resize'] * size / deployed.preprocessing['crop'])
    initial = backbone.net.pretrained_cfg
    return {key: initial[key] for key in _KEPT_SETTINGS if key in initial} | {
        'input_size': [3, size, size],
        'interpolation': 'bicubic',
        'crop_mode': 'squash',
        'crop_pct': crop_pct(size, resize),
        'mean': backbone.mean,
        'std': backbone.std,
    }

"""Building the networks of a stored student or checkpoint, without running anything that it names."""

import io
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from grada_mm.artifacts.models import Checkpoint, StoredStudent
from grada_mm.errors import GradaError
from grada_mm.models.classifier import Classifier
from grada_mm.models.mmpretrain_parts import KINDS, mmpretrain_parts
from grada_mm.registry import MMPRETRAIN, MODELS
from grada_mm.utils import compat
from grada_mm.utils.hardware import place

# Where the layers live that MMPretrain's backbones name in `norm_cfg`, `act_cfg` and `conv_cfg`.
_LAYER_MODULES = ('torch.nn.', 'mmcv.cnn.bricks.', 'mmpretrain.models.utils.')


def check_loadable(entries: dict[str, Any]) -> None:
    """Refuse what could be saved but not loaded again."""
    for key, value in entries.items():
        try:
            torch.save(value, buffer := io.BytesIO())
            torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
        except Exception as error:  # pickling fails in many ways
            raise GradaError(
                f'{key} holds a Python object, such as a class, so its checkpoints could not be loaded. '
                "Use text, numbers, lists and dicts, as in act_layer='elu'."
            ) from error


def check_storable(settings: dict[str, Any]) -> None:
    """Refuse, before training, settings whose checkpoints or student could not be loaded."""
    check_loadable(settings)
    for network in settings['model'].values():
        if isinstance(network, dict) and 'backbone' in network:
            sanitised(network)


def _is_layer(kind: str) -> bool:
    compat.import_mmpretrain_models()
    registries = (MODELS.root, MODELS.root.children['mmpretrain'])
    layers = (registry.module_dict.get(kind.removeprefix(MMPRETRAIN)) for registry in registries)
    return any(layer and layer.__module__.startswith(_LAYER_MODULES) for layer in layers)


def load_weights(module: nn.Module, state: dict[str, torch.Tensor]) -> None:
    try:
        module.load_state_dict(state, strict=True)
    except RuntimeError as error:
        raise GradaError(f'The stored weights do not match the model: {str(error)[:600]}') from error


def sanitised(config: Any) -> Any:
    """A stored model config that can only build known networks, and reads no initial weights.

    MMEngine's registries import and call whatever a `type` names, so each must already be one of ours.
    """
    if isinstance(config, list | tuple):
        return type(config)(map(sanitised, config))
    if not isinstance(config, dict):
        return config
    kind = config.get('type')
    MODELS.import_from_location()
    known = kind is None or (isinstance(kind, str) and (kind in MODELS.module_dict or _is_layer(kind)))
    if not known and MMPRETRAIN + str(kind).removeprefix(MMPRETRAIN) not in mmpretrain_parts(*KINDS):
        raise GradaError(
            f'The model names {kind!r}, which is not a registered network. '
            'If it is your own, import the module that registers it first.'
        )
    dropped = ('init_cfg', '_scope_', 'checkpoint_path', 'pretrained_cfg', 'pretrained_cfg_overlay')
    clean = {key: sanitised(value) for key, value in config.items() if key not in dropped}
    if kind in ('TimmBackbone', 'AlexNet') or ('pretrained' in clean and not str(kind).endswith('Encoder')):
        clean['pretrained'] = False
    return clean


def build_stored(config: dict[str, Any], state: dict[str, torch.Tensor], **sizes: int) -> Any:
    with torch.random.fork_rng([]):
        try:
            module = MODELS.build(sanitised(config), default_args=sizes)
        except (TypeError, KeyError, ValueError) as error:
            raise GradaError(f'The stored model cannot be built: {error}') from error
    load_weights(module, state)
    return place(module, 'cpu').eval()


def student_of(stored: StoredStudent) -> Classifier:
    card = stored.card
    return build_stored(
        card.student, stored.state_dict, num_classes=len(card.classes), input_size=card.preprocessing.crop
    )


def algorithm_of(checkpoint: Checkpoint) -> Any:
    card = checkpoint.card
    return build_stored(
        checkpoint.config['model'], checkpoint.state_dict, num_classes=len(card.classes), crop=card.preprocessing.crop
    )


def differences(old: Any, new: Any, key: str) -> Iterator[str]:
    """Each setting that two configs disagree on."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in sorted(old.keys() | new.keys()):
            yield from differences(old.get(name), new.get(name), f'{key}.{name}'.lstrip('.'))
    elif old != new:
        yield f'{key} was {old!r} and is now {new!r}'

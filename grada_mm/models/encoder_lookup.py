"""From the name that `--encoder` takes to an encoder's config."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from grada_mm.models.encoders import HUB_PREFIX, LOCAL_PREFIX, Encoder
from grada_mm.registry import MODELS

_OPEN_CLIP_CONFIG = 'open_clip_config.json'


def make_encoder_config(name: str) -> dict[str, Any]:
    """`name` is a timm model, `hf-hub:REPOSITORY`, a model's directory, or a registered Encoder subclass."""
    registered = MODELS.module_dict.get(name)
    if isinstance(registered, type) and issubclass(registered, Encoder):
        return {'type': name, 'name': name}
    directory = Path(name.removeprefix(LOCAL_PREFIX)).expanduser()
    is_open_clip = False
    if directory.is_dir():
        name, is_open_clip = f'{LOCAL_PREFIX}{directory.absolute()}', (directory / _OPEN_CLIP_CONFIG).is_file()
    elif name.startswith(HUB_PREFIX):
        with suppress(OSError):  # TimmEncoder reports a repository that cannot be reached
            is_open_clip = bool(hf_hub_download(name.removeprefix(HUB_PREFIX), _OPEN_CLIP_CONFIG))
    return {'type': 'CLIPEncoder' if is_open_clip else 'TimmEncoder', 'name': name, 'pretrained': True}

"""A network's initial weights: naming them, checking that they arrive, and saying why they do not."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn

from grada_mm.artifacts.models import StoredStudent
from grada_mm.errors import GradaError, abridged
from grada_mm.utils.process import seeded

_STUDENT_BACKBONE = 'backbone.net.'
_HUB_FILES = ('model.safetensors', 'pytorch_model.bin', 'open_clip_model.safetensors', 'open_clip_pytorch_model.bin')
_RATE_LIMIT = re.compile(r'Too Many Requests|\b429 Client Error|HTTP Error 429')
_BY_HAND = (
    'Download them on another machine and set `pretrained` beside this name to their path, as in\n'
    '  --cfg-options model.student.backbone.pretrained=/path/to/model.safetensors\n'
    'For random weights, set it to False.'
)

are_skipped = ContextVar('are_skipped', default=False)


@contextmanager
def skipping_initial_weights(skips: bool) -> Iterator[None]:
    """For classifiers that a checkpoint is about to fill, whose initial weights may be out of reach by now."""
    token = are_skipped.set(skips)
    try:
        yield
    finally:
        are_skipped.reset(token)


def weights_tag(name: str, pretrained: bool | str) -> str:
    if isinstance(pretrained, str):
        return f'{name} ({Path(pretrained).name})'
    return name if pretrained else f'{name} (random weights)'


@contextmanager
def loading_weights(name: str, pretrained: bool | str) -> Iterator[None]:
    """Say what is needed when weights do not load. There is no fallback to random ones."""
    if isinstance(pretrained, str) and not Path(pretrained).exists():
        raise GradaError(f'The weights of {name} are not at {pretrained}.')
    try:
        yield
    except Exception as error:  # the hub clients raise many kinds
        if not pretrained:
            raise
        raise GradaError(f'Could not load the pretrained weights {name!r}: {_explained(error, pretrained)}') from error


def _explained(error: BaseException, pretrained: bool | str) -> str:
    """The hub's client reports every refusal as a lost connection, and keeps the real one as its cause."""
    chain = [error]
    while cause := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(cause)
    if isinstance(error, GradaError):
        return str(error)
    if isinstance(pretrained, str):
        return ' '.join(str(error).split())[:400]
    if any(_RATE_LIMIT.search(str(link)) for link in chain):
        return (
            'the model hub is limiting the rate of requests (HTTP 429). Try again in a few minutes, '
            f'or set HF_TOKEN for a higher limit.\n{_BY_HAND}'
        )
    answered = next((link for link in chain if getattr(link, 'response', None) is not None), error)
    return f'{str(answered).strip().partition(chr(10))[0]}\n{_BY_HAND}'


def is_downloaded(name: str) -> bool:
    """Whether the hub's cache has the weights of a timm name or an `hf-hub:` one."""
    published: Any = None if ':' in name else timm.models.get_pretrained_cfg(name)
    repository = published.hf_hub_id if published else name.removeprefix('hf-hub:')
    return any(isinstance(try_to_load_from_cache(repository, file), str) for file in _HUB_FILES)


def student_backbone(path: str) -> dict[str, Tensor] | None:
    """The backbone's weights, if the path holds a model of ours."""
    try:
        state = StoredStudent.read(path).state_dict
    except GradaError:
        return None
    own = (name for name in state if name.startswith(_STUDENT_BACKBONE))
    return {name.removeprefix(_STUDENT_BACKBONE): state[name] for name in own}


def check_loaded(network: nn.Module, build: Callable[[], nn.Module], hint: str) -> None:
    """Refuse a network that its file did not fill. `build` makes it again.

    timm and MMEngine rename and resize a file's tensors, load what fits, and do not tell the rest. But a parameter
    that came from the file is the same under another seed.
    """
    with seeded((torch.initial_seed() + 1) % 2**32):
        again = dict(build().named_parameters())
    missed = [name for name, parameter in network.named_parameters() if not torch.equal(parameter, again[name])]
    if missed:
        raise GradaError(f'the file has no tensor that fits {abridged(missed, 3)}. {hint}')

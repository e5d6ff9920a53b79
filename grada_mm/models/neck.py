"""The layers between a backbone's last maps and the head."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from grada_mm.errors import GradaError
from grada_mm.models.backbones import Backbone
from grada_mm.models.mmpretrain_parts import build_part, initialise
from grada_mm.registry import MMPRETRAIN, MODELS, accepted_by

Stages = tuple[Tensor, ...]


class Neck(nn.ModuleList):
    """One or more necks in a row. As in MMPretrain, each maps a tuple of stages to another."""

    def __init__(self, configs: Sequence[dict[str, Any]], backbone: Backbone, input_size: int) -> None:
        super().__init__()
        backbone.eval()
        with torch.no_grad():
            stages = backbone.stages(torch.zeros(2, 3, input_size, input_size))
        backbone.train()
        for config in configs:
            self.append(_build(config, in_channels=stages[-1].shape[1]))
            stages = self._try_last(stages, config['type'])
        self.width = _pooled(stages).shape[1]
        self.train()

    def _try_last(self, stages: Stages, name: str) -> Stages:
        try:
            with torch.no_grad():
                return _as_stages(self[-1].eval()(stages))
        except (AssertionError, IndexError, RuntimeError, ValueError) as error:
            shape = tuple(stages[-1].shape[1:])
            raise GradaError(
                f'The neck {name} does not fit features shaped {shape}: {error}\n'
                'Maps are pooled by mmpretrain.GlobalAveragePooling, and model.student.neck may be a list.'
            ) from error

    def forward(self, stages: Stages) -> Tensor:
        for neck in self:
            stages = _as_stages(neck(stages))
        return _pooled(stages)


def _build(config: dict[str, Any], **sizes: int) -> nn.Module:
    if not config['type'].startswith(MMPRETRAIN):
        return MODELS.build(config, default_args=accepted_by(MODELS.get(config['type']), **sizes))
    neck = build_part('necks', config, **sizes)
    initialise(neck)
    return neck


def _as_stages(output: Tensor | Sequence[Tensor]) -> Stages:
    return (output,) if isinstance(output, Tensor) else tuple(output)


def _pooled(stages: Stages) -> Tensor:
    return stages[-1].mean((2, 3)) if stages[-1].ndim == 4 else stages[-1]

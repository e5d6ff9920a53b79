"""A few numbers for each episode that stand for the weights, for the report's loss landscape."""

from typing import Any

import torch
import torch.nn.functional as F
from mmengine.hooks import Hook
from torch import nn

from grada_mm.engine.context import RunContext
from grada_mm.registry import HOOKS
from grada_mm.structures import random_for

WIDTH = 64


def sketch(network: nn.Module) -> list[float]:
    """A fixed random projection (a count sketch), which roughly keeps the distances between sets of weights."""
    parts = []
    for name, parameter in network.named_parameters():
        rows = F.pad(parameter.detach().flatten(), (0, -parameter.numel() % WIDTH)).view(-1, WIDTH)
        signs = torch.from_numpy(random_for('sketch', name).choice([-1, 1], len(rows))).to(rows)
        parts.append(signs @ rows)
    return torch.stack(parts).sum(0).tolist()


@HOOKS.register_module()
class TrajectoryHook(Hook):
    priority = 'NORMAL'

    def after_episode(self, runner: Any) -> None:
        networks = {
            name: child
            for name, child in RunContext.of(runner).algorithm.named_children()
            if any(parameter.requires_grad for parameter in child.parameters())
        }
        runner.train_loop.record['sketches'] = {name: sketch(network) for name, network in networks.items()}

"""The papers' learning-rate decay."""

from typing import Any

from mmengine.optim.scheduler import _ParamScheduler

from grada_mm.registry import PARAM_SCHEDULERS


@PARAM_SCHEDULERS.register_module()
class InverseDecayLR(_ParamScheduler):
    """The rate at iteration n is the initial one times (1 + gamma n)^-power."""

    def __init__(self, optimizer: Any, gamma: float, power: float = 0.75, **schedule: Any) -> None:
        self.gamma, self.power = gamma, power
        super().__init__(optimizer, 'lr', **schedule)

    def _get_value(self) -> list[float]:
        step = self.last_step
        ratio = ((1 + self.gamma * step) / (1 + self.gamma * max(step - 1, 0))) ** -self.power
        return [group['lr'] * ratio for group in self.optimizer.param_groups]

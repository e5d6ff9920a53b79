"""Which parameters get which rate and decay."""

from collections.abc import Iterator
from typing import Any

from mmengine.optim import DefaultOptimWrapperConstructor
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from grada_mm.models.backbones import Backbone
from grada_mm.registry import OPTIM_WRAPPER_CONSTRUCTORS

MULTIPLIERS = ('bias_lr_mult', 'bias_decay_mult', 'norm_decay_mult', 'dwconv_decay_mult', 'flat_decay_mult')
LAYER_DECAY_CONSTRUCTOR = 'LearningRateDecayOptimWrapperConstructor'

Group = dict[str, Any]


@OPTIM_WRAPPER_CONSTRUCTORS.register_module(['GroupedConstructor', LAYER_DECAY_CONSTRUCTOR])
class GroupedConstructor(DefaultOptimWrapperConstructor):
    """MMEngine's `paramwise_cfg` and MMPretrain's `layer_decay_rate`.

    There is one group for each distinct setting, not for each tensor, so that steps can fuse.
    """

    base_lr: float

    def add_params(self, params: list[Group], module: nn.Module, prefix: str = '', is_dcn_module: Any = None) -> None:
        scales = _layer_scales(module, self.paramwise_cfg.get('layer_decay_rate', 1))
        groups: dict[str, Group] = {}
        for name, owner, parameter in _trained(module):
            setting = self._custom_setting(name) or self._setting_by_kind(name, owner, parameter)
            if parameter in scales:
                setting['lr'] = setting.get('lr', self.base_lr) * scales[parameter]
            group = groups.setdefault(repr(sorted(setting.items())), setting | {'params': []})
            group['params'].append(parameter)
        params.extend(groups.values())

    def matches(self, key: str, name: str) -> bool:
        """A key is any part of a name, except that `head` is a classifier's head and nothing in its backbone."""
        return key in name and not (key.strip('.') == 'head' and '.backbone.' in name)

    def _custom_setting(self, name: str) -> Group:
        """The longest key that matches decides."""
        custom = self.paramwise_cfg.get('custom_keys', {})
        for key in sorted(custom, key=lambda key: (-len(key), key)):
            if self.matches(key, name):
                setting = {'lr': self.base_lr * custom[key].get('lr_mult', 1.0)}
                if self.base_wd is not None:
                    setting['weight_decay'] = self.base_wd * custom[key].get('decay_mult', 1.0)
                return setting | custom[key]
        return {}

    def _setting_by_kind(self, name: str, owner: nn.Module, parameter: nn.Parameter) -> Group:
        given = {key: value for key, value in self.paramwise_cfg.items() if value is not None}
        is_norm, is_bias = isinstance(owner, _NormBase | nn.GroupNorm | nn.LayerNorm), name.endswith('.bias')
        kinds = {  # the first that applies decides
            'norm_decay_mult': is_norm,
            'bias_decay_mult': is_bias,
            'dwconv_decay_mult': isinstance(owner, nn.Conv2d) and owner.in_channels == owner.groups,
            'flat_decay_mult': parameter.ndim == 1,
        }
        decay = next((given[key] for key, applies in kinds.items() if applies and key in given), None)
        setting = {}
        if is_bias and not is_norm and 'bias_lr_mult' in given:
            setting['lr'] = self.base_lr * given['bias_lr_mult']
        if decay is not None and self.base_wd is not None:
            setting['weight_decay'] = self.base_wd * decay
        return setting


def _trained(model: nn.Module) -> Iterator[tuple[str, nn.Module, nn.Parameter]]:
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            yield name, model.get_submodule(name.rpartition('.')[0]), parameter


def _layer_scales(model: nn.Module, rate: float) -> dict[nn.Parameter, float]:
    """A backbone's last layer learns at `rate` times the head's rate, and each earlier one at `rate` times the next."""
    scales: dict[nn.Parameter, float] = {}
    for backbone in model.modules():
        if rate != 1 and isinstance(backbone, Backbone):
            depths = backbone.layer_depths()
            top = max(depths.values(), default=0) + 1
            scales |= {backbone.get_parameter(name): rate ** (top - depth) for name, depth in depths.items()}
    return scales


class _Version1Constructor(GroupedConstructor):
    def matches(self, key: str, name: str) -> bool:
        return key in name


def version_1_order(model: nn.Module, config: dict[str, Any]) -> list[str]:
    """The parameters' names in the order by which a version 1 checkpoint numbers the optimiser's state."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    if not config.get('paramwise_cfg'):
        return list(names.values())
    if config.get('constructor') != 'GroupedConstructor':
        return [name for name, _, _ in _trained(model)]
    groups: list[Group] = []
    _Version1Constructor(dict(config), config['paramwise_cfg']).add_params(groups, model)
    return [names[parameter] for group in groups for parameter in group['params']]

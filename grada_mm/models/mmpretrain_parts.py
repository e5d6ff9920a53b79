"""MMPretrain's necks, heads and losses, fitted to our classifiers."""

import logging
from typing import Any

from mmengine import DefaultScope
from mmengine.logging import MMLogger
from torch import Tensor, nn

from grada_mm.errors import GradaError, unknown
from grada_mm.models.precision import in_fp32
from grada_mm.models.weights import are_skipped
from grada_mm.registry import MMPRETRAIN, MODELS, accepted_by
from grada_mm.utils import compat

KINDS = ('backbones', 'necks', 'heads', 'losses')


def mmpretrain_parts(*kinds: str) -> dict[str, type]:
    """The classes of these KINDS that fit a classifier, by the names that a config gives them."""
    compat.import_mmpretrain_models()
    packages = tuple(f'mmpretrain.models.{kind}.' for kind in kinds)
    registered = MODELS.root.children['mmpretrain'].module_dict
    return {
        MMPRETRAIN + name: part
        for name, part in registered.items()
        if part.__module__.startswith(packages) and ('.heads.' not in part.__module__ or _is_plain_head(part))
    }


def _is_plain_head(head: type) -> bool:
    """Whether it only maps features to logits. One with a training rule of its own would silently lose it."""
    from mmpretrain.models.heads import ClsHead

    return all(getattr(head, method, None) is getattr(ClsHead, method) for method in ('loss', '_get_loss', 'predict'))


def build_part(kind: str, config: dict[str, Any], **sizes: int) -> Any:
    """Built and initialised in MMPretrain's scope, where nested types need no prefix. It gets the `sizes` it takes."""
    parts, name = mmpretrain_parts(kind), MMPRETRAIN + config['type'].removeprefix(MMPRETRAIN)
    if name not in parts:
        raise unknown(f"type among MMPretrain's {kind}", name, parts)
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        try:
            return MODELS.root.build(config, default_args=accepted_by(parts[name], **sizes))
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            raise GradaError(f'{name} cannot be built: {error}') from error


def initialise(part: nn.Module) -> None:
    """`init_weights`, without the line that it logs for each tensor."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    if are_skipped.get():
        return
    logger = MMLogger.get_current_instance()
    logger.addFilter(is_warning)
    try:
        with DefaultScope.overwrite_default_scope('mmpretrain'):
            getattr(part, 'init_weights', lambda: None)()
    finally:
        logger.removeFilter(is_warning)


class MMPretrainHead(nn.Module):
    """A head of theirs takes a tuple of stages, and ours one tensor."""

    def __init__(self, config: dict[str, Any], width: int, num_classes: int) -> None:
        super().__init__()
        sizes = {'in_channels': width, 'num_classes': num_classes}
        for name, size in sizes.items():
            if config.get(name, size) != size:
                raise GradaError(f"The head's {name} is {config[name]}, and must be {size} here. It may be left out.")
        if config.get('cal_acc'):
            raise GradaError("The head's cal_acc would have no effect. Add metrics to val_evaluator instead.")
        self.net = build_part('heads', config, **sizes)
        initialise(self.net)

    @in_fp32
    def forward(self, features: Tensor) -> Tensor:
        return self.net((features,))

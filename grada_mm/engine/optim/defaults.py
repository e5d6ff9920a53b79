"""What a config leaves unsaid about the optimiser and its schedule."""

from typing import Any

from grada_mm.errors import require_whole
from grada_mm.registry import MMPRETRAIN
from grada_mm.utils.hardware import Hardware
from grada_mm.utils.hardware.choices import DTYPES


def complete_optim_wrapper(config: dict[str, Any], hardware: Hardware, passes: int) -> dict[str, Any]:
    """The wrapper owns autocast, so 16-bit hardware makes it an AmpOptimWrapper. It counts `passes` in each step."""
    wrapper = dict(config)
    require_whole('optim_wrapper.accumulative_counts', wrapper.setdefault('accumulative_counts', 1), 1)
    wrapper['accumulative_counts'] *= passes
    wrapper['constructor'] = wrapper.get('constructor', 'GroupedConstructor').removeprefix(MMPRETRAIN)
    if wrapper.get('type', 'OptimWrapper') == 'OptimWrapper' and hardware.chosen_precision != 'fp32':
        wrapper |= {'type': 'AmpOptimWrapper', 'dtype': DTYPES[hardware.chosen_precision]}
    elif wrapper.get('type') == 'AmpOptimWrapper' and hardware.precision in ('bf16', 'fp16'):
        wrapper.setdefault('dtype', DTYPES[hardware.precision])
    return wrapper


def complete_schedulers(configs: Any) -> list[dict[str, Any]] | None:
    """Schedules count steps, unless they say otherwise."""
    if not configs:
        return None
    listed = [configs] if isinstance(configs, dict) else configs
    return [{'by_epoch': config.get('convert_to_iter_based', False), **config} for config in listed]

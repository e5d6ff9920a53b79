"""A config for MMEngine's own Runner."""

from collections.abc import Mapping
from typing import Any

from mmengine import Config

from grada_mm.artifacts.files import PathLike
from grada_mm.config.load import load_settings
from grada_mm.engine.settings import runner_config


def load_config(config: PathLike, options: Mapping[str, Any] | None = None, **flags: Any) -> Config:
    """Merged, validated and ready for `Runner.from_cfg`. It takes the same arguments as `train`."""
    return runner_config(load_settings(config, options, **flags))

"""Training one run."""

from collections.abc import Mapping
from typing import Any

from grada_mm.artifacts.files import PathLike
from grada_mm.artifacts.runs import RunFolder
from grada_mm.config.load import load_settings
from grada_mm.pipelines.training import prepare_run, run_training
from grada_mm.utils import compat, distributed


def train(
    config: PathLike, options: Mapping[str, Any] | None = None, launcher: str = 'none', **flags: Any
) -> RunFolder:
    """Train with a config, its overrides and the command line's flags as keywords. Returns the run's folder."""
    compat.require_opencv()
    distributed.read_launcher(launcher)
    settings = load_settings(config, options, **flags)
    return run_training(settings, prepare_run(settings), launcher)

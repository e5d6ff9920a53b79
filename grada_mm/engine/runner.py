"""The Runner of our own commands. Training needs nothing of it: MMEngine's own runs the same loops and hooks."""

import logging
import multiprocessing
import platform
import secrets
from typing import Any

import cv2
import mmengine
import torch
from mmengine.logging import MMLogger
from mmengine.runner import Runner

from grada_mm.datasets.splits import TaskData
from grada_mm.engine.context import RunContext
from grada_mm.engine.settings import Settings, runner_config
from grada_mm.engine.start import Start
from grada_mm.errors import GradaError
from grada_mm.models.weights import skipping_initial_weights
from grada_mm.utils.process import environment


class QuietRunner(Runner):
    """MMEngine's account of the environment, the config and the hooks goes to the log file alone."""

    @classmethod
    def from_settings(cls, settings: Settings, data: TaskData, launcher: str = 'none') -> QuietRunner:
        config = runner_config(settings, len(data.classes))
        config.launcher = launcher
        config.experiment_name = f'{settings["name"]}_{secrets.token_hex(4)}'  # loggers of one name are shared
        as_they_are = {'mp_start_method': multiprocessing.get_start_method(), 'opencv_num_threads': cv2.getNumThreads()}
        config.env_cfg = {'mp_cfg': as_they_are, 'resource_limit': 0}
        # On several ranks, the Runner would set these for good, and warn.
        threads = dict.fromkeys(('OMP_NUM_THREADS', 'MKL_NUM_THREADS'), str(torch.get_num_threads()))
        try:
            with environment(**threads), skipping_initial_weights(Start.resumes(settings)):
                runner: Any = cls.from_cfg(config)
        except ImportError as error:  # a visualiser's back end names the package that it lacks
            raise GradaError(str(error)) from error
        runner.logger.handlers[0].setLevel(runner.console_level)
        RunContext.of(runner, data)
        return runner

    def build_logger(self, *args: Any, **options: Any) -> MMLogger:
        logger = super().build_logger(*args, **options)
        console = logger.handlers[0]
        self.console_level = console.level
        console.setLevel(max(console.level, logging.WARNING))
        console.addFilter(lambda record: not getattr(record, 'file_only', False))
        for handler in logger.handlers:
            if isinstance(handler, logging.FileHandler) and handler.stream:  # else it has the locale's encoding
                handler.stream.reconfigure(encoding='utf-8', errors='backslashreplace')
        return logger

    def _log_env(self, env_cfg: dict[str, Any]) -> None:
        """MMEngine's account runs the C++ compiler, and fails on Windows without one."""
        self.logger.info(
            f'{platform.platform()}, Python {platform.python_version()}, PyTorch {torch.__version__}, '
            f'MMEngine {mmengine.__version__}; {self.world_size} rank(s), launcher {self.launcher}'
        )
        self.logger.info(f'Config:\n{self.cfg.pretty_text}')

    def dump_config(self) -> None:
        """The loop writes config.py, once a resumed run has been found to match."""

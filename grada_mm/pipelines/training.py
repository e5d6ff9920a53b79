"""The checks before any training, and a plain training run."""

import os

from grada_mm.artifacts.files import readable
from grada_mm.artifacts.runs import RunFolder
from grada_mm.config.load import Settings
from grada_mm.datasets.checks import describe
from grada_mm.datasets.splits import TaskData
from grada_mm.datasets.task import each
from grada_mm.engine import checkpoints
from grada_mm.engine.context import load_data
from grada_mm.errors import GradaError
from grada_mm.utils import distributed
from grada_mm.utils.console import announce
from grada_mm.utils.hardware import Hardware
from grada_mm.utils.process import undoing_runner_setup


def prepare_run(settings: Settings) -> TaskData:
    """All that can be refused before the long work: check the folder and the model, read the data, and describe it."""
    folder, is_first_rank = RunFolder(settings['work_dir']), os.environ.get('RANK', '0') == '0'
    checkpoints.check_storable(settings)
    check_hardware(settings)
    if is_first_rank:
        folder.check_training(settings['resume'], each(settings['task'].get('labelled')))
    data = load_data(settings)
    if is_first_rank:
        folder.check_training(settings['resume'], data.tables)
        if str(settings['log_level']).upper() in ('INFO', 'DEBUG'):
            print(*map(readable, describe(data)), sep='\n', flush=True)
    return data


def check_hardware(settings: Settings) -> None:
    """Refuse an accelerator that is absent, and name a GPU that cannot be used."""
    if warning := Hardware(**settings['hardware']).warning:
        announce(f'grada-mm: warning: {warning}')


def run_training(settings: Settings, data: TaskData, launcher: str = 'none') -> RunFolder:
    from grada_mm.engine.runner import QuietRunner  # needs OpenCV

    if settings['adaptation'] and not settings['adaptation'].get('selection'):  # a run's config.py records one
        raise GradaError('The config section `adaptation` has no effect on train. Use adapt --config instead.')
    hardware = Hardware(**settings['hardware'])
    with distributed.process_group(launcher, hardware), undoing_runner_setup(hardware.device):
        QuietRunner.from_settings(settings, data, launcher).train()
    return RunFolder(settings['work_dir'])

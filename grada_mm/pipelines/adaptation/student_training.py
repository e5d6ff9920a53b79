"""The fourth stage: train the selected student, and the next candidate if it fails its validation."""

from dataclasses import dataclass
from typing import NamedTuple

from grada_mm.artifacts.outputs import TRAINING_FILES
from grada_mm.artifacts.run_outputs import RunOutputs
from grada_mm.config.load import Settings
from grada_mm.engine.context import RunContext, load_data
from grada_mm.errors import GradaError
from grada_mm.pipelines.adaptation.loading import AdaptationJob
from grada_mm.pipelines.adaptation.student_selection import StudentSelection
from grada_mm.pipelines.adaptation.teacher_fitting import FittedTeacher
from grada_mm.utils import distributed
from grada_mm.utils.console import announce


class Validation(NamedTuple):
    """The StudentValidationHook's measurement, in points."""

    accuracy_gap: float
    standard_error: float


@dataclass(frozen=True)
class TrainedStudent:
    context: RunContext
    outputs: RunOutputs  # not yet calibrated or written
    selection: StudentSelection
    validation: Validation | None  # if images were held out


def train_student(job: AdaptationJob, fitted: FittedTeacher | None, selection: StudentSelection) -> TrainedStudent:
    """Without `fitted`, the algorithm fits its teacher or restores it from the checkpoint."""
    settings = fitted.settings if fitted else job.settings
    if not job.is_resumed:
        settings = _configure(job, settings, selection)
    while True:
        trained = _run_training(job, settings, fitted, selection)
        validation = trained.validation
        if not (validation and (remaining := selection.reject_if_outperformed(*validation))):
            return trained
        announce(f'The student is {validation.accuracy_gap:.0f} points below its teacher. Training the next candidate.')
        distributed.on_first_rank(lambda: job.directory.remove(TRAINING_FILES, keep=[job.directory.config]))
        fitted, selection = FittedTeacher(trained.context.algorithm.teacher, settings), remaining
        settings = _configure(job, settings, selection)


def _configure(job: AdaptationJob, settings: Settings, selection: StudentSelection) -> Settings:
    """`settings` with the selected student and its schedule. The user's overrides keep their values."""
    if not (config := job.config):
        return settings
    optim_wrapper = settings['optim_wrapper']
    if selected := selection.selected:
        announce(str(selection.describe()))
        settings = selected.candidate.apply_to(settings)
        if selected.candidate.encoder and not job.request.overrides('optim_wrapper.optimizer.lr'):
            optim_wrapper = optim_wrapper | {'optimizer': optim_wrapper['optimizer'] | {'lr': config.frozen_lr}}
    if settings['model'].get('frozen'):
        schedule = {'episodes': 1, 'steps_per_episode': config.min_steps}
    else:
        batch_size = settings['train_dataloader']['batch_size'] * distributed.ranks()
        schedule = config.compute_schedule(len(job.data.target), batch_size, job.previous_run is not None)
    schedule = {key: value for key, value in schedule.items() if not job.request.overrides(f'train_cfg.{key}')}
    return settings | {'train_cfg': settings['train_cfg'] | schedule, 'optim_wrapper': optim_wrapper}


def _run_training(
    job: AdaptationJob, settings: Settings, fitted: FittedTeacher | None, selection: StudentSelection
) -> TrainedStudent:
    from grada_mm.engine.runner import QuietRunner  # needs OpenCV

    if job.config:
        settings = settings | {'adaptation': settings['adaptation'] | {'selection': selection.to_dict()}}
    has_same_size = settings['train_dataloader']['resize'] == job.settings['train_dataloader']['resize']
    data = job.data if has_same_size else load_data(settings)
    runner = QuietRunner.from_settings(settings, data, distributed.found_launcher())
    context = RunContext.of(runner)
    context.defers_outputs = True
    if fitted:
        context.algorithm.teacher = fitted.teacher
    runner.train()
    if context.outputs is None:
        raise GradaError('adapt needs the ResultsHook as default_hooks.results.')
    records = [record for record in context.outputs.history if 'accuracy_gap' in record]
    validation = Validation(records[-1]['accuracy_gap'], records[-1]['accuracy_gap_error']) if records else None
    return TrainedStudent(context, context.outputs, selection, validation)

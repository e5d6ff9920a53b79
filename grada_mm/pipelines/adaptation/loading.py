"""The first stage: from `adapt`'s arguments to a validated config and checked data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from grada_mm.artifacts.files import PathLike
from grada_mm.artifacts.models import Checkpoint
from grada_mm.artifacts.outputs import EXPORT_FILES, REPORT_FILES
from grada_mm.artifacts.runs import RunFolder
from grada_mm.config.adaptation import AdaptationConfig
from grada_mm.config.files import find_config, is_run_config, read_config
from grada_mm.config.load import Settings, load_settings, plain
from grada_mm.datasets.class_priors import NAMED_PRIORS, read_class_prior, resolve_class_prior
from grada_mm.datasets.splits import TaskData
from grada_mm.errors import GradaError
from grada_mm.models.encoder_lookup import make_encoder_config
from grada_mm.pipelines.adaptation.previous_run import TRAINING_SECTIONS, PreviousRun, make_replacing_options
from grada_mm.pipelines.training import prepare_run
from grada_mm.registry import MODELS
from grada_mm.utils.hardware import Hardware

DEFAULT_CONFIG, GPU_CONFIG = 'grada_mm::adapt/folders.py', 'grada_mm::adapt/folders_gpu.py'
_STUDENT_KEYS = ('model.student', 'model.frozen', 'train_dataloader.crop', 'train_dataloader.resize')
_SELECTION_KEYS = tuple(
    f'adaptation.{name}'
    for name in ('candidates', 'tolerance', 'fine_tuned_gap_factor', 'skip_tuning_agreement', 'frozen_lr')
)


@dataclass(frozen=True)
class AdaptationRequest:
    """The arguments of `grada_mm.adapt`, which documents them."""

    source: Any
    target: Any
    output_directory: PathLike
    config: PathLike | None = None
    student: str | None = None
    labelled: Any = None
    seed: int | None = None
    resume: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    max_latency: float | None = None
    from_run: PathLike | None = None
    encoders: Sequence[str] = ()
    class_prior: str | Path | Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        if self.from_run is not None and (self.config or self.student):
            raise GradaError("--from keeps the run's student and config, so it takes neither --student nor --config.")
        if self.max_latency is not None and not self.max_latency > 0:
            raise GradaError(f'--max-latency must be above 0 ms, not {self.max_latency!r}.')

    def overrides(self, *prefixes: str) -> bool:
        """Whether `options` sets a key with one of the `prefixes`, as a dotted key or within a section's dict."""
        sections = {key: value for key, value in self.options.items() if isinstance(value, Mapping)}
        nested = [f'{key}.{name}' for key, section in sections.items() for name in section]
        return any(key.startswith(prefixes) for key in (*self.options, *nested))


@dataclass(frozen=True)
class AdaptationJob:
    """What the later stages read. None of them changes it."""

    request: AdaptationRequest
    settings: Settings
    data: TaskData
    previous_run: PreviousRun | None
    is_resumed: bool  # whether `settings` are those of a checkpoint in the output directory

    @property
    def directory(self) -> RunFolder:
        return RunFolder(self.settings['work_dir'])

    @property
    def hardware(self) -> Hardware:
        return Hardware(**self.settings['hardware'])

    @property
    def config(self) -> AdaptationConfig | None:
        """None for a config with a student and a schedule of its own."""
        return AdaptationConfig(**self.settings['adaptation']) if self.settings['adaptation'] else None

    @property
    def has_fixed_student(self) -> bool:
        request = self.request
        can_select = bool(self.config and self.settings['model'].get('encoders'))
        is_inherited = self.is_resumed or self.previous_run is not None
        return not can_select or is_inherited or bool(request.student) or request.overrides(*_STUDENT_KEYS)


def get_default_config(hardware: Hardware) -> str:
    return GPU_CONFIG if hardware.is_fast else DEFAULT_CONFIG


def load_job(request: AdaptationRequest) -> AdaptationJob:
    """Refuse all that can be refused before the long work starts."""
    directory = RunFolder(request.output_directory)
    previous_run = None if request.from_run is None else PreviousRun.from_path(request.from_run, directory)
    written = read_config(find_config(request.config or DEFAULT_CONFIG))
    options: dict[str, Any] = {'task.benchmark': 'folders'}
    if previous_run:
        options = previous_run.make_options(request.labelled)
    has_own_schedule = not written.get('adaptation') or is_run_config(request.config or DEFAULT_CONFIG)
    if has_own_schedule:
        options['adaptation'] = None
    if request.student:
        backbone = {'type': 'TimmBackbone', 'name': request.student, 'pretrained': True}
        if not has_own_schedule:
            backbone['frozen_stride'] = written['model']['student']['backbone'].get('frozen_stride', 0)
        options['model.student.backbone'] = backbone
    is_resumed = bool(request.resume and not has_own_schedule and directory.checkpoints())
    if is_resumed:
        options = _inherit_checkpoint_options(options, directory, request.student)
    model = previous_run.config['model'] if previous_run else written.get('model', {})
    settings = _load_settings(request, options | _make_teacher_options(request, model) | dict(request.options))

    if settings['task']['source_free']:
        raise GradaError('adapt judges a model by its source, and this task is source-free. Use train instead.')
    directory.check([*EXPORT_FILES, *REPORT_FILES])
    data = prepare_run(settings)
    if previous_run:
        previous_run.check_classes(data)
    job = AdaptationJob(request, settings, data, previous_run, is_resumed)
    _check_options(job)
    return job


def _check_options(job: AdaptationJob) -> None:
    """Find the mistakes that would otherwise be ignored, or surface only after the images are encoded."""
    request, model = job.request, job.settings['model']
    for key in _SELECTION_KEYS if job.has_fixed_student and not job.is_resumed else ():
        if request.overrides(key):
            raise GradaError(f'{key} has no effect, because the student is fixed. Remove the override.')
    if (prior := model.get('teacher', {}).get('class_prior')) is not None:
        resolve_class_prior(prior, job.data.classes, job.data.source.labels)
    for name in request.encoders:
        MODELS.build(model['encoders'][make_encoder_key(name)]).network()


def _load_settings(request: AdaptationRequest, options: dict[str, Any]) -> Settings:
    flags = {'source': request.source, 'target': request.target, 'seed': request.seed, 'resume': request.resume}
    flags |= {'work_dir': request.output_directory, 'labelled': None if request.from_run else request.labelled}
    settings = load_settings(request.config or DEFAULT_CONFIG, options, **flags)
    config = request.config or get_default_config(Hardware(**settings['hardware']))  # `options` may name the device
    return load_settings(config, options, **flags) if config == GPU_CONFIG else settings


def _inherit_checkpoint_options(options: dict[str, Any], directory: RunFolder, student: str | None) -> dict[str, Any]:
    """A resumed run keeps the student, the schedule and the remaining candidates of its checkpoint."""
    config = Checkpoint.read(directory.last_checkpoint()).config
    backbone = config['model']['student']['backbone'].get('name')
    if student and student != backbone:
        raise GradaError(
            f"Cannot resume {directory.path}: --student is {student!r}, but the checkpoint's backbone is {backbone!r}. "
            'Omit --student, or use a new --out.'
        )
    sections = [*TRAINING_SECTIONS, 'train_cfg', *(['adaptation'] if config.get('adaptation') else [])]
    inherited = make_replacing_options(config, sections)
    inherited['default_hooks.student_validation'] = config['default_hooks'].get('student_validation')
    return {key: value for key, value in options.items() if key.partition('.')[0] not in sections} | inherited


def _make_teacher_options(request: AdaptationRequest, model: dict[str, Any]) -> dict[str, Any]:
    """The overrides that `--encoder` and `--class-prior` stand for."""
    if (request.encoders or request.class_prior is not None) and not model.get('encoders'):
        flag = '--encoder' if request.encoders else '--class-prior'
        raise GradaError(f"{flag} has no effect on {model.get('type')}: only GraDA+'s ensemble teacher uses it.")
    options: dict[str, Any] = {
        f'model.encoders.{make_encoder_key(name)}': make_encoder_config(name) for name in request.encoders
    }
    prior: Any = request.class_prior
    if prior is not None:
        is_literal = isinstance(prior, Mapping) or prior in NAMED_PRIORS
        prior = prior if is_literal else read_class_prior(Path(str(prior)).expanduser())
        if isinstance(prior, Mapping):  # in a config's dict, a class named `type` or `head` would be read as a setting
            prior = [(str(name), plain(frequency)) for name, frequency in prior.items()]
        options['model.teacher.class_prior'] = prior
    return options


def make_encoder_key(name: str) -> str:
    """The key in `model.encoders` of an encoder that `--encoder` adds."""
    return 'user_' + re.sub(r'\W+', '_', name).strip('_')

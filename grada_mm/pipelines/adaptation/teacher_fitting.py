"""The second stage: the run's one fit of the teacher. With a fixed student, the training stage makes it instead."""

from dataclasses import dataclass

from grada_mm.config.load import Settings
from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.engine.settings import is_deterministic
from grada_mm.pipelines.adaptation.loading import AdaptationJob
from grada_mm.registry import MODELS
from grada_mm.teachers import EnsembleTeacher
from grada_mm.utils.hardware import place


@dataclass(frozen=True)
class FittedTeacher:
    teacher: EnsembleTeacher
    settings: Settings  # the job's, with `model.tuning` removed if fine-tuning was skipped


def fit_teacher(job: AdaptationJob) -> FittedTeacher:
    assert job.config
    settings, data, hardware = job.settings, job.data.training, job.hardware
    inference = BatchInference(hardware, settings['train_dataloader']['crop'])
    sizes = {'num_classes': len(data.classes), 'crop': inference.crop}
    teacher: EnsembleTeacher = place(MODELS.build(settings['model'], default_args=sizes), hardware.device).teacher
    must_tune = job.request.overrides('model.tuning', 'model.tuned_network')
    threshold = None if must_tune else job.config.skip_tuning_agreement
    with hardware.tuned(is_deterministic(settings)):
        if threshold is not None and teacher.measure_zero_shot_agreement(data, inference) >= threshold:
            teacher.disable_fine_tuning()
            settings = settings | {'model': settings['model'] | {'tuning': None, 'tuned_network': None}}
        teacher.fit(data, inference, settings['randomness']['seed'])
    return FittedTeacher(teacher, settings)

"""The networks that `adapt` may deploy, and their cost."""

import copy
import statistics
import timeit
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch.utils.flop_counter import FlopCounterMode

from grada_mm.artifacts.card import ModelCard, Preprocessing
from grada_mm.artifacts.files import stamp
from grada_mm.artifacts.models import StoredStudent
from grada_mm.config.load import Settings
from grada_mm.engine import checkpoints
from grada_mm.errors import GradaError, unknown
from grada_mm.inference.deployed import Deployed
from grada_mm.inference.onnx_export import to_onnx
from grada_mm.inference.onnx_model import OnnxModel
from grada_mm.models.backbones import use_fused_attention
from grada_mm.models.classifier import Classifier
from grada_mm.models.encoders import Encoder
from grada_mm.pipelines.adaptation.loading import AdaptationJob, make_encoder_key
from grada_mm.registry import MODELS
from grada_mm.utils.process import seeded

_LATENCY_REPEATS = 21


@dataclass(frozen=True)
class StudentCandidate:
    """It holds plain data, so that a run's config can record it."""

    student: dict[str, Any]  # the value of `model.student`
    input_size: int
    encoder: str | None = None  # the key in `model.encoders` of its frozen backbone
    pooling: str | None = None  # of that backbone

    @classmethod
    def from_settings(cls, settings: Settings) -> StudentCandidate:
        model = settings['model']
        return cls(model['student'], settings['train_dataloader']['crop'], model.get('frozen'))

    @property
    def name(self) -> str:
        backbone = self.student['backbone']
        name = str(backbone.get('name', backbone['type']))
        return f'{name} (frozen, {self.pooling} pooling)' if self.pooling else name

    def apply_to(self, settings: Settings) -> Settings:
        """A copy of `settings` that trains this student under the same teacher."""
        settings, current = copy.deepcopy(settings), StudentCandidate.from_settings(settings)
        model, loader = settings['model'], settings['train_dataloader']
        if self != current:
            if model['tuning'] is not None and not model['tuned_network']:
                model['tuned_network'] = current.student | {'input_size': current.input_size}
            if model['tuned_network'] == self.student | {'input_size': self.input_size}:
                model['tuned_network'] = None  # which makes the student start from it
            model['student'], model['frozen'] = self.student, self.encoder
            loader['resize'] = loader['crop'] = self.input_size
        return settings

    def count_gmacs(self, num_classes: int) -> float:
        """Billions of multiply-accumulate operations for one image. Unlike the latency, it is reproducible."""
        network = self.build_network(num_classes).eval().requires_grad_(False)
        use_fused_attention(network, False)  # the counter does not know the CPU's fused kernel
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, 3, self.input_size, self.input_size))
        return counter.get_total_flops() / 2e9

    def measure_latency(self, classes: Sequence[str]) -> float:
        """Milliseconds for one image with onnxruntime on this machine. Random weights take as long as trained ones."""
        size = self.input_size
        card = ModelCard(list(classes), Preprocessing(size, size, {}), self.student, 0, {}, [], False)
        model = to_onnx(Deployed(StoredStudent(card, self.build_network(len(classes)).state_dict())))
        metadata: dict[str, Any] = stamp('export') | {'classes': [], 'preprocessing': {}}
        onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        session, image = OnnxModel(model.SerializeToString(), Path()), np.zeros((1, size, size, 3), np.uint8)
        return 1000 * statistics.median(timeit.repeat(lambda: session(image), number=1, repeat=_LATENCY_REPEATS))

    def build_network(self, num_classes: int, is_pretrained: bool = False) -> Classifier:
        config = self.student if is_pretrained else checkpoints.sanitised(self.student)
        with seeded(0):
            return MODELS.build(config, default_args={'num_classes': num_classes, 'input_size': self.input_size})


def list_candidates(job: AdaptationJob) -> list[StudentCandidate]:
    """Expand `adaptation.candidates` and `--encoder`. An encoder gives a candidate for each of its poolings."""
    default, encoders = StudentCandidate.from_settings(job.settings), job.settings['model'].get('encoders')
    if job.has_fixed_student or not job.config:
        return [default]
    candidates = []
    for config in (*job.config.candidates, *({'encoder': make_encoder_key(name)} for name in job.request.encoders)):
        if 'encoder' not in config:
            candidates.append(StudentCandidate(default.student | config, default.input_size))
        elif encoders.get(config['encoder']):
            encoder: Encoder = MODELS.build(encoders[config['encoder']])
            for pooling, backbone in encoder.list_backbones().items():
                student = default.student | {'backbone': backbone}
                candidates.append(StudentCandidate(student, encoder.input_size, config['encoder'], pooling))
        elif config['encoder'] not in encoders and not job.request.overrides('model.encoders'):
            raise unknown('encoder in adaptation.candidates', config['encoder'], encoders)
    if not candidates:
        raise GradaError(f'adaptation.candidates is {job.config.candidates!r}, and none of them can be a student.')
    return candidates

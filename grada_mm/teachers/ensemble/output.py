"""The one object through which other layers see a fitted ensemble teacher."""

from dataclasses import dataclass

from torch import Tensor

from grada_mm.datasets.views import Jitter
from grada_mm.models.classifier import Classifier
from grada_mm.teachers.ensemble.alignment import DomainFeatures
from grada_mm.teachers.ensemble.config import EnsembleConfig
from grada_mm.teachers.ensemble.fitting import Diagnostics
from grada_mm.teachers.ensemble.subset import TeacherTrainingSubset


@dataclass(frozen=True)
class TeacherOutput:
    """`subset` has the familiar images that the teacher was fitted to. Features and `groups` are theirs."""

    config: EnsembleConfig
    is_restored: bool  # whether the fit is that of a loaded checkpoint
    subset: TeacherTrainingSubset
    subset_probabilities: Tensor
    groups: Tensor  # a group index for each target-domain image; similar images share one
    frozen_features: list[DomainFeatures]
    fine_tuned_network: Classifier | None
    jitter: Jitter | None  # with which it was trained
    fine_tuned_features: DomainFeatures | None
    fine_tuned_weight: float  # relative to the largest extractor weight
    held_out_probabilities: Tensor  # of each shot, from a fit without its label
    diagnostics: Diagnostics
    target_familiarity: Tensor  # of every image of the training data's target, from 0 to 1
    is_familiar: Tensor  # whether each of those is trained on

"""The student's and the teacher's probabilities for a set of images."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from grada_mm.algorithms.base import Algorithm, TeacherInput
from grada_mm.datasets.batch_inference import BatchInference, evaluating
from grada_mm.datasets.cache import Images
from grada_mm.datasets.splits import TrainingData
from grada_mm.models.classifier import Classifier
from grada_mm.structures import random_for


def student_features(algorithm: Algorithm, student: Classifier, images: Images, inference: BatchInference) -> Tensor:
    """`student` is the algorithm's, or its stored copy, in evaluation mode."""
    cached = algorithm.cached_features(images, inference)
    return inference(student.features, images) if cached is None else cached


def student_probabilities(student: Classifier, images: Images, inference: BatchInference) -> Tensor:
    with evaluating(student):
        return inference(student, images).softmax(1)


@dataclass(frozen=True)
class TeacherRunner:
    """Puts images to a teacher in batches that neither names, list order nor labels decide."""

    algorithm: Algorithm
    data: TrainingData
    inference: BatchInference
    batch_size: int
    seed: int

    def __call__(self, images: Images, episodes: int, order: np.ndarray | None = None) -> Tensor:
        """The teacher's probabilities after so many episodes. An `order` of rows replaces the shuffle."""
        if order is None:
            order = random_for(self.seed, 'groups', episodes).permutation(len(images))
        groups = np.split(order, range(self.batch_size, len(order), self.batch_size))
        with evaluating(self.algorithm):
            return self.algorithm.teach(TeacherInput(images, groups, self.data, self.inference, self.seed))

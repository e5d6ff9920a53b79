"""The numbers that decide the ensemble teacher's result."""

from dataclasses import dataclass, fields

from grada_mm.datasets.class_priors import ClassPrior
from grada_mm.errors import GradaError, require_number, require_whole

_POSITIVE = ('ridge', 'shrinkage', 'temperature', 'tolerance', 'prior_count', 'shot_weight')
_FRACTIONS = ('duplicate_similarity', 'min_familiarity', 'ood_quantile', 'ood_class_weight', 'ood_smoothing')


@dataclass(frozen=True)
class EnsembleConfig:
    """The keys of `model.teacher`. The symbols are those of docs/teacher.md."""

    class_prior: ClassPrior | None = None  # 'uniform', 'source', or a frequency for each class name; None estimates it
    restarts: int = 4  # of self-training, each from the source's logits under the latest class prior
    rounds: int = 3  # of self-training after each restart
    ridge: float = 0.6  # λ
    shrinkage: float = 0.1  # of the whitening
    temperature: float = 0.5  # τ, for scores whose root mean square is 1
    names_weight: float = 0.5  # α, of the zero-shot scores
    tolerance: float = 3.0  # points of accuracy gap for which an extractor's weight falls by a factor of e
    prior_count: float = 7.0  # a, the pseudo-count of each class in the estimate of the class prior
    min_confidence_gain: float | None = 0.02  # δ, over the uniform prior, that an estimated prior needs
    min_error_reduction: float = 0.2  # the fraction of the uniform prior's expected error that it must also remove
    shift_gain: float = 1.5  # γ, since soft labels understate the distance between classes
    concentration_ratio: float = 3.0  # of uncentered to centered margins, from which the target is not centered
    shot_weight: float = 4.0  # of a labelled target image, against 1 for any other
    override_exponent: float = 4.0  # κ, how fast the source loses weight when target labels contradict it
    duplicate_similarity: float = 0.9  # cosine of centered features from which two images are near duplicates
    neighbor_count: int = 5  # of OOD detection
    min_familiarity: float = 0.5  # of an image that is trained on
    ood_quantile: float = 0.8  # of the evidence, which maps to a familiarity of 1
    ood_class_weight: float = 0.85  # of the per-class quantile in that normalizer; protects low-scoring classes
    ood_smoothing: float = 0.67  # the weight of the neighbors' evidence
    max_images: int = 6000  # of each domain that the teacher is fitted to, unless `min_images_per_class` gives more
    min_images_per_class: int = 16
    cascade: float | None = 0.99  # agreement with the ensemble that an early exit needs; None runs every extractor

    def __post_init__(self) -> None:
        for field in fields(self):
            key, value = f'model.teacher.{field.name}', getattr(self, field.name)
            if field.type is int:
                require_whole(key, value, 1)
            elif field.type is float:
                require_number(key, value, 1 if field.name in _FRACTIONS else float('inf'))
            if field.name in _POSITIVE and not value:
                raise GradaError(f'{key} must be above 0, not {value!r}.')
        if self.min_confidence_gain is not None:
            require_number('model.teacher.min_confidence_gain', self.min_confidence_gain, 1)
        if self.cascade is not None and not (isinstance(self.cascade, float) and 0 < self.cascade < 1):
            raise GradaError(f'model.teacher.cascade must be None or lie between 0 and 1, not {self.cascade!r}.')

    def count_images_per_class(self, num_classes: int) -> int:
        """The most images of a class that the teacher is fitted to."""
        return max(self.max_images // num_classes, self.min_images_per_class)

"""The teacher's accuracy as its diagnostics predict it, without any target label."""

from grada_mm.teachers.ensemble.fitting import Diagnostics

# Median regression over the field suite's variants, by tools/benchmarks/field.py. docs/trust.md has the error.
COEFFICIENTS = {'confidence': 1.27, 'consensus': 0.68, 'purity': 0.10}
_INTERCEPT = -1.01
_MAX_ACCURACY = 0.99


def predict_teacher_accuracy(diagnostics: Diagnostics, num_classes: int) -> float:
    """A fraction between chance and 0.99."""
    value = _INTERCEPT + sum(weight * float(getattr(diagnostics, name)) for name, weight in COEFFICIENTS.items())
    return min(max(value, 1 / num_classes), _MAX_ACCURACY)

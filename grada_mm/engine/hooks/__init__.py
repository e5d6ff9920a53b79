"""Importing this package registers the hooks. One with a stock hook's name takes its place in our scope."""

from grada_mm.engine.hooks import (
    checkpoint,
    early_stopping,
    ema,
    evaluation,
    logging,
    pseudo_label,
    results,
    runtime_info,
    student_validation,
    trajectory,
)

__all__ = [
    'checkpoint',
    'early_stopping',
    'ema',
    'evaluation',
    'logging',
    'pseudo_label',
    'results',
    'runtime_info',
    'student_validation',
    'trajectory',
]

"""Optimiser wrappers, parameter groups and schedules. Importing this package registers them."""

from grada_mm.engine.optim import amp, constructor, schedulers

__all__ = ['amp', 'constructor', 'schedulers']

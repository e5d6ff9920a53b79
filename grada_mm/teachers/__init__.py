"""Teachers, and the selectors of their labels. Importing this package registers them."""

from grada_mm.teachers.base import Teacher
from grada_mm.teachers.ensemble import EnsembleTeacher
from grada_mm.teachers.network import NetworkTeacher
from grada_mm.teachers.selectors import Selector

__all__ = ['EnsembleTeacher', 'NetworkTeacher', 'Selector', 'Teacher']

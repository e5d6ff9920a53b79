"""GraDA+'s teacher. docs/teacher.md has its equations."""

from grada_mm.teachers.ensemble.alignment import DomainFeatures
from grada_mm.teachers.ensemble.config import EnsembleConfig
from grada_mm.teachers.ensemble.output import TeacherOutput
from grada_mm.teachers.ensemble.teacher import EnsembleTeacher

__all__ = ['DomainFeatures', 'EnsembleConfig', 'EnsembleTeacher', 'TeacherOutput']

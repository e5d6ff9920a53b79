"""All knowledge of devices: what the machine can do, and the settings that follow from it."""

from grada_mm.utils.cores import cpu_count
from grada_mm.utils.hardware.choices import Hardware, memory_format, place
from grada_mm.utils.hardware.gpus import usable_gpus

__all__ = ['Hardware', 'cpu_count', 'memory_format', 'place', 'usable_gpus']

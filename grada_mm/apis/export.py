"""Writing the student in a format that needs no grada-mm."""

from grada_mm.artifacts.files import PathLike
from grada_mm.errors import GradaError, unknown
from grada_mm.inference.library_export import LIBRARIES, export_for_library
from grada_mm.inference.onnx_export import Export, export_onnx


def export(
    run: PathLike, out: PathLike | None = None, int8: bool = False, images: PathLike | None = None, format: str = 'onnx'
) -> Export:
    """By default, ONNX goes into the run's folder, and another format into a subfolder of its name."""
    if format == 'onnx':
        return export_onnx(run, out, int8, images)
    if format not in LIBRARIES:
        raise unknown('format', format, ['onnx', *LIBRARIES])
    if int8:
        raise GradaError(f'--int8 quantises the ONNX model, and has no effect with --format {format}.')
    return export_for_library(format, run, out, images)

"""Writing the student as ONNX, checked against PyTorch."""

import json
import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from grada_mm.artifacts.files import PathLike, atomic_write, digest_file, stamp, write_json
from grada_mm.artifacts.models import StoredStudent
from grada_mm.artifacts.outputs import EXPORT_FILES
from grada_mm.artifacts.runs import RunFolder, read_arrays
from grada_mm.datasets.depth import fit_ranges
from grada_mm.datasets.images import centre_crop, decode, in_threads, measure_all
from grada_mm.datasets.readers.archives import on_disk
from grada_mm.errors import GradaError
from grada_mm.inference.deployed import Deployed
from grada_mm.inference.inferencer import image_paths
from grada_mm.inference.onnx_model import INPUT, OUTPUTS, OnnxModel
from grada_mm.models.backbones import use_fused_attention
from grada_mm.structures import random_for

CHECKED_IMAGES, CALIBRATION_IMAGES, INT8_CHECKED_IMAGES = 64, 128, 512
_CHECKED_PIXELS, _LEAST_CHECKED = 2**19, 8  # fewer large images, which each take long, show as much
TOLERANCE = 1e-3  # on probabilities
_CALIBRATION = 'calibration.'  # opens the names of its nodes
_STEPS = 'upright by EXIF, RGB on white, bicubic antialiased resize to resize x resize, centre crop; uint8 NHWC'


@dataclass(frozen=True)
class ExportedFile:
    path: str
    megabytes: float
    agreement: float  # with PyTorch's labels, in percent
    largest_difference: float
    images: int


@dataclass(frozen=True)
class Export:
    files: list[ExportedFile]

    def __str__(self) -> str:
        return '\n'.join(
            f'Wrote {file.path} ({file.megabytes:.1f} MB): '
            f'agrees with PyTorch on {file.agreement:.1f}% of {file.images} images'
            for file in self.files
        )


def export_onnx(
    run: PathLike, out: PathLike | None = None, int8: bool = False, images: PathLike | None = None
) -> Export:
    """Write student.onnx and, with `int8`, student.int8.onnx, calibrated on the run's target or on `images`."""
    stored = StoredStudent.read(run)
    deployed, home = Deployed(stored), RunFolder(run if Path(run).is_dir() else Path(run).parent)
    folder = RunFolder(out) if out else home
    folder.check_derived(EXPORT_FILES, home.path)
    pixels = sample_pixels(
        home, images, deployed.preprocessing, CALIBRATION_IMAGES + INT8_CHECKED_IMAGES if int8 else CHECKED_IMAGES
    )
    if pixels is None:
        if int8:
            raise GradaError(
                "--int8 calibrates on target images, and the run's are not there. Give some with --images."
            )
        pixels = random_for('export').integers(256, size=(8, *[deployed.preprocessing['crop']] * 2, 3), dtype=np.uint8)
    metadata = {key: str(value) for key, value in stamp('export').items()}
    metadata |= {
        key: json.dumps(getattr(stored.card, key)) for key in ('classes', 'weights', 'list_order', 'selected_by_labels')
    }
    metadata['familiarity_threshold'] = json.dumps(deployed.familiarity_threshold)
    metadata['preprocessing'] = json.dumps(deployed.preprocessing | {'steps': _STEPS})

    def write(model: onnx.ModelProto, path: Path, pixels: np.ndarray, tolerance: float) -> ExportedFile:
        onnx.helper.set_model_props(model, metadata)
        content = model.SerializeToString()
        batches = np.split(pixels, range(1, len(pixels), 32))  # of several sizes, to try the dynamic axis
        ours, theirs = (
            np.concatenate(list(map(run, batches))) for run in (deployed.probabilities, OnnxModel(content, path))
        )
        difference = float(np.abs(ours - theirs).max())
        if not difference <= tolerance:
            raise GradaError(
                f"The ONNX model's probabilities differ from PyTorch's by {difference:.3g}; it was not written."
            )
        with folder.writing(path), atomic_write(path) as file:
            file.write(content)
        agreement = 100 * float((ours.argmax(1) == theirs.argmax(1)).mean())
        return ExportedFile(str(path), len(content) / 1e6, agreement, difference, len(pixels))

    model, earlier = to_onnx(deployed), folder.onnx.is_file() and digest_file(folder.onnx)
    checked = np.clip(_CHECKED_PIXELS // pixels.shape[1] ** 2, _LEAST_CHECKED, CHECKED_IMAGES)
    files = [write(model, folder.onnx, pixels[:checked], TOLERANCE)]
    if digest_file(folder.onnx) != earlier:
        folder.remove([folder.onnx_int8.name])  # it was made from another model
    if int8:
        held_out = pixels[min(CALIBRATION_IMAGES, len(pixels) // 2) :]
        calibration = pixels[: max(1, len(pixels) - len(held_out))]
        files.append(write(_quantise(model, calibration), folder.onnx_int8, held_out, 1.0))
    of_own_student = folder.student.is_file() and Path(run).absolute() in (folder.path, folder.student)
    summary = {'files': list(map(asdict, files)), 'digests': folder.model_digests() if of_own_student else None}
    with folder.writing(folder.export_summary):
        write_json(folder.export_summary, stamp('export-summary') | summary)
    return Export(files)


def sample_pixels(
    run: RunFolder, images: PathLike | None, preprocessing: dict[str, Any], count: int
) -> np.ndarray | None:
    if images:
        paths = list(image_paths(images))
        if not paths:
            raise GradaError(f'{images} holds no images.')
    else:
        paths = read_arrays(run.evaluation, 'evaluation')['paths'].tolist() if run.evaluation.is_file() else []
    chosen = [
        paths[row]
        for row in random_for('export').permutation(len(paths))[:count]
        if Path(on_disk(paths[row])).is_file()
    ]
    ranges = fit_ranges(measure_all(chosen)) | preprocessing['pixel_range']
    decoded = list(in_threads(lambda path: decode(path, preprocessing['resize'], ranges), chosen))
    return centre_crop(np.stack(decoded), preprocessing['crop']) if decoded else None


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter and the quantiser give advice that does not apply here."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            yield
    finally:
        logging.disable(previous)


def to_onnx(deployed: Deployed) -> onnx.ModelProto:
    crop = deployed.preprocessing['crop']
    use_fused_attention(deployed, False)  # the same graph from any machine
    with _quietly():
        program: Any = torch.onnx.export(
            deployed,
            (torch.zeros(2, crop, crop, 3, dtype=torch.uint8),),
            input_names=[INPUT],
            output_names=OUTPUTS,
            dynamic_shapes=({0: 'batch'},),
            dynamo=True,
            verbose=False,
        )
    model: onnx.ModelProto = program.model_proto
    for node in model.graph.node:
        if any('calibration' in entry.value for entry in node.metadata_props if entry.key == 'namespace'):
            node.name = _CALIBRATION + node.name
        del node.metadata_props[:]  # stack traces, with the paths of the machine that exported
    return model


def _after_features(model: onnx.ModelProto) -> list[str]:
    """The nodes of the head and of the calibration."""
    names, values = [], set[str]()
    for node in model.graph.node:
        if node.name.startswith(_CALIBRATION) or any('.head.' in name or name in values for name in node.input):
            names.append(node.name)
            values.update(node.output)
    return names


def _quantise(model: onnx.ModelProto, pixels: np.ndarray) -> onnx.ModelProto:
    """Static, per channel. The head stays in floats: its temperature would magnify every rounding."""
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        batches = iter(np.split(pixels, range(16, len(pixels), 16)))

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({INPUT: batch} for batch in self.batches), None)

    with tempfile.TemporaryDirectory() as scratch, _quietly():
        before, after = Path(scratch, 'before.onnx'), Path(scratch, 'after.onnx')
        onnx.save(model, before)
        quantization.quantize_static(
            before,
            after,
            Calibration(),
            op_types_to_quantize=['Conv', 'Gemm', 'MatMul', 'Relu', 'Add', 'MaxPool'],
            nodes_to_exclude=_after_features(model),
            per_channel=True,
            reduce_range=True,  # 7-bit weights do not overflow on processors without VNNI
            activation_type=quantization.QuantType.QUInt8,
        )
        return onnx.load(after)

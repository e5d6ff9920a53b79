"""Classifying images with a stored or exported student."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from grada_mm.artifacts.files import PathLike, flag_of, read_json
from grada_mm.artifacts.migrations import VERSION_1_PIXEL_RANGE
from grada_mm.artifacts.runs import RunFolder
from grada_mm.datasets.arrays import as_picture, is_array
from grada_mm.datasets.depth import Extent, Ranges, fit_ranges, parse_ranges
from grada_mm.datasets.images import (
    ImageFile,
    Picture,
    UnreadableImage,
    centre_crop,
    decode,
    in_threads,
    measure_all,
    to_pixels,
)
from grada_mm.datasets.listing import is_image, walk_images
from grada_mm.datasets.readers import Hints, read_images
from grada_mm.datasets.readers.memory import as_places, is_frame
from grada_mm.errors import GradaError
from grada_mm.utils import nvidia

Input = Any  # a path, a file's bytes, a PIL image, an array, a tensor or a DataFrame
BATCH_SIZE = 32
_LOOK_AHEAD = 64  # the images that are measured at a time


@dataclass(frozen=True)
class Prediction:
    scores: np.ndarray
    familiarity: float
    is_unfamiliar: bool

    @property
    def label(self) -> int:
        return int(self.scores.argmax())

    @property
    def confidence(self) -> float:
        return float(self.scores.max())


def image_paths(where: PathLike, path_column: str | None = None) -> Iterable[str]:
    """An image, the images of a table or archive, or those of a folder as they are found."""
    path = os.path.abspath(os.path.expanduser(where))
    if os.path.isdir(path):
        return walk_images(path)
    if is_image(path):
        return [path]
    hints = Hints(path_column=path_column)
    paths = read_images(path, hints).paths
    if path_column and not hints.used:
        raise GradaError(f'{where} has no column {path_column!r}.')
    return paths


def is_single(inputs: Input) -> bool:
    is_one_array = is_array(inputs) and inputs.ndim < 4 and getattr(inputs.dtype, 'kind', '') not in ('O', 'U')
    is_file = isinstance(inputs, str | os.PathLike | bytes | bytearray | io.IOBase)
    return is_one_array or is_file or is_frame(inputs) or not isinstance(inputs, Iterable)


def _images(inputs: Iterable[Input], path_column: str | None) -> Iterator[ImageFile | Picture]:
    for item in inputs:
        if is_frame(item):
            item = as_places(item, 'images', Hints(path_column=path_column))
        if isinstance(item, str | os.PathLike):
            yield from image_paths(item, path_column)
        elif isinstance(item, io.IOBase):
            item.seek(0)
            yield item.read()
        else:
            yield bytes(item) if isinstance(item, bytes | bytearray) else as_picture(item)


def _is_current(run: RunFolder) -> bool:
    """Whether a run's ONNX file was exported from the student that is there now."""
    recorded = read_json(run.export_summary, 'export-summary') if run.export_summary.is_file() else {}
    return recorded.get('digests') == run.model_digests()


class Inferencer:
    """Like MMPretrain's ImageClassificationInferencer. `model` is a run folder, a checkpoint, a student or an export.

    >>> Inferencer('run')('cat.jpg')[0]['pred_class']
    """

    def __init__(self, model: PathLike, device: str | None = None, pixel_range: Sequence[float] | None = None) -> None:
        path, run = Path(model), RunFolder(model)
        on_cpu = device == 'cpu' or (device is None and not nvidia.has_driver())
        if run.onnx.is_file() and (not run.student.is_file() or (on_cpu and _is_current(run))):
            path = run.onnx  # starts several times as fast as PyTorch
        self._model: Any
        if path.suffix == '.onnx':
            from grada_mm.inference.onnx_model import OnnxModel

            self._model = OnnxModel(path.read_bytes(), path)
            if self._model.version == 1:
                self._model.preprocessing['pixel_range'] = VERSION_1_PIXEL_RANGE
        else:
            from grada_mm.artifacts.models import StoredStudent
            from grada_mm.inference.deployed import Deployed
            from grada_mm.utils.hardware import Hardware, place

            self._model = place(Deployed(StoredStudent.read(path)), device or Hardware().device)
        self.classes: list[str] = self._model.classes
        self.preprocessing: dict[str, Any] = self._model.preprocessing
        self.pixel_range = parse_ranges(self.preprocessing['pixel_range']) | parse_ranges(pixel_range)

    def __call__(
        self, inputs: Input | Iterable[Input], batch_size: int = BATCH_SIZE, return_datasamples: bool = False
    ) -> list[Any]:
        """A dict, or a DataSample, for each image. An input is a path, bytes, a PIL image, an array or a tensor."""
        results = []
        for item, found in self.predictions(inputs, batch_size):
            assert found is not None
            result = {'pred_scores': found.scores, 'pred_label': found.label, 'pred_score': found.confidence}
            result |= {'pred_class': self.classes[found.label], 'path': item if isinstance(item, str) else None}
            result |= {'familiarity': found.familiarity, 'flag': flag_of(found.confidence, found.is_unfamiliar)}
            results.append(_data_sample(result) if return_datasamples else result)
        return results

    def stream(
        self, inputs: Input, batch_size: int | None = None, skip_bad: bool = False, path_column: str | None = None
    ) -> Iterator[tuple[Input, np.ndarray | None]]:
        """Each image with its probabilities. With `skip_bad`, None for an unreadable one.

        Inputs without a length, such as a camera's frames, are never read ahead, and by default go one at a time.
        """
        for item, found in self.predictions(inputs, batch_size, skip_bad, path_column):
            yield item, None if found is None else found.scores

    def predictions(
        self, inputs: Input, batch_size: int | None = None, skip_bad: bool = False, path_column: str | None = None
    ) -> Iterator[tuple[Input, Prediction | None]]:
        """As `stream`, with all that the model says of an image."""
        size = self.preprocessing['resize']

        def read(entry: tuple[ImageFile | Picture, Ranges]) -> tuple[Input, np.ndarray | None]:
            item, ranges = entry
            to_array: Any = decode if isinstance(item, str | bytes) else to_pixels
            try:
                return item, to_array(item, size, ranges)
            except (UnreadableImage, ValueError) as error:
                if skip_bad:
                    return item, None
                if isinstance(error, GradaError):
                    raise
                raise GradaError(f'Cannot read an image: {error}.') from None

        inputs = [inputs] if is_single(inputs) else inputs
        batches: Iterator[Sequence[tuple[Input, np.ndarray | None]]]
        if isinstance(inputs, Sized):
            entries = self._with_ranges(inputs, path_column, _LOOK_AHEAD)
            batches = batched(in_threads(read, entries), batch_size or BATCH_SIZE, strict=False)
        else:
            entries = self._with_ranges(inputs, path_column, batch_size or 1)
            batches = (tuple(in_threads(read, group)) for group in batched(entries, batch_size or 1, strict=False))
        for batch in batches:
            good = [pixels for _, pixels in batch if pixels is not None]
            found = iter(self._predict(np.stack(good)) if good else ())
            yield from ((item, None if pixels is None else next(found)) for item, pixels in batch)

    def _predict(self, pixels: np.ndarray) -> list[Prediction]:
        outputs = self._model.run(centre_crop(pixels, self.preprocessing['crop']))
        return [
            Prediction(scores, float(familiarity), bool(familiarity < self._model.familiarity_threshold))
            for scores, familiarity in zip(*outputs, strict=True)
        ]

    def _with_ranges(self, inputs: Any, path_column: str | None, look_ahead: int) -> Iterator[tuple[Any, Ranges]]:
        """Deep images that the model has no range for share one, measured over all the inputs.

        Inputs without a length may never end, so their range is that of the images so far.
        """
        seen: set[Extent | None] = set()

        @cache
        def of_all() -> Ranges:
            return fit_ranges(measure_all(_images(inputs, path_column)))

        for group in batched(_images(inputs, path_column), look_ahead, strict=False):
            extents = {extent for extent in measure_all(group) if extent and extent.kind not in self.pixel_range}
            if not isinstance(inputs, Sized):
                seen |= extents
                measured = fit_ranges(seen)
            else:
                measured = of_all() if extents else {}
            yield from ((item, measured | self.pixel_range) for item in group)


def _data_sample(result: dict[str, Any]) -> Any:
    from mmpretrain.structures import DataSample

    described = {key: result[key] for key in ('pred_class', 'familiarity', 'flag')}
    sample = DataSample(metainfo={'img_path': result['path']} | described)
    return sample.set_pred_score(result['pred_scores']).set_pred_label(result['pred_label'])

"""An exported student, run by onnxruntime without PyTorch."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from grada_mm.artifacts.files import check_stamp
from grada_mm.errors import GradaError
from grada_mm.utils import cores

INPUT, OUTPUTS = 'images', ['probabilities', 'familiarity']
_BULK_IMAGES, _BULK_BATCH = 256, 16  # from which a second session earns back its start


def _session(content: bytes) -> onnxruntime.InferenceSession:
    """From bytes, so that the model cannot name other files to read."""
    options = onnxruntime.SessionOptions()
    # Images are decoded meanwhile: its threads then rest between batches, and share a layer in smaller pieces.
    options.add_session_config_entry('session.force_spinning_stop', '1')
    options.add_session_config_entry('session.dynamic_block_base', '4')
    if (allowed := cores.cpu_count()) < (os.cpu_count() or 1):  # it would start a thread for each of the host's
        options.intra_op_num_threads = allowed
    return onnxruntime.InferenceSession(content, options, providers=['CPUExecutionProvider'])


class OnnxModel:
    """From uint8 RGB images shaped (N, crop, crop, 3) to class probabilities and familiarity."""

    def __init__(self, content: bytes, origin: Path) -> None:
        self._content, self._images_run = content, 0
        try:
            self._session = _session(content)
            metadata = self._session.get_modelmeta().custom_metadata_map
            check_stamp(
                {'format': metadata.get('format'), 'version': int(metadata.get('version', 0))}, origin, 'export'
            )
            self.classes: list[str] = json.loads(metadata['classes'])
            self.preprocessing: dict[str, Any] = json.loads(metadata['preprocessing'])
            self.familiarity_threshold = float(metadata.get('familiarity_threshold', 0))
            self.version = int(metadata['version'])
        except GradaError:
            raise
        except Exception as error:  # onnxruntime's errors share no base
            raise GradaError(f'{origin} is truncated, damaged or not a grada-mm export.') from error

    @cached_property
    def _bulk_session(self) -> onnxruntime.InferenceSession:
        from grada_mm.inference.onnx_winograd import with_winograd

        faster = with_winograd(self._content)
        return _session(faster) if faster else self._session

    def run(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Version 1 has no second output, and its confidence stands in."""
        self._images_run += len(pixels)
        is_bulk = self._images_run > _BULK_IMAGES and len(pixels) >= _BULK_BATCH
        probabilities, *familiarity = (self._bulk_session if is_bulk else self._session).run(None, {INPUT: pixels})
        return probabilities, familiarity[0] if familiarity else probabilities.max(1)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self.run(pixels)[0]

"""A table of predictions for images in any form."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from grada_mm.artifacts.files import PathLike, write_predictions
from grada_mm.artifacts.outputs import check_file
from grada_mm.datasets.images import UnreadableImage
from grada_mm.datasets.listing import walk_files
from grada_mm.datasets.readers.folders import no_images
from grada_mm.errors import GradaError, abridged
from grada_mm.inference.inferencer import BATCH_SIZE, Inferencer, Input, is_single
from grada_mm.utils.console import track


def predict(
    model: PathLike,
    images: Input,
    out: PathLike,
    skip_bad: bool = False,
    pixel_range: Sequence[float] | None = None,
    path_column: str | None = None,
) -> Path:
    """Write `path,label,confidence,flag` for images in any form. Memory does not grow with a folder."""
    images = images if is_single(images) else list(images)
    places = [
        item for item in (images if isinstance(images, list) else [images]) if isinstance(item, str | os.PathLike)
    ]
    check_file(out, [model, *places])
    inferencer = Inferencer(model, pixel_range=pixel_range)

    def rows() -> Iterator[tuple[str, str, float | None, bool]]:
        path = None
        try:
            for path, found in track(inferencer.predictions(images, BATCH_SIZE, skip_bad, path_column), 'Predicting'):
                if found is None:
                    yield str(path), '', None, False
                else:
                    yield str(path), inferencer.classes[found.label], found.confidence, found.is_unfamiliar
        except UnreadableImage as error:
            raise GradaError(f'{error} To go on past such files, add --skip-bad.') from error
        if path is None:
            raise no_images(abridged(places), [file for place in places for file in walk_files(str(place))])

    write_predictions(out, rows())
    return Path(out)

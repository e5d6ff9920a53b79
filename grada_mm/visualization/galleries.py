"""The surest and least sure images of each predicted class."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from grada_mm.datasets.images import UnreadableImage, decode, in_threads
from grada_mm.visualization.figures import shown_classes
from grada_mm.visualization.record import Record

PER_SIDE, SIZE = 4, 80


@dataclass(frozen=True)
class Thumbnail:
    path: str
    confidence: float
    jpeg: bytes


@dataclass(frozen=True)
class Gallery:
    name: str
    images: int
    surest: list[Thumbnail]
    least_sure: list[Thumbnail]


def thumbnail(path: str, record: Record) -> bytes | None:
    """As JPEG, or None if the image is no longer there."""
    try:
        pixels = decode(path, SIZE, record.metrics.get('pixel_range'))
    except UnreadableImage:
        return None
    Image.fromarray(pixels).save(buffer := io.BytesIO(), 'JPEG', quality=80)
    return buffer.getvalue()


def galleries(record: Record) -> list[Gallery]:
    def thumbnails(rows: np.ndarray) -> list[Thumbnail]:
        found = []
        for path, confidence in zip(record.paths[rows].tolist(), record.confidence[rows].tolist(), strict=True):
            if jpeg := thumbnail(path, record):
                found.append(Thumbnail(path, confidence, jpeg))
        return found

    order = np.argsort(record.confidence, kind='stable')

    def gallery(label: int) -> Gallery:
        rows = order[record.student[order] == label]
        low, high = np.array_split(rows, 2)
        return Gallery(record.classes[label], len(rows), thumbnails(high[::-1][:PER_SIDE]), thumbnails(low[:PER_SIDE]))

    return [found for found in in_threads(gallery, shown_classes(record), per_task=1) if found.least_sure]

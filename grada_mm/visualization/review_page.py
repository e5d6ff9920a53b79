"""The page on which a user labels images. It is one offline file, and saves the filled to_label.csv."""

import io
import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import xxhash
from jinja2 import Environment, PackageLoader, StrictUndefined

from grada_mm.artifacts.files import guard, readable
from grada_mm.datasets.classes import NONE_OF_THESE
from grada_mm.datasets.depth import Ranges, fit_ranges, parse_ranges
from grada_mm.datasets.images import UnreadableImage, in_threads, measure_all, preview
from grada_mm.utils.console import track
from grada_mm.visualization.fonts import font_face

COLUMNS = ('path', 'label', 'suggestion', 'reason')

# Pictures shrink as they grow in number, so that the page stays quick to open.
_IMAGE_SIDES, _IMAGE_PIXELS = (256, 768), 100_000_000
_EXAMPLE_SIDES, _EXAMPLE_PIXELS = (64, 160), 10_000_000
_EXAMPLES_PER_CLASS, _EXAMPLES_IN_ALL = 3, 3000


@dataclass(frozen=True)
class ReviewItem:
    """An image to label, with the model's likeliest class and its next likeliest."""

    path: str
    suggestion: str
    reason: str
    alternatives: tuple[str, ...] = ()


def review_rows(items: Sequence[ReviewItem]) -> list[tuple[str, str, str, str]]:
    """The rows of to_label.csv, under `COLUMNS`."""
    return [(item.path, '', item.suggestion, item.reason) for item in items]


def render_review(items: Sequence[ReviewItem], examples: Mapping[str, Sequence[str]], pixel_range: Any) -> bytes:
    """review.html. `examples` has a few source images for every class; `pixel_range` is the model's."""
    data = {
        'columns': COLUMNS,
        'none': NONE_OF_THESE,
        'classes': _classes(examples),
        'items': _items(items, list(examples), parse_ranges(pixel_range)),
    }
    texts = [*examples, *(item.path for item in items)]
    environment = Environment(
        loader=PackageLoader('grada_mm.visualization', '.'), autoescape=True, undefined=StrictUndefined
    )
    template = environment.get_template('review.html.jinja')
    return template.render(data=data, key=_progress_key(data), font=font_face(readable(''.join(texts)))).encode()


def _items(items: Sequence[ReviewItem], classes: Sequence[str], ranges: Ranges) -> list[dict[str, Any]]:
    numbers = {name: number for number, name in enumerate(classes)}
    pictures = _pictures([item.path for item in items], _side(len(items), _IMAGE_PIXELS, _IMAGE_SIDES), ranges)
    return [
        {
            'path': readable(item.path),
            'reason': readable(item.reason),
            'suggestion': numbers.get(item.suggestion),
            'alternatives': [numbers[name] for name in item.alternatives if name in numbers],
            'picture': pictures[item.path],
            'cells': list(map(_cell, row)),
        }
        for item, row in zip(items, review_rows(items), strict=True)
    ]


def _classes(examples: Mapping[str, Sequence[str]]) -> list[dict[str, Any]]:
    per_class = min(_EXAMPLES_PER_CLASS, max(1, _EXAMPLES_IN_ALL // len(examples)))
    shown = {name: files[:per_class] for name, files in examples.items()}
    paths = [path for files in shown.values() for path in files]
    ranges = fit_ranges(measure_all(paths))  # the model's range is the target's, which may not suit the source
    pictures = _pictures(paths, _side(len(paths), _EXAMPLE_PIXELS, _EXAMPLE_SIDES), ranges)
    return [
        {'name': readable(name), 'cell': _cell(name), 'examples': [pictures[path] for path in files if pictures[path]]}
        for name, files in shown.items()
    ]


def _side(count: int, pixels: int, limits: tuple[int, int]) -> int:
    """The side at which `count` pictures hold `pixels` in all."""
    least, most = limits
    return max(least, min(most, int((pixels / max(1, count)) ** 0.5)))


def _pictures(paths: Sequence[str], side: int, ranges: Ranges) -> dict[str, str | None]:
    """Each image as a data URL, or None if it cannot be read."""

    def embedded(path: str) -> str | None:
        try:
            image = preview(path, side, ranges)
        except UnreadableImage:
            return None
        is_tiny = max(image.size) < _EXAMPLE_SIDES[0]  # shown enlarged, and so would its artefacts be
        image.save(content := io.BytesIO(), 'WEBP', lossless=is_tiny, quality=80, method=2)
        return f'data:image/webp;base64,{b64encode(content.getvalue()).decode()}'

    return dict(zip(paths, track(in_threads(embedded, paths), 'Embedding images', len(paths)), strict=True))


def _cell(text: str) -> str:
    """Text as `write_csv` stores it, before quoting."""
    return guard(readable(text))


def _progress_key(data: dict[str, Any]) -> str:
    """Browsers give all local files one store, so progress is filed under the images and classes that it is about."""
    images = [(item['path'], item['picture']) for item in data['items']]
    names = [entry['name'] for entry in data['classes']]
    return 'grada-mm/review/' + xxhash.xxh3_128_hexdigest(json.dumps([images, names]).encode())

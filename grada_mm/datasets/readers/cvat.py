"""The annotations.xml of "CVAT for images", whose tags are the classes."""

from pathlib import Path
from xml.etree import ElementTree

from grada_mm.datasets.listing import Listing
from grada_mm.datasets.readers.base import Hints
from grada_mm.datasets.readers.exports import one_label
from grada_mm.datasets.readers.records import table_of
from grada_mm.datasets.readers.tables import read_text, to_listing
from grada_mm.errors import GradaError


def accepts(path: Path) -> bool:
    return path.suffix.lower() == '.xml'


def read(path: Path, hints: Hints) -> Listing:
    try:
        images = ElementTree.fromstring(read_text(path)).findall('image')
    except ElementTree.ParseError as error:
        raise GradaError(f'{path} is not valid XML: {error}.') from error
    records = []
    for image in images:
        tags = [tag.get('label', '') for tag in image.findall('tag')]
        records.append({'path': image.get('name'), 'label': one_label(tags, f'In {path}, {image.get("name")}')})
    return to_listing(table_of(path, records), hints)

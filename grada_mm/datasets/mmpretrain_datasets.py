"""One of MMPretrain's datasets as an input: its images and their class names."""

import io
from typing import Any

import numpy as np
import xxhash
from mmengine import DATASETS, DefaultScope
from PIL import Image

from grada_mm.artifacts.files import atomic_write, cache_folder
from grada_mm.errors import GradaError, unknown
from grada_mm.registry import MMPRETRAIN
from grada_mm.utils import compat


def is_dataset(given: Any) -> bool:
    """A dataset's config, or the dataset itself."""
    return (isinstance(given, dict) and 'type' in given) or hasattr(given, 'get_data_info')


def records_of(given: Any, key: str) -> list[dict[str, str]]:
    """A `path` and a `label` for each image. `key` names the setting in messages."""
    dataset = _build(given, key) if isinstance(given, dict) else given
    classes, records = dataset.metainfo.get('classes'), []
    for index in range(len(dataset)):
        sample = dataset.get_data_info(index)
        number = sample.get('gt_label', -1)
        if np.size(number) != 1:
            raise GradaError(f'{key} has several labels for an image. Only single labels can be learnt.')
        number = np.asarray(number).item()
        label = '' if number < 0 else str(classes[number] if classes else number)
        records.append({'path': sample.get('img_path') or _saved(sample['img']), 'label': label})
    return records


def _build(config: dict[str, Any], key: str) -> Any:
    compat.import_mmpretrain('datasets')
    known = [*DATASETS.children['mmpretrain'].module_dict, *DATASETS.module_dict]
    name = config['type'].removeprefix(MMPRETRAIN)
    if name not in known:
        raise unknown('dataset', name, known)
    if config.get('pipeline'):
        raise GradaError(f'{key}.pipeline would have no effect. Give it as train_dataloader.pipeline.')
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        try:
            return DATASETS.build({**config, 'type': name})
        except (AssertionError, KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
            raise GradaError(f'{key} cannot be read as a {name}: {error}') from error


def _saved(pixels: np.ndarray) -> str:
    """A dataset such as CIFAR holds its images in memory, in RGB. Each becomes a file in the cache."""
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, 'PNG')
    digest = xxhash.xxh3_128_hexdigest(content.getvalue())
    file = cache_folder('tables') / 'images' / f'{digest}.png'
    if not file.is_file():
        with atomic_write(file) as out:
            out.write(content.getvalue())
    return str(file)

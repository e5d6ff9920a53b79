"""The JSON of annotation tools and frameworks, as flat records. Each function gives None for another tool's."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from grada_mm.errors import GradaError, abridged

Record = dict[str, Any]


def one_label(labels: Iterable[object], image: object) -> str:
    """The class that the marks on an image agree on."""
    distinct = sorted(set(map(str, labels)))
    if len(distinct) > 1:
        raise GradaError(f'{image} is marked as {abridged(distinct, 3, " and ")}, but an image has one class.')
    return distinct[0] if distinct else ''


def _label_studio(content: Any) -> list[Record] | None:
    """Cancelled annotations and a model's predictions are not labels."""
    if not isinstance(content, list) or not all(isinstance(task, dict) and 'data' in task for task in content):
        return None
    records = []
    for task in content:
        kept = [annotation for annotation in task.get('annotations') or () if not annotation.get('was_cancelled')]
        results = [result for annotation in kept for result in annotation.get('result') or ()]
        choices = [choice for result in results for choice in result.get('value', {}).get('choices', ())]
        records.append(task['data'] | {'label': one_label(choices, abridged(list(task['data'].values()), 1))})
    return records


def _mmengine(content: Any) -> list[Record] | None:
    if not _has(content, 'data_list'):
        return None
    names = dict(enumerate(content.get('metainfo', {}).get('classes') or ()))
    records = []
    for record in content['data_list']:
        given = record.get('gt_label', [])
        labels = [names.get(label, label) for label in (given if isinstance(given, list) else [given])]
        records.append(record | {'gt_label': one_label(labels, record.get('img_path'))})
    return records


def _coco(content: Any) -> list[Record] | None:
    if not _has(content, 'images', 'annotations', 'categories'):
        return None
    names = {category['id']: category['name'] for category in content['categories']}
    marks = defaultdict(list)
    for annotation in content['annotations']:
        marks[annotation['image_id']].append(names[annotation['category_id']])
    return [_record(image['file_name'], marks[image['id']]) for image in content['images']]


def _datumaro(content: Any) -> list[Record] | None:
    if not _has(content, 'items', 'categories'):
        return None
    names = [label['name'] for label in content['categories']['label']['labels']]
    records = []
    for item in content['items']:
        tags = [names[mark['label_id']] for mark in item.get('annotations', ()) if mark['type'] == 'label']
        records.append(_record(item.get('image', {}).get('path') or item['id'], tags))
    return records


def _has(content: Any, *keys: str) -> bool:
    return isinstance(content, dict) and all(key in content for key in keys)


def _record(path: str, labels: list[str]) -> Record:
    return {'path': path, 'label': one_label(labels, path)}


EXPORTS = (_label_studio, _mmengine, _coco, _datumaro)

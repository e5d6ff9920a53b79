"""Holds the target's labels, and returns only scores."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from grada_mm import __version__
from grada_mm.artifacts.card import ModelCard
from grada_mm.artifacts.results import RunResult, Scores
from grada_mm.datasets.checks import named_splits
from grada_mm.datasets.splits import Split, TaskData
from grada_mm.errors import GradaError, unknown
from grada_mm.evaluation.metrics import OPEN_SET_SCORES, open_set_scores
from grada_mm.evaluation.open_set import is_unknown
from grada_mm.registry import METRICS, MMPRETRAIN
from grada_mm.structures import NO_LABEL
from grada_mm.utils import compat

if TYPE_CHECKING:
    from torch import Tensor

# Each way in which the target's labels may have reached a model, by the key that records it.
MARKS = {
    'list_order': '[list order: labels may have leaked through the batches]',
    'selected_by_labels': '[selected by target labels: the scores are optimistic]',
}
_ALWAYS = {'accuracy': 'Accuracy', 'mean_class_accuracy': 'MeanClassAccuracy'}  # reports and tables need these
_LIBRARIES = ('torch', 'torchvision', 'timm', 'mmengine', 'mmpretrain', 'open_clip_torch', 'numpy', 'pillow')


def percent(score: float | None) -> str:
    return 'unknown' if score is None else f'{score:.2f}%'


def marks(results: Mapping[str, Any]) -> list[str]:
    return [mark for key, mark in MARKS.items() if results.get(key)]


def metric_types(with_mmpretrain: bool) -> dict[str, type]:
    """The metrics that a config may name. It may be a stored one, so none that writes files or runs a model."""
    METRICS.import_from_location()
    shared = METRICS.root.module_dict
    known = {name: kind for name, kind in shared.items() if not kind.__module__.startswith('mmengine.')}
    known |= METRICS.module_dict
    if with_mmpretrain:
        compat.import_mmpretrain('evaluation')
        for name, kind in METRICS.root.children['mmpretrain'].module_dict.items():
            if kind.__module__.endswith(('.single_label', '.multi_label')):
                known[MMPRETRAIN + name] = kind
    return known


def _computed(metric: Any, samples: list[dict[str, Any]]) -> dict[str, Any]:
    try:
        metric.process(None, samples)
        return metric.compute_metrics(metric.results)
    except ValueError as error:  # such as a top-5 accuracy of three classes
        raise GradaError(f'The metric {type(metric).__name__} failed: {error}') from error
    finally:
        metric.results.clear()


class Evaluator:
    """Feeds MMEngine's metrics. Every rank holds all the predictions, so none are collected."""

    def __init__(self, data: TaskData, metrics: Sequence[dict[str, Any]] | dict[str, Any]) -> None:
        self.data = data
        configs = [metrics] if isinstance(metrics, dict) else list(metrics)
        configs += [{'type': kind} for kind in _ALWAYS.values() if {'type': kind} not in configs]
        self.metrics = [self._build(config) for config in configs]

    def _build(self, config: dict[str, Any]) -> Any:
        arguments = dict(config)
        name = arguments.pop('type')
        known = metric_types(str(name).startswith(MMPRETRAIN))
        if name not in known:
            raise unknown('metric', name, known)
        metric = known[name](**arguments)
        metric.dataset_meta = {'classes': self.data.classes}
        return metric

    @property
    def has_labels(self) -> bool:
        return bool((self.data.test.labels != NO_LABEL).any())

    def score(self, probabilities: Tensor, prefix: str = '') -> Scores:
        """Every metric, over those images of the test split that have a label, and an open target's scores."""
        scores: Scores = {prefix + name: value for name, value in self._open_set_scores(probabilities).items()}
        if not self.has_labels:
            return scores | {prefix + name: None for name in _ALWAYS}
        samples = self._samples(probabilities)
        for metric in self.metrics:
            for name, value in _computed(metric, samples).items():
                key = f'{metric.prefix}/{name}' if metric.prefix else name
                scores[prefix + key] = value.tolist() if hasattr(value, 'tolist') else value
        return scores

    def called_unknown(self, probabilities: Tensor) -> np.ndarray:
        """The images that a network rejects: none, unless the target is open. No label has a say."""
        task = self.data.task
        if not task.open_set:
            return np.zeros(len(probabilities), dtype=bool)
        return is_unknown(probabilities.float().cpu().numpy(), task.unknown_entropy)

    def _open_set_scores(self, probabilities: Tensor) -> Scores:
        if not self.data.task.open_set:
            return {}
        test = self.data.test
        predictions = np.where(self.called_unknown(probabilities), NO_LABEL, probabilities.argmax(1).cpu().numpy())
        return open_set_scores(predictions[self._is_scored(test)], test.labels[self._is_scored(test)])

    def _is_scored(self, split: Split) -> np.ndarray:
        return (split.labels != NO_LABEL) | self.data.is_unknown(split)

    def _samples(self, probabilities: Tensor) -> list[dict[str, Any]]:
        """The fields of MMPretrain's DataSample."""
        rows = np.flatnonzero(self.data.test.labels != NO_LABEL)
        predicted = probabilities.argmax(1, keepdim=True)
        labels = predicted.new_tensor(self.data.test.labels)[:, None]
        return [
            {'pred_score': probabilities[row], 'pred_label': predicted[row], 'gt_label': labels[row]}
            for row in rows.tolist()
        ]

    def pseudo_label_accuracy(self, pseudo_labels: np.ndarray) -> float | None:
        labels = self.data.target.labels
        known = (pseudo_labels != NO_LABEL) & self._is_scored(self.data.target)
        return 100 * float((pseudo_labels[known] == labels[known]).mean()) if known.any() else None

    def result(self, scores: Scores, card: ModelCard) -> RunResult:
        data, task = self.data, self.data.task
        splits = {
            name: {'images': len(split), 'digest': split.images.digest} for name, split in named_splits(data).items()
        }
        return RunResult(
            scores=scores,
            metric=task.metric,
            scored_images=int(self._is_scored(data.test).sum()),
            list_order=task.list_order or card.list_order,
            selected_by_labels=card.selected_by_labels,
            task={key: getattr(task, key) for key in ('benchmark', 'source', 'target', 'shots')} | task.settings,
            shots_origin=data.shots_origin,
            seed=card.seed,
            weights=card.weights,
            splits=splits,
            pixel_range=data.pixel_range,
            skipped_images=len(data.skipped),
            versions={'grada-mm': __version__} | {name: version(name) for name in _LIBRARIES},
        )


def summary(results: dict[str, Any]) -> str:
    """A metrics.json on one line."""
    network = results.get('network', 'student')
    parts = [f'{network} {key} {percent(results[key])}' for key in (*OPEN_SET_SCORES, *_ALWAYS) if key in results]
    key = f'teacher_{results["metric"]}'
    parts += [f'teacher {results["metric"]} {percent(results[key])}'] if key in results and network == 'student' else []
    return '  '.join([*parts, f'({results["scored_images"]:,} images scored)', *marks(results)])

"""How an algorithm that MMEngine's Runner builds learns its sizes."""

from typing import Any

from mmengine.model import BaseDataPreprocessor

from grada_mm.datasets.task import Task
from grada_mm.registry import DATASETS, MODELS, build_registered


@MODELS.register_module()
class TaskPreprocessor(BaseDataPreprocessor):
    """Carries the number of classes, as MMPretrain's preprocessor does. Each classifier normalises its own input."""

    def __init__(self, task: dict[str, Any], loader: dict[str, Any]) -> None:
        super().__init__()
        resolved = Task.resolve(task)
        dataset = build_registered(DATASETS, {'type': resolved.dataset, 'task': resolved})
        self.num_classes, self.crop = len(dataset.listings().classes), loader['crop']

"""How much a teacher's score depends on who shares a batch."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from grada_mm.apis.stored import reload_data, teacher_of
from grada_mm.artifacts.files import PathLike, stamp, write_json
from grada_mm.artifacts.models import Checkpoint
from grada_mm.artifacts.runs import RunFolder
from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.cache import Images
from grada_mm.evaluation.evaluator import Evaluator, marks, percent
from grada_mm.structures import NO_LABEL
from grada_mm.utils.hardware import Hardware


@dataclass(frozen=True)
class _SinglePass(BatchInference):
    """A backbone's features do not depend on the grouping, so one pass serves every order."""

    outputs: dict[Any, Tensor] = field(default_factory=dict)

    def __call__(self, network: Any, images: Images) -> Tensor:
        key = (network, images.digest)
        if key not in self.outputs:
            self.outputs[key] = super().__call__(network, images)
        return self.outputs[key]


class Audit(dict[str, Any]):
    """The content of audit.json."""

    def __str__(self) -> str:
        lines = [
            f'{name:<14} {self["metric"]} {percent(row[self["metric"]]):>8}  '
            f'{row["changed"]:,} of {self["images"]:,} predictions changed'
            for name, row in self['orders'].items()
        ]
        return '\n'.join([*lines, f'Sorted by {self["sorted_by"]}.', *marks(self)])


def audit(run: PathLike) -> Audit:
    """Score the last teacher with shuffled batches, class-sorted batches and single images. Writes audit.json."""
    folder = RunFolder(run)
    folder.check(['audit.json'])
    stored = Checkpoint.read(folder.last_checkpoint())
    data, settings, episodes = reload_data(stored), stored.config, len(stored.history)
    teacher = teacher_of(stored, data, _SinglePass(Hardware(**settings['hardware']), stored.card.preprocessing.crop))
    images, has_labels = data.test.images, bool((data.test.labels != NO_LABEL).any())
    shuffled = teacher(images, episodes)
    predicted = shuffled.argmax(1).numpy()
    by_class = np.argsort(data.test.labels if has_labels else predicted, kind='stable')
    predictions = {
        'shuffled': shuffled,
        'class_sorted': teacher(images, episodes, by_class),
        'one_at_a_time': replace(teacher, batch_size=1)(images, episodes),
    }
    evaluator = Evaluator(data, settings['val_evaluator'])
    result = Audit(
        **stamp('audit'),
        metric=data.task.metric,
        images=len(images),
        sorted_by='the true class' if has_labels else 'the predicted class, since the target has no labels',
        list_order=stored.card.list_order,
        selected_by_labels=stored.card.selected_by_labels,
        orders={
            name: evaluator.score(answers) | {'changed': int((answers.argmax(1).numpy() != predicted).sum())}
            for name, answers in predictions.items()
        },
    )
    write_json(folder.path / 'audit.json', result)
    return result

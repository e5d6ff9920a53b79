"""What the names that people give to folders and columns usually mean."""

import re
from functools import lru_cache

from grada_mm.datasets.benchmarks import name_key


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SPLITS = {
    'train': 'train training trainval trainset traindata 训练 训练集',
    'val': 'val valid validation validate dev eval evaluation valset valdata 验证 验证集',
    'test': 'test testing testset testdata holdout pred predict prediction inference 测试 测试集',
}
_SPLIT_OF = {word: split for split, spellings in _SPLITS.items() for word in spellings.split()}
_UNLABELLED = vocabulary('unlabeled unlabelled unannotated')
_NO_LABEL = vocabulary('no_label no_labels nolabel not_labeled not_labelled unsorted nan #n/a <na>')

MASKS = vocabulary('mask masks segmentation segmentations thumb thumbs thumbnail thumbnails depth heatmap')
IMAGES = vocabulary('image images img imgs photo photos picture pictures pics jpg jpeg png')
CONTAINERS = IMAGES | vocabulary('data dataset set files all unknown default')  # folders that only hold things
LIST_FOLDERS = vocabulary(  # these hold lists, whose images lie in a folder beside them
    'meta metadata annotation annotations labels list lists split splits sets csv csvs txt tables export exports'
)
# Ways in which images differ other than by class.
CONDITIONS = vocabulary(
    'domain source target inference site lab field studio web online shop store factory line plant hospital clinic '
    'center centre camera cam webcam dslr phone mobile drone device sensor day night indoor outdoor summer winter '
    'real synthetic sim simulated render renders rendered photo photos sketch sketches cartoon clipart art painting '
    'drawing product world batch shard part fold session run week'
)


@lru_cache(4096)
def words(name: str) -> frozenset[str]:
    """`seg_train`, `TrainImages` and `train2017` all have the word `train`."""
    return frozenset(word.lower() for word in re.findall('[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[\u4e00-\u9fff]+', name))


def has_only(name: str, allowed: frozenset[str]) -> bool:
    """Whether a name has words, and all of them are among these."""
    return bool(words(name)) and words(name) <= allowed


def split_of(name: str) -> str | None:
    """The split that a name speaks of, if any."""
    return min((_SPLIT_OF[word] for word in words(name) if word in _SPLIT_OF), default=None)


def is_plain_split(name: str) -> bool:
    """`test` and `test_images` are, and `test tube` is not."""
    return bool(split_of(name)) and has_only(name, CONTAINERS.union(_SPLIT_OF))


def is_condition(name: str) -> bool:
    """Whether a name tells where, when or how images were taken or kept."""
    is_date = re.search(r'20\d\d[-_.]\d\d', name)
    return bool(is_date or split_of(name) or words(name) & (CONDITIONS | CONTAINERS | MASKS))


def means_no_label(name: str) -> bool:
    return name_key(name).replace('-', '_').strip('_') in _NO_LABEL or bool(words(name) & _UNLABELLED)

"""`--class-prior FILE`, as people save it."""

import numpy as np
import pytest

from grada_mm.datasets.class_priors import read_class_prior, resolve_class_prior
from grada_mm.errors import GradaError

CLASSES, SOURCE_LABELS = ['1', 'sea_lion', 'cat'], np.array([0, 1, 1, 2])


def load_prior(path, text, encoding='utf-8'):
    path.write_bytes(text.encode(encoding))
    return resolve_class_prior(read_class_prior(path), CLASSES, SOURCE_LABELS).tolist()


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16'])
@pytest.mark.parametrize(
    'text',
    [
        '1,3\nsea_lion,1\ncat,0\n',
        'class,count\r\ncat,0\r\n"Sea lion", 100\r\n1,300\r\n,\r\n',
        'Klasse;Anteil\n1;0,75\nsea_lion;0,25\ncat;0',
        '1\t75%\nsea lion\t25 %\ncat\t0%\n\n',
        '1 0.75\nsea lion  0.25\ncat 0\n',
        'sep=;\nclass;count\n1;3\nsea_lion;1\ncat;0\n',
    ],
)
def test_every_form_gives_the_same_prior(text, encoding, tmp_path):
    assert load_prior(tmp_path / 'prior.csv', text, encoding) == [0.75, 0.25, 0]


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ('1,3\nsea_lion,1\n', 'no frequency for cat'),
        ('1,3\nsea_lion,1\ncta,1\n', "Did you mean 'cat'"),
        ('1,3\nsea_lion,1\ncat,-1\n', 'at least 0'),
        ('1,3\nsea_lion,1\ncat,nan\n', 'at least 0'),
        ('1,3\nsea_lion,1\ncat,1\nCat,2\n', 'twice'),
        ('1,0\nsea_lion,0\ncat,0\n', 'every class'),
        ('1;1,200\nsea_lion;1\ncat;1\n', 'unambiguous number'),
        ('', 'no frequency'),
    ],
)
def test_a_mistake_is_named(text, message, tmp_path):
    with pytest.raises(GradaError, match=message):
        load_prior(tmp_path / 'prior.csv', text)


def test_named_priors():
    assert resolve_class_prior('source', CLASSES, SOURCE_LABELS).tolist() == [0.25, 0.5, 0.25]
    assert resolve_class_prior('uniform', CLASSES, SOURCE_LABELS).tolist() == pytest.approx([1 / 3] * 3)

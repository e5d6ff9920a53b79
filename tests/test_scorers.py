"""The label-free scorers and the open-set rule, against plain loops, closed forms and SKADA."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KernelDensity

from grada_mm.datasets.holdout import held_out_rows
from grada_mm.evaluation import scorers
from grada_mm.evaluation.metrics import open_set_scores
from grada_mm.evaluation.open_set import is_unknown, two_means_boundary
from grada_mm.evaluation.scorers import LabelledOutputs, Outputs
from grada_mm.registry import SCORERS

SEEDS = st.integers(0, 2**32)


def rate(name, probabilities):
    return SCORERS.build({'type': name})(Outputs(probabilities, probabilities), None)


def entropy_of(row):
    return -sum(value * math.log(value) for value in row if value)


@given(SEEDS, st.integers(2, 12), st.integers(2, 5))
def test_the_targets_scorers_against_loops(seed, images, classes):
    rows = np.random.default_rng(seed).dirichlet([0.4] * classes, images)
    rows[0] = np.eye(classes)[0]
    mean_entropy = np.mean([entropy_of(row) for row in rows])
    densities = []
    for own, row in enumerate(rows):
        cosines = [row @ other / math.hypot(*row) / math.hypot(*other) for other in np.delete(rows, own, 0)]
        weights = np.exp(np.array(cosines) / 0.05)
        densities.append(entropy_of(weights / weights.sum()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scorers, '_BLOCK', 5)
        assert rate('soft_neighbourhood_density', rows) == pytest.approx(np.mean(densities), abs=1e-9)
    assert rate('entropy', rows) == pytest.approx(-mean_entropy)
    assert rate('information_maximisation', rows) == pytest.approx(entropy_of(rows.mean(0)) - mean_entropy)


@pytest.fixture
def shifted():
    """The target lies one deviation to the right, and the student is right where x > 0."""
    rng = np.random.default_rng(0)
    source, target = rng.normal(0, 1, (1500, 1)), rng.normal(1, 1, (1500, 1))
    probabilities = np.tile([0.1, 0.9], (1500, 1))
    return Outputs(target, probabilities), LabelledOutputs(source, probabilities, (source[:, 0] > 0).astype(int))


def test_importance_weights_recover_the_targets_accuracy(shifted):
    assert scorers.SourceValidation()(*shifted) == pytest.approx(100 * (shifted[1].features > 0).mean())
    assert scorers.ImportanceWeightedValidation()(*shifted) == pytest.approx(100 * norm.cdf(1), abs=2)


def test_wide_features_leave_many_images_a_say():
    rng = np.random.default_rng(0)
    weights = scorers.importance_weights(rng.normal(0, 1, (100, 512)), rng.normal(0.5, 1, (400, 512)))
    assert weights.sum() == pytest.approx(1) and 1 / (weights**2).sum() > 30


def test_against_skada(shifted):
    metrics = pytest.importorskip('skada.metrics')
    import sklearn

    class Stored(LogisticRegression):
        """Its input is its answer."""

        predict_log_proba = property()  # so that `hasattr` is false

        def predict_proba(self, X, sample_domain=None):
            return X

        def score(self, X, y, sample_weight=None, **_):
            return np.average(y == 1, weights=sample_weight)

    rows = np.random.default_rng(0).dirichlet([0.5] * 4, 60)
    task = {'X': rows, 'y': np.repeat([0, -1], [10, 50]), 'sample_domain': np.repeat([1, -2], [10, 50])}
    target, source = shifted
    both = {
        'X': np.concatenate([source.features, target.features]),
        'y': np.concatenate([source.labels, np.full(1500, -1)]),
        'sample_domain': np.repeat([1, -2], 1500),
    }
    with sklearn.config_context(enable_metadata_routing=True):
        entropy = metrics.PredictionEntropyScorer()._score(None, Stored(), **task)
        density = metrics.SoftNeighborhoodDensity()._score(None, Stored(), **task)
        weighted = metrics.ImportanceWeightedScorer(KernelDensity(bandwidth=0.2))
        accuracy = weighted._score(None, Stored().set_score_request(sample_weight=True), **both)
    assert rate('entropy', rows[10:]) == pytest.approx(4 * entropy, abs=1e-5)
    assert rate('soft_neighbourhood_density', rows[10:]) == pytest.approx(density, abs=1e-6)
    assert scorers.ImportanceWeightedValidation()(*shifted) == pytest.approx(100 * accuracy, abs=2)


@given(SEEDS, st.lists(st.integers(1, 20), min_size=1, max_size=4), st.floats(0.01, 0.99))
def test_the_held_out_share_depends_on_content_alone(seed, sizes, share):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    digests = np.array([rng.bytes(16).hex() for _ in labels], dtype='S32')
    held = held_out_rows(digests, labels, share, seed, digests[:0])
    for label, size in enumerate(sizes):
        count = held[labels == label].sum()
        assert count < size and abs(count - share * size) <= 1
    with_copies = rng.permutation(np.concatenate([np.arange(len(labels)), rng.choice(len(labels), 5)]))
    again = held_out_rows(digests[with_copies], labels[with_copies], share, seed, digests[:0])
    assert np.array_equal(again, held[with_copies])
    assert not (held_out_rows(digests, labels, share, seed, seen=digests[held]) & held).any()


@given(SEEDS, st.integers(2, 30))
def test_two_means_finds_the_best_split(seed, count):
    values = np.random.default_rng(seed).beta(0.5, 0.5, count)

    def spread(limit):
        return sum(len(group) * group.var() for group in (values[values <= limit], values[values > limit]))

    assert spread(two_means_boundary(values)) == pytest.approx(min(map(spread, np.sort(values)[:-1])))


def test_doubtful_images_are_called_unknown():
    rows = np.array([[1, 0], [0.02, 0.98], [0.5, 0.5], [0.7, 0.3]])  # 0, 0.14, 1 and 0.88 bits
    assert is_unknown(rows).tolist() == [False, False, True, True]
    assert is_unknown(rows, 0.9).tolist() == [False, False, True, False]
    assert not is_unknown(rows[[2, 2, 2]]).any()


def test_the_h_score():
    scores = open_set_scores(np.array([0, 0, -1, 1, 1, -1, 0, 1, 1]), np.array([0, 0, 0, 0, 1, -1, -1, -1, -1]))
    assert scores == {'known_accuracy': 75, 'unknown_accuracy': 25, 'h_score': 37.5}

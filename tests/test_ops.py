"""Ridge regression, whitening, groups and agreement, against independent references."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN
from sklearn.linear_model import Ridge as ReferenceRidge
from sklearn.metrics import adjusted_rand_score, cohen_kappa_score

from grada_mm.ops.agreement import compute_kappa
from grada_mm.ops.neighbors import NearestNeighborIndex
from grada_mm.ops.ridge import Ridge
from grada_mm.ops.whitening import Whitening


@given(st.integers(4, 12), st.integers(2, 12), st.booleans(), st.integers(0, 99))
def test_cross_validated_scores_are_those_of_a_fit_without_the_group(count, width, has_groups, seed):
    torch.manual_seed(seed)
    features, weights, targets = torch.randn(count, width), torch.rand(count) + 0.1, torch.rand(count, 3).softmax(1)
    groups = torch.randperm(count) % 3 if has_groups else torch.arange(count)
    scores = Ridge(features, weights, 0.5).cross_validate(targets, groups if has_groups else None)
    for group in groups.unique():
        is_used = groups != group
        reference = ReferenceRidge(0.5, fit_intercept=False)
        reference.fit(features[is_used].numpy(), targets[is_used].numpy() - 1 / 3, weights[is_used].numpy())
        assert scores[~is_used].numpy() == pytest.approx(reference.predict(features[~is_used].numpy()), abs=2e-3)


@given(st.integers(3, 20), st.integers(2, 20), st.integers(0, 99))
def test_whitening_is_the_inverse_root_of_the_regularized_covariance(count, width, seed):
    torch.manual_seed(seed)
    features = torch.randn(count, width)
    scatter = count * features.T.cov(correction=0)
    floor, matrix = 0.1 * scatter.trace(), Whitening(features, 0.1)(torch.eye(width))
    torch.testing.assert_close(
        matrix @ matrix, floor * (scatter + floor * torch.eye(width)).inverse(), atol=1e-4, rtol=0
    )


@given(st.integers(1, 60), st.integers(0, 99))
def test_groups_are_single_linkage_clusters_of_a_limited_size(count, seed):
    torch.manual_seed(seed)
    vectors = F.normalize(torch.randn(count, 3))
    index, expected = NearestNeighborIndex(vectors, 5), DBSCAN(0.1, min_samples=1, metric='cosine').fit_predict(vectors)
    assert adjusted_rand_score(expected, index.find_groups(0.9, count)) == 1
    limited = index.find_groups(0.9, 3)
    assert limited.bincount().max() <= 3 and len(set(zip(limited.tolist(), expected, strict=True))) == len(
        limited.unique()
    )
    assert index.find_groups(1.1, count, links_nearest=True).bincount().min() >= min(2, count)


@given(st.integers(0, 99))
def test_kappa_is_scikit_learns(seed):
    torch.manual_seed(seed)
    first, second = torch.randint(4, (2, 30))
    assert compute_kappa(first, second) == pytest.approx(cohen_kappa_score(first, second), abs=1e-5)

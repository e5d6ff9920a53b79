"""The ensemble teacher on synthetic features."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from grada_mm.errors import GradaError
from grada_mm.teachers.ensemble import DomainFeatures, EnsembleConfig
from grada_mm.teachers.ensemble.alignment import AlignedFeatures
from grada_mm.teachers.ensemble.fitting import EnsembleFit, fit_ensemble
from grada_mm.teachers.ensemble.label_shift import compute_prior_logit_bias
from grada_mm.teachers.linear_student import fit_linear_student

AXES = torch.eye(96)
SHIFT = AXES[-1]


def make_clusters(counts, shift=0, noise=0.1, means=AXES):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    return F.normalize(means[labels] + noise * torch.randn(len(labels), len(AXES)) + shift), labels


def make_task(source_counts, target_counts, shift=SHIFT, noise=0.1, target_means=AXES):
    """Two extractors' features, the source's labels and the target's."""
    torch.manual_seed(0)
    features = {}
    for name in 'ab':
        source, labels = make_clusters(source_counts, noise=noise)
        target, expected = make_clusters(target_counts, shift, noise, target_means)
        features[name] = DomainFeatures(source, target)
    return features, labels, expected


def fit_task(features, labels, expected, given=None, prior=None, **config):
    given = torch.full_like(expected, -1) if given is None else given
    return fit_ensemble(features, labels, given, given < -1, int(labels.max()) + 1, EnsembleConfig(**config), prior)


def compute_accuracy(features, labels, expected, **options):
    return (fit_task(features, labels, expected, **options).probabilities.argmax(1) == expected).float().mean()


@pytest.mark.parametrize('shift', [0, SHIFT])
@pytest.mark.parametrize(
    'counts', [[60] * 4, [100, 40, 10, 0], [150, 10, 0, 0], [80, 0, 0, 0], [1, 0, 0, 0], [0, 2, 1, 0]]
)
def test_the_target_may_have_any_class_prior(counts, shift):
    assert compute_accuracy(*make_task([80, 40, 20, 10], counts, shift)) > 0.98


def test_with_one_source_image_for_each_class_no_class_absorbs_another():
    features, labels, expected = make_task([1] * 40, [6] * 40, noise=0.2)
    predicted = fit_task(features, labels, expected).probabilities.argmax(1)
    similarities = sum((each.target - each.target.mean(0)) @ each.source.T for each in features.values())
    assert len(predicted.unique()) == 40
    assert (predicted == expected).float().mean() > (similarities.argmax(1) == expected).float().mean() + 0.05


def test_where_many_classes_overlap_a_small_gain_in_confidence_does_not_prove_label_shift():
    task = make_task([8] * 90, [8] * 90, noise=0.33)
    assert compute_accuracy(*task) > compute_accuracy(*task, min_error_reduction=0.0) + 0.1


def test_a_stated_class_prior_is_imposed():
    features, labels, expected = make_task([30] * 4, [90, 30, 30, 0], noise=0.5)
    prior = torch.tensor([0.6, 0.2, 0.2, 0.0])
    fit = fit_task(features, labels, expected, prior=prior, min_familiarity=0.0)
    torch.testing.assert_close(fit.probabilities.mean(0), prior, atol=0.01, rtol=0)
    assert (fit.probabilities.argmax(1) == expected).float().mean() > compute_accuracy(features, labels, expected)


@given(st.integers(0, 99))
def test_the_prior_bias_gives_the_mean_probabilities(seed):
    torch.manual_seed(seed)
    logits, prior = 2 * torch.randn(50, 5), torch.randn(5).softmax(0)
    bias = compute_prior_logit_bias(logits, prior, 100)
    torch.testing.assert_close((logits + bias).softmax(1).mean(0), prior, atol=1e-3, rtol=0)


def test_target_labels_overrule_a_source_that_contradicts_them():
    task = features, labels, expected = make_task([60] * 3, [60] * 3, target_means=AXES[[1, 0, 2]])
    given = torch.where(torch.arange(180) % 60 < 3, expected, -1)
    assert compute_accuracy(*task) < 0.4 and compute_accuracy(*task, given=given) > 0.98


def test_a_label_does_not_score_itself():
    features, labels, expected = make_task([30] * 4, [30] * 4)
    given = torch.where(torch.arange(120) % 10 == 0, expected, -1)
    given[0] = 3
    fit = fit_task(features, labels, expected, given)
    assert fit.probabilities[0].argmax() == 3 and torch.equal(fit.held_out_probabilities.argmax(1), expected[::10])


def test_neighbors_that_share_a_background_do_not_mislead():
    features, labels, expected = make_task([50] * 4, [50] * 4, shift=3 * AXES[10 + torch.arange(200) % 20])
    nearest = (features['a'].target @ features['a'].target.T).fill_diagonal_(-1).topk(10).indices
    assert (expected[nearest] == expected[:, None]).float().mean() < 0.5
    assert compute_accuracy({'a': features['a']}, labels, expected) > 0.97


def test_near_duplicates_do_not_raise_each_others_confidence():
    features, labels, expected = make_task([20] * 4, [20] * 4, noise=0.5)
    frames = {name: each.select_target(torch.arange(80).repeat(4)) for name, each in features.items()}
    single = fit_task(features, labels, expected).diagnostics.confidence
    grouped = fit_task(frames, labels, expected.repeat(4)).diagnostics.confidence
    assert grouped == pytest.approx(single, abs=0.06)


def test_an_extractor_that_misses_the_classes_gets_no_weight():
    features, labels, expected = make_task([40] * 4, [40] * 4)
    features['noise'] = DomainFeatures(features['a'].source, F.normalize(torch.randn(160, len(AXES))))
    fit = fit_task(features, labels, expected)
    assert fit.extractor_weights['noise'] < 0.02 and torch.equal(fit.probabilities.argmax(1), expected)


@pytest.mark.parametrize(('order', 'reliability'), [([0, 1, 2, 3], 1), ([0, 2, 3, 1], 0.25), ([1, 2, 3, 0], 0)])
def test_class_names_count_as_far_as_they_classify_the_source(order, reliability):
    features, labels, _ = make_task([20] * 4, [20] * 4)
    aligned = AlignedFeatures(replace(features['a'], text_embeddings=AXES[order]), labels, 4, EnsembleConfig())
    assert aligned.text_reliability == pytest.approx(reliability)


@pytest.mark.parametrize('unknown_count', [0, 30])
def test_images_of_no_class_are_unfamiliar_and_the_others_are_not(unknown_count):
    features, labels, expected = make_task([30] * 4, [30] * 4 + [unknown_count])
    assert torch.equal(fit_task(features, labels, expected).familiarity < 0.5, expected == 4)


@pytest.mark.parametrize('counts', [[400] * 4, [900, 300, 100, 0]])
def test_the_stored_classifier_gives_the_fitted_probabilities(counts):
    features, labels, expected = make_task([40] * 4, counts, noise=0.25)
    features['a'] = replace(features['a'], text_embeddings=AXES[:4])
    fit = fit_task(features, labels, expected)
    restored = EnsembleFit.from_tensor(fit.to_tensor())
    predicted = restored.classifier.predict({name: each.target for name, each in features.items()})
    assert (predicted - fit.probabilities).abs().mean() < 0.01  # these are cross-validated, which matters little here
    assert restored.diagnostics == fit.diagnostics


def test_memorizing_images_or_groups_does_not_close_the_accuracy_gap():
    features, labels, expected = make_task([10] * 4, [20] * 4)
    scenes = torch.arange(80) // 5
    output = SimpleNamespace(subset=SimpleNamespace(source_labels=labels), config=EnsembleConfig(), groups=scenes)
    output.subset_probabilities = F.one_hot(expected).float()
    by_scene = DomainFeatures(torch.randn(40, 500), torch.randn(16, 500)[scenes] + 0.1 * torch.randn(80, 500))
    assert fit_linear_student(features['a'], output).accuracy_gap == 0
    assert fit_linear_student(by_scene, output).accuracy_gap > 50
    output.groups = torch.arange(80)
    assert fit_linear_student(by_scene, output).accuracy_gap == 0  # as leave-one-out would have it


@pytest.mark.parametrize('setting', [{'rounds': 0}, {'ridge': 0}, {'min_familiarity': 2}, {'temperature': 'low'}])
def test_a_setting_out_of_range_is_named(setting):
    with pytest.raises(GradaError, match=f'model.teacher.{next(iter(setting))} must be'):
        EnsembleConfig(**setting)

"""Confidence, unfamiliar images, the estimate of accuracy and the verdict."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from grada_mm.artifacts.results import EstimatedAccuracy
from grada_mm.evaluation.calibration import calibrate
from grada_mm.evaluation.estimate import estimate_accuracy, strata_of
from grada_mm.evaluation.selection import most_useful, to_label
from grada_mm.evaluation.source_checks import find_label_errors, find_near_duplicates
from grada_mm.evaluation.verdict import judge
from grada_mm.models.calibration import THRESHOLD
from grada_mm.teachers.ensemble import DomainFeatures


def clusters(classes, count=40):
    labels = torch.tensor(classes).repeat_interleave(count)
    return torch.eye(32)[labels] + 0.1 * torch.randn(len(labels), 32), labels


@given(st.floats(0.4, 0.97), st.floats(2, 20), st.integers(0, 99))
@settings(max_examples=15)
def test_mean_confidence_on_new_images_is_the_estimated_accuracy_and_no_label_changes(accuracy, sharpness, seed):
    torch.manual_seed(seed)
    (target, _), (new, _) = clusters([0, 1, 2, 3]), clusters([0, 1, 2, 3])
    calibration = calibrate(target, sharpness * target[:, :4], torch.ones(160), accuracy)
    probabilities, _ = calibration(new, sharpness * new[:, :4])
    assert probabilities.amax(1).mean() == pytest.approx(accuracy, abs=0.06)
    assert torch.equal(probabilities.argmax(1), new[:, :4].argmax(1))
    torch.testing.assert_close(probabilities.sum(1), torch.ones(160))


def test_the_student_alone_flags_the_targets_strangers_and_ones_that_it_never_met():
    torch.manual_seed(0)
    (target, met), (new, labels) = clusters([0, 1, 2, 3]), clusters([0, 1, 2, 3, 4])
    sure = 20 * F.one_hot(torch.arange(200) // 40 % 3)  # as sure of strangers as of any image
    calibration = calibrate(target, sure[:160].float(), (met < 3).float(), 0.95)
    probabilities, familiarity = calibration(new, sure.float())
    is_flagged = (familiarity < THRESHOLD).float()
    assert is_flagged[labels >= 3].mean() == 1 and is_flagged[labels < 3].mean() < 0.1
    assert roc_auc_score(labels < 3, probabilities.amax(1)) > 0.95


def test_a_plain_random_sample_gets_wilsons_interval():
    found = estimate_accuracy(np.ones(1), None, np.zeros(30, int), np.arange(30) < 21)
    assert (found.value, found.labels) == (70, 30)
    assert [found.low, found.high] == pytest.approx(100 * np.array(binomtest(21, 30).proportion_ci(method='wilson')))


@pytest.mark.parametrize(('accuracy', 'expected', 'count'), [(0.35, 0.5, 60), (0.77, 0.72, 20), (0.95, 0.8, 50)])
def test_the_interval_holds_the_accuracy_although_doubtful_images_are_labelled_first(accuracy, expected, count):
    rng, held, widths = np.random.default_rng(0), [], []
    nothing = np.zeros(200, bool)
    for number in range(200):
        chance = rng.beta(3 * accuracy, 3 * (1 - accuracy), 200)
        correct, confidence = rng.random(200) < chance, chance + rng.normal(0, 0.15, 200)
        strata = strata_of(confidence)
        rows = np.concatenate(to_label(rng.permutation(np.flatnonzero(strata == 0)), nothing, count, number))
        errors = np.bincount(strata, 1 - chance) / np.bincount(strata)
        prior = (1 - errors * (1 - expected) / errors.mean()).clip(0, 1)
        found = estimate_accuracy(np.bincount(strata), prior, strata[rows], correct[rows])
        held.append(found.low <= 100 * correct.mean() <= found.high)
        widths.append(found.high - found.low)
    assert np.mean(held) >= 0.9 and np.mean(widths) <= 35


def test_the_useful_images_are_doubtful_unlike_each_other_and_not_yet_labelled():
    torch.manual_seed(0)
    features, labels = (part.numpy() for part in clusters(list(range(9)), 10))
    confidence, is_labelled = np.where(labels < 3, 0.4, 0.9), np.arange(90) == 0
    useful = most_useful(features, confidence, is_labelled)
    assert set(labels[useful[:2]]) == {1, 2} and sorted(useful) == list(range(1, 30))
    chosen, random = to_label(useful, is_labelled, 200)
    assert sorted([*chosen, *random]) == list(range(1, 90))


def test_planted_wrong_labels_and_copies_are_found():
    torch.manual_seed(0)
    (source, truth), (target, _) = clusters([0, 1, 2, 3]), clusters([0, 1, 2, 3])
    labels, target[7] = truth.clone(), source[50] + 0.005 * torch.randn(32)
    labels[::10] = (labels[::10] + 1) % 4
    views = [DomainFeatures(F.normalize(source), F.normalize(target))]
    rows, likelier = find_label_errors(views, labels, 4)
    assert sorted(rows.tolist()) == list(range(0, 160, 10)) and torch.equal(likelier, truth[rows])
    assert [part.tolist() for part in find_near_duplicates(views)] == [[50], [7]]


EVEN, COLLAPSED = np.arange(100) % 4, np.zeros(100, int)


@pytest.mark.parametrize(
    ('estimate', 'agreement', 'labels', 'unfamiliar', 'verdict'),
    [
        ((92, 60, 99, 0), 0.8, EVEN, 3, 'good'),
        ((92, 60, 99, 0), 0.5, EVEN, 3, 'check'),
        ((92, 60, 99, 0), None, EVEN, 3, 'check'),
        ((92, 60, 99, 0), 0.8, COLLAPSED, 3, 'check'),
        ((92, 60, 99, 0), 0.8, EVEN % 3, 3, 'check'),
        ((92, 60, 99, 0), 0.8, EVEN, 40, 'check'),
        ((92, 80, 99, 40), 0.5, COLLAPSED, 3, 'good'),
        ((75, 40, 95, 0), 0.8, EVEN, 3, 'check'),
        ((45, 20, 80, 0), 0.8, EVEN, 3, 'poor'),
        ((None, 0, 100, 0), None, EVEN, 0, 'check'),
    ],
)
def test_a_good_verdict_needs_labels_or_every_sign_to_agree(estimate, agreement, labels, unfamiliar, verdict):
    assert judge(EstimatedAccuracy(*estimate), agreement, list('abcd'), labels, unfamiliar).verdict == verdict

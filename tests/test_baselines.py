"""DANN, CDAN, FixMatch and SHOT, each against its paper's formula on a real step's batches."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import VIT, config_of, hook, tiny_train, weights
from hypothesis import given
from hypothesis import strategies as st
from probes import Callback
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from test_methods import first_step, reached

import grada_mm
from grada_mm.algorithms.shot import centroid_cosines
from grada_mm.errors import GradaError
from grada_mm.models.losses import domain_loss
from grada_mm.structures import Progress

pytestmark = pytest.mark.cpu


def both_domains(model, batches):
    features = torch.cat([model.student.features(batches[name].images) for name in ('labelled', 'target')])
    return features, model.student.head(features)


def plain_domain_loss(domain_logits, weights):
    source, target = domain_logits.sigmoid().chunk(2)
    of_source, of_target = (half / half.sum() for half in weights.chunk(2))
    return -(of_source * (1 - source).log()).sum() - (of_target * target.log()).sum()


def test_the_domain_loss_is_skadas():
    skada = pytest.importorskip('skada.deep')
    logits = 2 * torch.randn(16, generator=torch.Generator().manual_seed(0))
    source, target = logits.sigmoid().chunk(2)
    torch.testing.assert_close(domain_loss(logits), skada.DANNLoss()(domain_pred_s=source, domain_pred_t=target))


@pytest.mark.parametrize('fraction', [0.0, 0.1, 1.0])
def test_dann_trains_the_discriminator_and_turns_the_backbone_against_it(fraction, data, tmp_path):
    model, batches = first_step('dann', data, tmp_path, {'model.weight': 0.5})
    parameters = [model.discriminator.head[0].weight, next(model.student.backbone.parameters())]
    ours = torch.autograd.grad(model('main', batches, Progress(0, fraction))['domain'], parameters)
    plain = plain_domain_loss(model.discriminator(both_domains(model, batches)[0]), torch.ones(16))
    of_discriminator, of_backbone = torch.autograd.grad(plain, parameters)
    expected = of_discriminator, -0.5 * math.tanh(5 * fraction) * of_backbone
    torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize('is_split', [True, False])
def test_with_split_batch_norm_the_target_does_not_shift_the_sources_features(is_split, data, tmp_path):
    model, batches = first_step('dann', data, tmp_path, {'model.split_batch_norm': is_split})
    darker = batches | {'target': replace(batches['target'], views=(batches['target'].images // 2,))}
    first, second = (model('main', each, Progress(0, 0))['student_ce'] for each in (batches, darker))
    assert torch.equal(first, second) == is_split


def test_cdan_reads_the_outer_product_and_weighs_images_by_their_entropy(data, tmp_path):
    model, batches = first_step('cdan', data, tmp_path)
    ours = model('main', batches, Progress(0, 1))['domain']
    features, logits = both_domains(model, batches)
    probabilities = logits.detach().softmax(1)
    products = torch.stack([torch.kron(p, z) for p, z in zip(probabilities, features, strict=True)])
    weights = 1 + torch.tensor(np.exp(-entropy(probabilities, axis=1)))
    torch.testing.assert_close(ours, plain_domain_loss(model.discriminator(products), weights))
    assert reached(ours, {'head': model.student.head, 'backbone': model.student.backbone}) == {'backbone'}


def test_cdans_random_map_keeps_the_outer_products_geometry(data, tmp_path):
    model, batches = first_step('cdan', data, tmp_path, {'model.max_width': 8})
    features, logits = (tensor.detach() for tensor in both_domains(model, batches))
    mapped, probabilities = model.evidence(features, logits), logits.softmax(1)
    exact = (features @ features.T) * (probabilities @ probabilities.T)
    assert mapped.shape == (16, 1024) and (mapped @ mapped.T - exact).norm() < 0.3 * exact.norm()
    assert {'feature_map', 'class_map'} <= model.state_dict().keys()


def test_fixmatch_teaches_the_strong_view_only_what_the_weak_one_is_sure_of(data, tmp_path):
    model, batches = first_step('fixmatch', data, tmp_path, {'model.weight': 2.0})
    weak, strong = batches['target'].views
    confidence, guesses = model.student(weak).softmax(1).max(1)
    model.min_confidence = confidence.median().item()
    logs = model.student(torch.cat([batches['labelled'].images, strong]))[8:].log_softmax(1)
    passing = [row for row in range(8) if confidence[row] >= model.min_confidence]
    expected = -2 * sum(logs[row, guesses[row]] for row in passing) / 8
    torch.testing.assert_close(model('main', batches, Progress(0, 0))['student_consistency'], expected)
    assert 0 < len(passing) < 8 and not torch.equal(weak, strong) and not model.pseudo_labelling


def test_shots_losses(data, tmp_path):
    model, batches = first_step('shot', data, tmp_path, step=3)
    assert list(batches) == ['target'] and batches['target'].from_target.all()
    logits = model.student(batches['target'].images).detach()
    expected = {
        'student_entropy': entropy(logits.softmax(1), axis=1).mean(),
        'student_diversity': -entropy(logits.softmax(1).mean(0)),
        'student_ce': 0.3 * F.cross_entropy(logits, batches['target'].labels).item(),
    }
    ours = model('main', batches, Progress(1, 0.5))
    assert {name: loss.item() for name, loss in ours.items()} == pytest.approx(expected, rel=1e-4)


def test_shot_freezes_the_head_once_the_source_model_is_trained(data, tmp_path):
    seen = []

    def note(runner, batches):
        student = runner.model.student
        seen.append([next(part.parameters()).detach().clone() for part in (student.head, student.backbone)])

    Callback.function = note
    tiny_train('shot', tmp_path, data, hook('Callback'))
    assert not torch.equal(seen[0][0], seen[3][0])
    assert torch.equal(seen[3][0], seen[8][0]) and not torch.equal(seen[3][1], seen[8][1])


@given(st.integers(0, 10_000), st.integers(2, 6), st.integers(3, 30))
def test_shots_labels_are_those_of_the_nearest_refined_centroid(seed, classes, count):
    rng = np.random.default_rng(seed)
    features, probabilities = rng.normal(size=(count, 5)), rng.dirichlet(np.ones(classes), count)
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    rough = [np.average(unit, 0, probabilities[:, label]) for label in range(classes)]
    first = cdist(unit, rough, 'cosine').argmin(1)
    present = np.unique(first)
    expected = present[cdist(unit, [unit[first == label].mean(0) for label in present], 'cosine').argmin(1)]
    tensors = (torch.tensor(values, dtype=torch.float32) for values in (features, probabilities, features))
    assert centroid_cosines(*tensors).argmax(1).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ('method', 'options', 'message'),
    [
        ('shot', {'model.threshold': 0.9}, 'model.threshold has no effect on SHOT'),
        ('fixmatch', {'model.selector': {'type': 'ClassShareSelector', 'share': 0.5}}, 'model.selector has no effect'),
        ('fixmatch', {'model.threshold': 95}, 'from 0 to 1'),
        ('dann', {'model.weight': None}, 'model.weight must be a number of at least 0'),
        ('dann', {'optim_wrapper.optimizer.lr': -1}, 'lr must be a number of at least 0'),
    ],
)
def test_settings_without_meaning_are_refused(method, options, message, data, tmp_path):
    with pytest.raises(GradaError, match=message):
        tiny_train(method, tmp_path, data, options)


def test_shot_adapts_any_stored_student_without_its_source(data, tmp_path):
    first = tiny_train('mcc', tmp_path / 'first', data)
    options = {'load_from': first.student, 'train_cfg.episodes': 2, 'train_cfg.steps_per_episode': 2}
    second = grada_mm.train(config_of('shot'), options, target=data['target'], work_dir=tmp_path / 'second')
    before, after = weights(first.student), weights(second.student)
    assert torch.equal(before['head.layers.3.weight'], after['head.layers.3.weight'])
    assert not torch.equal(before['backbone.net.bn1.weight'], after['backbone.net.bn1.weight'])
    assert grada_mm.Inferencer(second.student).preprocessing['crop'] == 32
    assert list(second.results()['splits']) == ['target']


def test_a_run_whose_last_step_diverges_reports_no_result(data, tmp_path):
    options = {'optim_wrapper.optimizer.lr': 1e30, 'train_cfg.episodes': 1, 'train_cfg.steps_per_episode': 1}
    with pytest.raises(GradaError, match='NaN after its last step'):
        tiny_train('source_only', tmp_path, data, options)
    assert not (tmp_path / 'metrics.json').exists()


def test_split_batch_norm_needs_a_student_that_has_batch_norm(data, tmp_path):
    options = {'model.student.backbone': VIT}
    assert not first_step('dann', data, tmp_path / 'auto', options)[0].split_batch_norm
    with pytest.raises(GradaError, match='needs a student whose BatchNorm learns'):
        tiny_train('dann', tmp_path / 'refused', data, options | {'model.split_batch_norm': True})

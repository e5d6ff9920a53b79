"""The target's labels, names and order reach no weight."""

import shutil

import numpy as np
import pytest
import torch
from helpers import log_of, read_csv, same_weights, tiny_train

import grada_mm
from grada_mm.algorithms.grada import GraDA
from grada_mm.artifacts.runs import read_arrays

pytestmark = pytest.mark.cpu


def copy_target(data, folder, place):
    """The target's files under other names. Returns each copy's original."""
    originals = {}
    for number, file in enumerate(sorted(data['target'].rglob('*.png'))):
        copy = folder / place(number)
        copy.parent.mkdir(parents=True, exist_ok=True)
        originals[str(shutil.copy(file, copy))] = str(file)
    return originals


@pytest.mark.parametrize('method', ['grada', 'grada_plus', 'mcc'])
def test_labels_names_and_order_change_nothing(method, data, tmp_path):
    short = {'train_cfg.episodes': 2}
    first = tiny_train(method, tmp_path / 'first', data, short)
    expected = {row['path']: (row['label'], row['confidence']) for row in read_csv(first.predictions)}
    if method == 'grada':
        assert (read_arrays(first.pseudo_labels(1), 'pseudo-labels')['labels'] >= 0).any()
    layouts = {
        'flat': lambda number: f'{number * 7 % 25}.png',
        'nested': lambda number: f'day{number % 2}/camera{number % 3}/{number}.png',
        'wrong labels': lambda number: f'{("cat", "ant", "bee")[number % 3]}/{99 - number}.png',
    }
    for name, place in layouts.items():
        originals = copy_target(data, tmp_path / name, place)
        other = tiny_train(method, tmp_path / f'{name} run', data | {'target': tmp_path / name}, short)
        assert same_weights(first.last_checkpoint(), other.last_checkpoint())
        rows = read_csv(other.predictions)
        assert {originals[row['path']]: (row['label'], row['confidence']) for row in rows} == expected
        assert (other.results()['accuracy'] is None) == (name != 'wrong labels')


def test_the_order_of_the_source_list_changes_nothing(data, run, tmp_path):
    files = np.random.default_rng(0).permutation(sorted(data['source'].rglob('*.png')))
    (tmp_path / 'source.csv').write_text(''.join(f'{file},{file.parent.name}\n' for file in files))
    other = tiny_train('grada', tmp_path / 'run', data | {'source': tmp_path / 'source.csv'}, {'train_cfg.episodes': 5})
    assert same_weights(run.student, other.student)


def test_list_order_is_explicit_and_marks_what_it_touches(data, run, tmp_path):
    leaky = tiny_train('grada', tmp_path / 'run', data, {'task.list_order': True})
    replayed = tiny_train('grada', tmp_path / 'replay', data, labels_from=leaky.path)
    assert leaky.results()['list_order'] and replayed.results()['list_order'] and not run.results()['list_order']
    assert grada_mm.test(run.config, leaky.student)['list_order']
    assert 'list order' in log_of(leaky) and 'list order' in str(grada_mm.audit(leaky.path))
    assert 'list order' in grada_mm.report(leaky.path, quick=True).read_text()
    assert 'list order' in (leaky.path / 'figures' / 'curves.svg').read_text()


def test_batches_mix_classes_unless_list_order_is_asked_for(data, tmp_path, monkeypatch):
    teach, purity = GraDA.teach, []

    def spy(self, question):
        folders = [path.split('/')[-2] for path in question.images.paths[question.groups[0]]]
        purity.append(len(set(folders)))
        return teach(self, question)

    monkeypatch.setattr(GraDA, 'teach', spy)
    tiny_train('grada', tmp_path / 'shuffled', data)
    tiny_train('grada', tmp_path / 'listed', data, {'task.list_order': True})
    assert min(purity[:3]) > 1 and purity[3:] == [1, 1, 1]  # also: one pass serves labelling and scoring


def test_shots_are_never_scored_even_if_the_flag_is_forgotten(data, tmp_path):
    run = tiny_train('source_only', tmp_path, data, shots=2, seed=3)
    shots = {row['path'] for row in read_csv(run.shots)}
    assert len(shots) == 6 and shots.isdisjoint(row['path'] for row in read_csv(run.predictions))
    assert run.results()['shots_origin'] == 'seeded split (seed 3)'
    assert grada_mm.test(run.config, run.student, {'task.shots': 0})['scored_images'] == 19


def test_audit_scores_the_runs_own_teacher(run, data, tmp_path):
    orders = grada_mm.audit(run.path)['orders']
    assert orders['shuffled']['accuracy'] == run.results()['teacher_accuracy'] and (run.path / 'audit.json').is_file()
    plus = tiny_train('grada_plus', tmp_path, data, {'train_cfg.episodes': 1})
    accuracies = [row['accuracy'] for row in grada_mm.audit(plus.path)['orders'].values()]
    assert accuracies == 3 * [plus.results()['teacher_accuracy']]


def test_audit_exposes_a_teacher_that_follows_its_batch(run, tmp_path, monkeypatch):
    def by_majority(self, request):
        truth = torch.tensor([('ant', 'bee', 'cat').index(path.split('/')[-2]) for path in request.images.paths])
        answers = torch.zeros(len(truth), 3)
        for rows in request.groups:
            answers[rows, truth[rows].mode().values] = 1
        return answers

    monkeypatch.setattr(GraDA, 'teach', by_majority)
    orders = grada_mm.audit(shutil.copytree(run.path, tmp_path / 'copy'))['orders']
    assert orders['one_at_a_time']['accuracy'] == 100
    assert orders['class_sorted']['accuracy'] == 92  # 9, 8 and 8 images in batches of 8 leave two in a minority
    assert orders['shuffled']['accuracy'] == pytest.approx(100 - 4 * orders['one_at_a_time']['changed'])
    assert orders['shuffled']['accuracy'] < 75


def test_a_student_from_saved_labels_equals_the_jointly_trained_one(data, tmp_path):
    method = 'grada'
    dropout = {'model.student.backbone.model_args': {'drop_rate': 0.2}}
    joint = tiny_train(method, tmp_path / 'joint', data, dropout)
    alone = tiny_train(method, tmp_path / 'alone', data, dropout, labels_from=joint.path)
    assert same_weights(joint.student, alone.student) and list(alone.results()['weights']) == ['student']
    assert not same_weights(joint.student, tiny_train('source_only', tmp_path / 'untaught', data, dropout).student)

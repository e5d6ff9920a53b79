"""Several sources, partial and open targets, source-free tasks, held-out source images and a user's own benchmark."""

import re
import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, config_of, make_domain, read_csv, same_weights, tiny_train, weights
from mmengine.runner import Runner

import grada_mm
from grada_mm.apis.check_data import check_data
from grada_mm.config.load import load_settings
from grada_mm.datasets.benchmarks import BENCHMARKS
from grada_mm.datasets.splits import load_task
from grada_mm.errors import GradaError
from grada_mm.models.memory_bank import MemoryBank
from grada_mm.structures import NO_LABEL, Batch
from grada_mm.utils.process import undoing_runner_setup

SHORT = {'train_cfg.episodes': 1}
OPEN = {'task.open_set': True, 'task.source_classes': ['ant', 'bee']}
TARGET_ONLY = """
from grada_mm.algorithms import Algorithm
from grada_mm.models.losses import entropy
from grada_mm.registry import MODELS
from grada_mm.structures import Stream

@MODELS.register_module()
class TargetOnly(Algorithm):
    def streams(self, batch_size, episode):
        return {'target': Stream('target', batch_size)}

    def forward(self, phase, batches, progress):
        return {'entropy': entropy(self.student(batches['target'].images)).mean()}
"""


def load(data, seed=0, **task):
    return load_task({'benchmark': 'folders', **data, **task}, 8, seed)


def folders_of(split):
    return sorted(re.split(r'[\\/]', path)[-2] for path in split.images.paths)


def example(word):
    blocks = re.findall(r'```python\n(.*?)```', (ROOT / 'docs' / 'extending.md').read_text('utf-8'), re.DOTALL)
    return next(block for block in blocks if word in block)


def test_a_partial_target_keeps_all_the_models_classes(data):
    task = load(data, target_classes=['Cat', 'ant'])
    assert task.training.classes == ['ant', 'bee', 'cat'] and len(task.source) == 36
    assert folders_of(task.target) == ['ant'] * 9 + ['cat'] * 8


def test_an_open_target_is_scored_by_its_flags_and_its_labels_change_no_weight(data, tmp_path):
    run = tiny_train('mcc', tmp_path / 'run', data, SHORT | OPEN)
    rows, results = read_csv(run.predictions), run.results()
    answers = {'ant': [], 'bee': [], 'cat': []}
    for row in rows:
        answers[re.split(r'[\\/]', row['path'])[-2]].append('cat' if row['flag'] == 'unfamiliar' else row['label'])
    ant, bee, cat = (100 * given.count(name) / len(given) for name, given in answers.items())
    known = (ant + bee) / 2
    assert 0 < sum(row['flag'] == 'unfamiliar' for row in rows) < 25
    assert (results['known_accuracy'], results['unknown_accuracy']) == pytest.approx((known, cat))
    assert results['h_score'] == pytest.approx(2 * known * cat / (known + cat))
    assert (results['metric'], results['scored_images'], results['task']['open_set']) == ('h_score', 25, True)
    assert grada_mm.test(run.config, run.student)['h_score'] == pytest.approx(results['h_score'])

    for old, new in (('ant', 'wasp'), ('bee', 'ant'), ('cat', 'bee')):
        shutil.copytree(data['target'] / old, tmp_path / 'swapped' / new)
    other = tiny_train('mcc', tmp_path / 'other', data | {'target': tmp_path / 'swapped'}, SHORT | OPEN)
    assert same_weights(run.student, other.student)


def test_mmengines_runner_builds_a_model_of_the_known_classes(data, tmp_path):
    config = grada_mm.load_config(config_of('source_only'), TINY | OPEN, work_dir=tmp_path, **data)
    with undoing_runner_setup():
        assert Runner.from_cfg(config).model.num_classes == 2


def test_office_homes_protocols(tmp_path):
    first = sorted(BENCHMARKS['office_home'].classes, key=str.lower)[:25]
    make_domain(tmp_path / 'Art', {'Alarm_Clock': 1, 'Fork': 1, 'Glasses': 1})
    make_domain(tmp_path / 'Product', {'alarm clock': 1, 'TV': 1}, seed=2)
    make_domain(tmp_path / 'Clipart', {'alarm clock': 2, 'Fork': 2, 'Glasses': 2}, seed=1)
    (tmp_path / 'labeled_target_images_Clipart_1.txt').write_text('Clipart/Fork/0.png 24\nClipart/Glasses/0.png 25\n')
    tasks = {}
    for name in ('partial', 'open'):
        config = f'configs/source_only/office_home_{name}_r50.py'
        tasks[name] = load_task(load_settings(config, data_root=tmp_path, source='Ar+Pr', shots=1)['task'], 8, 0)
        assert folders_of(tasks[name].shots) == ['Fork']
    partial, opened = tasks.values()
    assert list(partial.task.target_classes) == first == opened.classes and len(partial.classes) == 65
    assert (len(partial.source), len(partial.target), len(opened.source)) == (5, 3, 3)
    assert folders_of(opened.target.take(np.flatnonzero(opened.is_unknown(opened.target)))) == ['Glasses']


def test_held_out_images_are_never_trained_on_whatever_their_names(data, tmp_path):
    task = load(data, source_holdout=0.25)
    held = set(task.held_out.images.digests)
    assert np.bincount(task.held_out.labels).tolist() == [3, 3, 3] and len(task.training.source) == 27
    assert held.isdisjoint(task.training.source.images.digests)
    assert held != set(load(data, seed=1, source_holdout=0.25).held_out.images.digests)
    renamed = shutil.copytree(data['source'], tmp_path / 'renamed')
    for file in list(renamed.glob('*/*.png')):
        file.rename(file.with_stem(f'x{99 - int(file.stem)}'))
    assert held == set(load(data | {'source': renamed}, source_holdout=0.25).held_out.images.digests)


@pytest.mark.parametrize(
    ('task', 'message'),
    [
        ({'target_classes': ['ants']}, "Did you mean 'ant'"),
        ({'target_classes': 'ant'}, 'must be a list'),
        ({'target_classes': ['ant'], 'ignore_target_labels': True}, 'target_classes chooses images by'),
        ({'source_classes': ['ant', 'bee']}, 'set task.open_set=True'),
        ({'open_set': True}, 'the source has every class'),
        ({'open_set': True, 'source_classes': ['ant', 'bee'], 'target_classes': ['cat']}, 'needs known classes'),
        ({'unknown_entropy': 0.5}, 'no effect without task.open_set'),
        ({'source_holdout': 1}, 'less than 1'),
        ({'source_holdout': 0.01}, 'holds out no image'),
        ({'source_holdout': 0.1, 'source_free': True}, 'no effect on a source-free task'),
        ({'definition': {}}, 'a name of its own'),
        ({'benchmark': 'b', 'definition': {'domain': []}}, "Did you mean 'task.definition.domains'"),
        ({'benchmark': 'b', 'definition': {'domains': ['s', 't'], 'classes': [0, 1], 'layout': 'x'}}, '{domain}'),
        ({'benchmark': 'b', 'definition': {'domains': ['s', 't'], 'classes': [0, 1], 'tasks': ['s:u']}}, "domain 'u'"),
    ],
)
def test_settings_that_cannot_work_are_refused_by_name(task, message, data):
    with pytest.raises(GradaError, match=message):
        load(data, **task)


def test_source_free(data, tmp_path, monkeypatch):
    (tmp_path / 'target_only.py').write_text(TARGET_ONLY)
    monkeypatch.syspath_prepend(tmp_path)
    source = shutil.copytree(data['source'], tmp_path / 'source')
    first = tiny_train('source_only', tmp_path / 'first', data | {'source': source}, SHORT)
    shutil.rmtree(source)
    start, target = {'load_from': first.student}, {'target': data['target']}
    for method in ('mcc', 'grada_plus'):
        with pytest.raises(GradaError, match='learns from source images, and this task is source-free'):
            tiny_train(method, tmp_path / method, target, start)
    assert re.search(r'class +target\nant +9', check_data(config_of('mcc'), start, **target))

    options = start | SHORT | {'custom_imports': {'imports': ['target_only']}, 'model.type': 'TargetOnly'}
    run = tiny_train('source_only', tmp_path / 'run', target, options)
    results = run.results()
    assert list(results['splits']) == ['target'] and results['task']['source_free'] and results['scored_images'] == 25
    assert not same_weights(first.student, run.student)
    with pytest.raises(GradaError, match='source-free. Use train'):
        grada_mm.adapt(out=tmp_path / 'next', from_run=run.path)
    shutil.rmtree(first.path)
    assert grada_mm.test(run.config, run.student)['accuracy'] == results['accuracy']


def test_a_source_free_benchmark_takes_the_students_classes_and_needs_no_source_folder(tmp_path):
    make_domain(tmp_path / 'photo', {'horse': 4, 'dog': 4})
    make_domain(tmp_path / 'pacs' / 'sketch', {'horse': 1, 'dog': 2, 'house': 3}, seed=1)
    first = tiny_train('source_only', tmp_path / 'run', dict.fromkeys(['source', 'target'], tmp_path / 'photo'), SHORT)
    config, options = 'configs/mcc/pacs_r18_small.py', {'task.source_free': True, 'task.open_set': True}
    with pytest.raises(GradaError, match='Name it in load_from'):
        load_settings(config, options)
    settings = load_settings(config, options | {'load_from': first.path}, data_root=tmp_path / 'pacs', target='S')
    task = load_task(settings['task'], 8, 0)
    assert task.classes == ['dog', 'horse'] and not len(task.training.source)
    assert sorted(task.target.labels) == [NO_LABEL] * 3 + [0, 0, 1] and task.is_unknown(task.target).sum() == 3


def test_an_own_benchmarks_lists_number_its_classes(tmp_path):
    for seed, domain in enumerate('st'):
        make_domain(tmp_path, {f'{domain}_images': 3}, seed)
        (tmp_path / f'{domain}.txt').write_text(''.join(f'{domain}_images/{n}.png {n % 2}\n' for n in range(3)))
    definition = {'domains': ['s', 't'], 'classes': ['zebra', 'ant'], 'layout': '{domain}.txt'}
    task = load({'source': 's', 'target': 't'}, benchmark='mine', root=tmp_path, definition=definition)
    assert [task.classes[label] for label in task.target.labels[np.argsort(task.target.positions)]] == [
        'zebra',
        'ant',
        'zebra',
    ]


def test_the_docs_example_of_a_memory_bank_resumes_exactly(data, tmp_path, monkeypatch):
    (tmp_path / 'temporal_ensemble.py').write_text(example('MemoryBank'))
    monkeypatch.syspath_prepend(tmp_path)
    options = {'custom_imports': {'imports': ['temporal_ensemble']}, 'model.type': 'TemporalEnsemble', 'task.shots': 1}
    whole = tiny_train('source_only', tmp_path / 'whole', data, options | {'train_cfg.episodes': 2})
    tiny_train('source_only', tmp_path / 'parts', data, options | SHORT)
    parts = tiny_train('source_only', tmp_path / 'parts', data, options | {'train_cfg.episodes': 2}, resume=True)
    bank = weights(whole.last_checkpoint())['bank._extra_state']
    assert bank.shape == (22, 3) and (bank != 1 / 3).any(1).all()
    assert same_weights(whole.last_checkpoint(), parts.last_checkpoint())


def test_a_memory_bank_averages_repeats_and_refuses_other_images():
    def batch(*numbers):
        return Batch((), torch.empty(0), torch.empty(0), torch.tensor(numbers))

    bank = MemoryBank()
    bank.start(torch.ones(3, 1), first=10)
    bank.update(batch(12, 10, 12), torch.tensor([[3.0], [9.0], [7.0]]), momentum=0.75)
    assert bank[batch(10, 11, 12)].flatten().tolist() == [3, 1, 2]
    with pytest.raises(IndexError):
        bank[batch(9)]

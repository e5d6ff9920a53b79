"""`adapt` with its default config and small networks: student selection, validation, resuming and its options."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import CNN, SMALL_ADAPT_CONFIG, hook, make_domain, read_csv, same_weights, weights

import grada_mm
from grada_mm.artifacts.files import digest_file
from grada_mm.artifacts.models import Checkpoint
from grada_mm.artifacts.run_outputs import RunOutputs
from grada_mm.cli.main import main
from grada_mm.config.adaptation import AdaptationConfig
from grada_mm.config.load import load_settings
from grada_mm.errors import GradaError, Interrupted
from grada_mm.pipelines.adaptation import student_selection
from grada_mm.pipelines.adaptation.candidates import StudentCandidate
from grada_mm.pipelines.adaptation.loading import DEFAULT_CONFIG, GPU_CONFIG
from grada_mm.pipelines.adaptation.student_selection import ScoredCandidate, StudentSelection
from grada_mm.teachers.ensemble import teacher

NO_LEARNING = {'optim_wrapper.optimizer.lr': 0.0, 'model.tuning': None}


@pytest.fixture(scope='module')
def task(tmp_path_factory):
    """The arguments of `adapt`, but for `out`."""
    root = tmp_path_factory.mktemp('adapt')
    (root / 'small.py').write_text(SMALL_ADAPT_CONFIG)
    source = make_domain(root / 'source', dict.fromkeys(['ant', 'bee', 'cat'], 12), seed=1)
    target = make_domain(root / 'target', dict.fromkeys(['ant', 'bee', 'cat'], 20), seed=2, shift=30)
    return {'source': source, 'target': target, 'config': root / 'small.py'}


@pytest.fixture(scope='module')
def finished(task, tmp_path_factory):
    return grada_mm.adapt(**task, out=tmp_path_factory.mktemp('finished'))


@pytest.fixture
def without_export(monkeypatch):
    monkeypatch.setattr('grada_mm.apis.adapt.report', lambda *_, **__: None)
    monkeypatch.setattr('grada_mm.apis.adapt.export', lambda *_: None)


@pytest.fixture
def calls(monkeypatch):
    """The fits of the teacher and the writes of the results, in order."""
    names = []

    def record(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: names.append(name) or function(*arguments))

    record(teacher, 'fit_ensemble')
    record(RunOutputs, 'write')
    return names


def make_selection(gaps):
    """Two trained candidates, then two poolings of one encoder."""
    candidates = [
        StudentCandidate({'backbone': CNN | {'name': f'net{index}'}}, 32, *frozen)
        for index, frozen in enumerate([(), (), ('dino', 'token'), ('dino', 'mean')])
    ]
    return StudentSelection(list(map(ScoredCandidate, candidates, [1, 2, 20, 20], gaps, strict=True)), tolerance=2)


def test_the_exported_student_classifies_new_images(finished, tmp_path):
    new = make_domain(tmp_path, dict.fromkeys(['ant', 'bee', 'cat'], 10), seed=3, shift=30)
    results, history = finished.results(), Checkpoint.read(finished.path).history
    assert grada_mm.evaluate(finished.onnx, new).accuracy > 90
    assert results['student_choice'].startswith('The student is test_resnet') and results['verdict'] == 'good'
    assert ['accuracy_gap' in record for record in history] == [False, True, False]
    assert 'Verdict: good' in (finished.path / 'report.html').read_text()


@pytest.mark.cpu
def test_names_and_order_change_nothing(task, finished, tmp_path, without_export, calls):
    (tmp_path / 'flat').mkdir()
    for index, path in enumerate(sorted(task['target'].rglob('*.png'))):
        shutil.copy(path, tmp_path / 'flat' / f'{index * 7 % 60}.png')
    run = grada_mm.adapt(**task | {'target': tmp_path / 'flat'}, out=tmp_path / 'out')
    assert same_weights(run.student, finished.student) and calls == ['fit_ensemble', 'write']
    assert run.results()['estimated_accuracy'] == finished.results()['estimated_accuracy']


@pytest.mark.cpu
@pytest.mark.parametrize('stage', [5, 25, 'assessment'])
def test_it_resumes_exactly_without_fitting_again(stage, task, finished, tmp_path, without_export, calls, monkeypatch):
    def interrupt(*_):
        raise Interrupted('', 15)

    with monkeypatch.context() as patches, pytest.raises(Interrupted):
        patches.setattr('grada_mm.pipelines.adaptation.assessment.calibrate', interrupt)
        grada_mm.adapt(**task, out=tmp_path, options={} if stage == 'assessment' else hook('Signal', step=stage))
    assert not (tmp_path / 'metrics.json').exists() and not (tmp_path / 'student.pth').exists()
    run = grada_mm.adapt(**task, out=tmp_path, resume=True)
    assert calls == ['fit_ensemble', 'write'] and same_weights(run.student, finished.student)
    assert run.results() == finished.results() and read_csv(run.predictions) == read_csv(finished.predictions)


def test_train_does_not_replace_the_calibrated_results(finished, tmp_path):
    copy = shutil.copytree(finished.path, tmp_path / 'copy')
    run = grada_mm.train(copy / 'config.py', work_dir=copy, resume=True)
    assert digest_file(run.student) == digest_file(finished.student) and run.results()['verdict']


@pytest.mark.cpu
def test_a_student_that_fails_validation_is_replaced_also_after_resuming(task, tmp_path, without_export, calls):
    run = grada_mm.adapt(**task, out=tmp_path / 'whole', options=NO_LEARNING)
    choice = run.results()['student_choice']
    assert (
        choice.startswith('The student is test_vit (frozen') and 'after training' in choice and 'would lose' in choice
    )
    assert run.results()['accuracy'] > 90 and calls == ['fit_ensemble', 'write']
    rows = read_csv(run.predictions)
    deployed = grada_mm.Inferencer(run.student)([row['path'] for row in rows])  # by the network, not by the cache
    assert [row['pred_score'] for row in deployed] == pytest.approx(
        [float(row['confidence']) for row in rows], abs=1e-3
    )

    with pytest.raises(Interrupted):
        grada_mm.adapt(**task, out=tmp_path / 'resumed', options=NO_LEARNING | hook('Signal', step=5))
    resumed = grada_mm.adapt(**task, out=tmp_path / 'resumed', options=NO_LEARNING, resume=True)
    assert same_weights(resumed.student, run.student) and resumed.results() == run.results()


def test_validation_images_are_trained_on_in_the_last_episode_alone(task, tmp_path, without_export):
    from probes import Callback

    seen = [set(), set(), set()]
    Callback.function = lambda runner, batches: seen[runner.epoch].update(batches['target'].numbers.tolist())
    grada_mm.adapt(**task, out=tmp_path, options=hook('Callback'))
    assert 45 <= len(seen[0] | seen[1]) <= 50 and len(seen[2]) == 60


@pytest.mark.parametrize(
    ('gaps', 'expected'),
    [([2, 0, 0, 0], 0), ([7, 4, 6, 5], 1), ([30, 9, 7, 8], 1), ([30, 20, 7, 8], 2), ([30, 20, 8, 7], 3)],
)
def test_the_cheapest_candidate_within_the_tolerance_is_selected(gaps, expected):
    selection = make_selection(gaps)
    assert selection.selected is selection.scores[expected]


def test_a_measured_gap_rejects_a_candidate_only_beyond_its_standard_error():
    selection = make_selection([30, 4, 8, 9])
    assert selection.reject_if_outperformed(13, standard_error=3) is None
    assert selection.reject_if_outperformed(14, standard_error=3).selected is selection.scores[2]
    assert replace(selection, scores=selection.scores[1:2]).reject_if_outperformed(90, 0) is None


def test_max_latency_excludes_candidates_and_its_cost_is_stated(task, tmp_path, without_export, monkeypatch):
    with pytest.raises(GradaError, match='cannot be met: test_resnet takes'):
        grada_mm.adapt(**task, out=tmp_path, max_latency=1e-4, options={'model.student.backbone': CNN})
    monkeypatch.setattr(StudentCandidate, 'measure_latency', lambda self, _: 50 if self.encoder else 5)
    monkeypatch.setattr(student_selection, '_estimate_gap', lambda job, fitted, each: 1 if each.encoder else 21)
    choice = grada_mm.adapt(**task, out=tmp_path, max_latency=10).results()['student_choice']
    assert choice.startswith('The student is test_resnet') and 'would gain about 20 points' in choice


@pytest.mark.parametrize(
    ('agreement', 'options', 'is_tuned'),
    [(0.95, {}, False), (0.8, {}, True), (0.95, {'model': {'tuning': {'lr': 1e-3}}}, True)],
)
def test_fine_tuning_is_skipped_where_zero_shot_confirms_the_source(
    agreement, options, is_tuned, task, tmp_path, without_export, monkeypatch
):
    monkeypatch.setattr(teacher.EnsembleTeacher, 'measure_zero_shot_agreement', lambda *_: agreement)
    run = grada_mm.adapt(**task, out=tmp_path, options=options | {'train_cfg.episodes': 1})
    assert ('tuned' in run.results()['weights']) == is_tuned
    assert grada_mm.test(run.config, run.path, teacher=True)['accuracy'] == run.results()['teacher_accuracy']


def test_the_command_adds_an_encoder_and_imposes_a_class_prior(task, clip, tmp_path, without_export):
    (tmp_path / 'prior.csv').write_text('class,count\nant,1\nbee,1\ncat,0\n')
    words = ['adapt', task['source'], task['target'], '--config', task['config'], '--out', tmp_path / 'out']
    main(list(map(str, [*words, '--encoder', clip['pretrained'], '--class-prior', tmp_path / 'prior.csv'])))
    stored = Checkpoint.read(tmp_path / 'out')
    assert f'local-dir:{clip["pretrained"]}' in stored.card.weights.values()
    assert stored.config['model']['teacher']['class_prior'] == [('ant', 1), ('bee', 1), ('cat', 0)]
    assert set(np.load(tmp_path / 'out' / 'evaluation.npz')['teacher'].tolist()) == {0, 1}


def test_a_round_on_the_same_images_follows_a_new_class_prior(task, tmp_path, without_export):
    data = {name: shutil.copytree(task[name], tmp_path / name) for name in ('source', 'target')}
    for directory in data.values():
        (directory / 'cat').rename(directory / 'type')  # which is also a config's key
    options = {'adaptation.candidates': [{'encoder': 'dino'}], 'model.tuning': None}
    first = grada_mm.adapt(**task | data, out=tmp_path / 'first', options=options)
    second = grada_mm.adapt(out=tmp_path / 'second', from_run=first.path, class_prior={'ant': 1, 'bee': 1, 'type': 4})
    before, after = (weights(run.student)['head.weight'] for run in (first, second))
    assert (after - before).norm() > 0.2 * before.norm()  # fitted again, which the frozen student's rate cannot do
    assert grada_mm.test(second.config, second.path, teacher=True)['accuracy'] == second.results()['teacher_accuracy']


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        ({'class_prior': 'even'}, "must be 'uniform', 'source' or a file"),
        ({'class_prior': {'ant': 1}}, 'no frequency for bee, cat'),
        ({'encoders': 'test_vti'}, "Did you mean 'test_vit"),
        ({'options': {'adaptation.tolerence': 1}}, "Did you mean 'adaptation.tolerance'"),
        ({'options': {'adaptation.candidates': [{'encoder': 'dinov2'}]}}, "Did you mean 'dino'"),
        ({'options': {'model.teacher.prior_cuont': 1}}, "Did you mean 'model.teacher.prior_count'"),
        ({'options': {'model.jitter.rotate': 1}}, "Did you mean 'rotation'"),
        ({'options': {'adaptation.tolerance': 1}, 'student': 'test_vit'}, 'adaptation.tolerance has no effect'),
        ({'config': 'configs/mcc/folders_r18.py', 'class_prior': 'uniform'}, '--class-prior has no effect'),
    ],
)
def test_a_mistake_is_refused_before_the_teacher_is_fitted(arguments, message, task, tmp_path, calls):
    with pytest.raises(GradaError, match=message):
        grada_mm.adapt(**task | arguments, out=tmp_path)
    assert not calls


def test_train_refuses_adapts_config(task, tmp_path):
    with pytest.raises(GradaError, match='`adaptation` has no effect on train'):
        grada_mm.train(task['config'], source=task['source'], target=task['target'], work_dir=tmp_path)


@pytest.mark.parametrize(
    ('config', 'image_count', 'expected'),
    [(DEFAULT_CONFIG, 9, 120), (DEFAULT_CONFIG, 4000, 2000), (DEFAULT_CONFIG, 10**6, 6000), (GPU_CONFIG, 10**6, 50000)],
)
def test_the_schedule_grows_with_the_data_and_the_hardware(config, image_count, expected):
    schedule = AdaptationConfig(**load_settings(config)['adaptation']).compute_schedule(image_count, 32)
    assert schedule['episodes'] * schedule['steps_per_episode'] == expected

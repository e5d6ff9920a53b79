"""Sweeps of several configs and of grids. Their runs train in this process; test_sweep.py starts real ones."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import TINY, config_of, make_domain, read_csv
from scipy.stats import entropy
from test_settings import example

import grada_mm
from grada_mm.apis.check_data import check_data
from grada_mm.apis.sweeping import processes
from grada_mm.apis.sweeping.words import config_folders, grid_points, point_folder, task_pairs
from grada_mm.artifacts.runs import RunFolder
from grada_mm.cli.main import main
from grada_mm.datasets.task import Task
from grada_mm.errors import GradaError
from grada_mm.evaluation.contest import Candidate, Contest
from grada_mm.registry import SCORERS
from grada_mm.visualization.sweep_tables import ORACLE, losses_table, results_table
from grada_mm.visualization.tables import latex, markdown

RATE = 'optim_wrapper.optimizer.lr'
GRID = {RATE: [1e-05, 0.01]}
OPTIONS = TINY | {'train_cfg.episodes': 1, 'train_cfg.steps_per_episode': 4}
CONFIG = config_of('source_only')


@pytest.fixture
def started(monkeypatch):
    """The environment of each run that a sweep starts."""
    environments = []

    class InThisProcess:
        def __init__(self, command, env, **_):
            environments.append(env)
            with contextlib.suppress(SystemExit):
                main(command[3:])

        def poll(self):
            return 0

    monkeypatch.setattr(processes, 'subprocess', SimpleNamespace(**vars(subprocess) | {'Popen': InThisProcess}))
    return environments


def sweep(data, folder, config=CONFIG, options=None, **arguments):
    tasks = [f'{data["source"]}:{data["target"]}']
    return grada_mm.sweep(config, tasks, work_dir=folder, options=OPTIONS | (options or {}), **arguments)


def test_several_configs_pick_up_their_own_sweeps_and_share_the_gpus(data, tmp_path, started, monkeypatch):
    first = tmp_path / 'source_only_folders_r18'
    sweep(data, first, seeds=[0])
    recipe = json.loads((first / 'sweep.json').read_text())
    of_version_1 = ['model', 'train_dataloader', 'train_cfg', 'optim_wrapper', 'param_scheduler']
    of_version_1 += ['task.benchmark', 'task.list_order', 'task.labelled']
    recipe['recipe'] = {key: recipe['recipe'][key] for key in of_version_1}
    (first / 'sweep.json').write_text(json.dumps(recipe))
    (first / '.grada-mm.json').unlink()
    with pytest.raises(GradaError, match='another task.target_classes'):
        sweep(data, first, options={'task.target_classes': ['ant']})

    monkeypatch.setattr(processes, 'usable_gpus', lambda: ['3', 'GPU-5'])
    sweep(data, tmp_path, [CONFIG, config_of('mcc')], seeds=[0, 1])
    assert [env['CUDA_VISIBLE_DEVICES'] for env in started[1:]] == ['3', 'GPU-5', '3']
    rows = read_csv(tmp_path / 'table.csv')
    assert [row['Method'] for row in rows] == ['source_only', 'mcc']
    for row in rows:
        folder = tmp_path / f'{row.pop("Method")}_folders_r18'
        scores = [RunFolder(folder / f'source-target_seed{seed}').results()['accuracy'] for seed in (0, 1)]
        assert row['Mean'] == f'{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}'
        assert read_csv(folder / 'table.csv') == [row]


def test_changing_the_targets_labels_changes_no_selection(data, tmp_path, started):
    for old, new in (('ant', 'bee'), ('bee', 'cat'), ('cat', 'ant')):
        shutil.copytree(data['target'] / old, tmp_path / 'target' / new)
    sweep(data, tmp_path / 'true', grid=GRID, select='source_validation')
    sweep(data | {'target': tmp_path / 'target'}, tmp_path / 'false', grid=GRID, select='source_validation')
    true, false = (read_csv(tmp_path / name / 'runs.csv') for name in ('true', 'false'))
    assert [row.pop('accuracy') for row in true] != [row.pop('accuracy') for row in false]
    assert [row | {'oracle': ''} for row in true] == [row | {'oracle': ''} for row in false]
    assert SCORERS.module_dict.keys() <= true[0].keys() and all(true[0].values())
    assert true[0]['entropy'] != true[1]['entropy']

    sweep(data, tmp_path / 'true', grid=GRID, select='entropy')
    assert len(started) == 4  # the held-out share stays, so nothing trains again


def test_a_finished_grid_takes_any_scorer_of_the_target(data, tmp_path, started, monkeypatch, capsys):
    words = ['sweep', CONFIG, '--tasks', f'{data["source"]}:{data["target"]}', '--work-dir', str(tmp_path / 'out')]
    words += ['--grid', f'{RATE}=1e-5,1e-2', '--cfg-options', *(f'{key}={value!r}' for key, value in OPTIONS.items())]
    main(words)
    assert ORACLE in capsys.readouterr().out
    runs = [RunFolder(tmp_path / 'out' / f'{RATE}={rate}' / 'source-target_seed0') for rate in GRID[RATE]]
    assert runs[0].results()['splits']['source']['images'] == 36
    answers = [
        np.array([row['pred_scores'] for row in grada_mm.Inferencer(run.student)(data['target'])]) for run in runs
    ]
    information = [entropy(each.mean(0)) - entropy(each, axis=1).mean() for each in answers]
    rows, scores = read_csv(tmp_path / 'out' / 'runs.csv'), [run.results()['accuracy'] for run in runs]
    assert [float(row['information_maximisation']) for row in rows] == pytest.approx(information, abs=1e-4)
    (row,) = read_csv(tmp_path / 'out' / 'table.csv')
    assert (row['Mean'], row[ORACLE]) == (f'{scores[np.argmax(information)]:.1f}', f'{max(scores):.1f}')

    (tmp_path / 'nuclear_norm.py').write_text(example('SCORERS'))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(SCORERS, '_module_dict', dict(SCORERS.module_dict))
    own = {'custom_imports': {'imports': ['nuclear_norm']}}
    sweep(data, tmp_path / 'out', options=own, grid=GRID, select='nuclear_norm')
    norms = [np.linalg.svd(each, compute_uv=False).sum() for each in answers]
    rows = read_csv(tmp_path / 'out' / 'runs.csv')
    assert [float(row['nuclear_norm']) for row in rows] == pytest.approx(norms, abs=1e-3)
    assert rows[np.argmax(norms)]['chosen'] == '1' and len(started) == 2
    with pytest.raises(GradaError, match='trained on all of them'):
        sweep(data, tmp_path / 'out', grid=GRID, select='source_validation')


def test_the_docs_example_of_a_benchmark(tmp_path, started):
    for seed, domain in enumerate(('render', 'line_a', 'line_b')):
        for part, count in (('train', 3), ('test', 2)):
            classes = dict.fromkeys(('bolt', 'nut', 'spring_washer'), count)
            make_domain(tmp_path / 'data' / domain / part, classes, 10 * seed + count)
    config = tmp_path / 'parts.py'
    config.write_text(example('definition='))
    assert 'spring washer        3        3        2' in check_data(config, data_root=tmp_path / 'data')
    text = grada_mm.sweep(config, data_root=tmp_path / 'data', work_dir=tmp_path / 'out', options=OPTIONS)
    results = RunFolder(tmp_path / 'out' / 'render_line_a-line_b_seed0').results()
    assert {name: split['images'] for name, split in results['splits'].items()} == {
        'source': 18,
        'target': 9,
        'test': 6,
    }
    (row,) = read_csv(tmp_path / 'out' / 'table.csv')
    assert row['render+line_a→line_b'] == f'{results["mean_class_accuracy"]:.1f}' and 'Mean class accuracy' in text

    free = OPTIONS | {'task.source_free': True, 'load_from': tmp_path / 'out' / 'render-line_a_seed0'}
    arguments = {'data_root': tmp_path / 'data', 'work_dir': tmp_path / 'free', 'shots': [1]}
    with pytest.raises(GradaError, match='one student for several sources'):
        grada_mm.sweep(config, options=free, **arguments)
    with pytest.raises(GradaError, match='render-line_a_1shot_seed0 does not exist'):
        grada_mm.sweep(config, options=free | {'load_from': tmp_path / 'out' / '{run}'}, **arguments)


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        ({'select': 'entropy'}, 'no effect without --grid'),
        ({'grid': GRID, 'select': 'entropi'}, "Did you mean 'entropy'"),
        ({'grid': GRID, 'select': 'oracle'}, 'needs no labels'),
        ({'grid': GRID, 'select': "dict(type='soft_neighbourhood_density', temp=1)"}, 'temperature'),
        ({'grid': GRID, 'select': 'source_validation', 'options': {'task.source_holdout': 0}}, 'is 0'),
        ({'grid': ['randomness.seed=0,1']}, 'cannot vary randomness.seed'),
        ({'grid': [f'{RATE}=1,']}, '--grid takes'),
        ({'grid': [f'{RATE}=1,fast']}, 'must be a number'),
        ({'grid': ['train_cfg.episodes=1,2']}, 'both --grid and --cfg-options'),
        ({'grid': ['model.mcc_from=0,1'], 'config': [config_of('mcc'), CONFIG]}, r'source_only.*model\.mcc_from'),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(arguments, message, data, tmp_path):
    with pytest.raises(GradaError, match=message):
        sweep(data, tmp_path / 'out', **arguments)
    assert not (tmp_path / 'out').exists()


def test_a_users_file_is_not_overwritten(data, tmp_path, started):
    (tmp_path / 'runs.csv').write_text('mine')
    with pytest.raises(GradaError, match='runs.csv exists'):
        sweep(data, tmp_path, grid=GRID)
    assert not started and (tmp_path / 'runs.csv').read_text() == 'mine'


def test_the_words_of_a_sweep(tmp_path):
    points = grid_points(["b=dict(type='X', y=[1, 2]),'p,q'", 'a=1e-3,0.001,None'], {})
    assert points == [{'a': a, 'b': b} for a in (0.001, None) for b in ({'type': 'X', 'y': [1, 2]}, 'p,q')]
    names = [point_folder({'k': value}) for value in ('a/b', 'a_b', 'A_b', '../..', 'x' * 300)]
    assert len(set(names)) == 5 and all(Path(name).name == name.lower() and len(name) < 120 for name in names)

    (tmp_path / 'a+b').mkdir()
    pairs = task_pairs({'benchmark': 'folders', 'root': tmp_path}, ['a+b:c', 'x+y->c', r'C:\s+D:\s:E:\t', ':c'], 0)
    assert pairs == [('a+b', 'c'), (('x', 'y'), 'c'), ((r'C:\s', r'D:\s'), r'E:\t'), (None, 'c')]
    configs = [tmp_path / name for name in ('dark/old/x.py', 'mme/old/x.py', 'dann/x.py')]
    assert config_folders(configs) == ['dark_old_x', 'mme_old_x', 'dann_x']


def test_the_oracles_column_and_each_scorers_loss():
    def contest(target, seed, scores):
        ratings = [{'first': 1, 'second': 0}, {'first': 0, 'second': 1}]
        runs = [None if score is None else {'accuracy': score} for score in scores]
        candidates = [Candidate('', run, rated if run else {}) for run, rated in zip(runs, ratings, strict=True)]
        return Contest('[a]\nb', Task('folders', 's', target), seed, candidates)

    scores = {('t', 0): (50, 60), ('t', 1): (70, 50), ('u', 0): (10, 40), ('u', 1): (None, 30)}
    contests = [contest(target, seed, pair) for (target, seed), pair in scores.items()]
    assert results_table(contests, 'first').rows == [
        ['student [1 of 8 runs are unfinished]', '0', '60.0 ± 14.1', '20.0 ± 14.1', '40.0 ± 14.1', '50.0 ± 0.0']
    ]
    losses = losses_table(contests, ['first', 'second', 'unrated'])
    assert losses.rows[0][2:] == ['10.0 ± 14.1', '5.0 ± 7.1', '7.5 ± 3.5']
    assert '\n{}[a] b' in latex(losses) and r'| \[a\] b' in markdown(losses)


def test_numpys_values_make_a_grid_and_a_diverged_run_gets_no_rating(data, tmp_path, started):
    grid, options = {RATE: np.array([1e30, 0.01])}, {'train_cfg.steps_per_episode': np.int64(1)}
    with pytest.raises(GradaError, match='failed'):
        sweep(data, tmp_path, options=options, grid=grid, seeds=np.arange(1), select='source_validation')
    diverged, sound = read_csv(tmp_path / 'runs.csv')
    assert not diverged['accuracy'] and not diverged['source_validation'] and sound['chosen'] == '1'


def test_a_checkpoint_in_load_from_starts_a_sweeps_run_and_is_not_resumed(run, data, tmp_path, started):
    sweep(data, tmp_path, options={'load_from': run.last_checkpoint()})
    assert RunFolder(tmp_path / 'source-target_seed0').results()['episodes'] == 1


def test_finished_runs_do_not_stand_for_other_folders_of_the_same_names(data, tmp_path, started):
    first = {name: shutil.copytree(path, tmp_path / 'first' / name) for name, path in data.items()}
    sweep(first, tmp_path / 'out')
    with pytest.raises(GradaError, match='holds a sweep of .*first'):
        sweep(data, tmp_path / 'out')
    with pytest.raises(GradaError, match='another task.ignore_target_labels'):
        sweep(first, tmp_path / 'out', options={'task.ignore_target_labels': True})
    shutil.rmtree(tmp_path / 'first')  # as if it had moved
    sweep(data, tmp_path / 'out')
    assert len(started) == 1


def test_finished_runs_do_not_stand_for_another_data_root(tmp_path, started):
    for seed, domain in enumerate(('photo', 'sketch')):
        make_domain(tmp_path / 'pacs' / domain, {'dog': 4, 'horse': 4}, seed)
    common = {'config': 'configs/source_only/pacs_r18_small.py', 'tasks': 'P:S', 'work_dir': tmp_path / 'out'}
    grada_mm.sweep(**common, options=OPTIONS, data_root=tmp_path / 'pacs')
    with pytest.raises(GradaError, match='holds a sweep of .*pacs, not of .*blurred'):
        grada_mm.sweep(**common, options=OPTIONS, data_root=tmp_path / 'blurred')


@pytest.mark.parametrize(
    ('option', 'flag'),
    [({'task.source': 'cartoon'}, '--tasks'), ({'randomness.seed': 3}, '--seeds'), ({'work_dir': 'out'}, '--work-dir')],
)
def test_options_that_a_sweep_would_overrule_are_refused(option, flag, tmp_path):
    with pytest.raises(GradaError, match=f'no effect on this sweep, where {flag} decides'):
        grada_mm.sweep('configs/mcc/pacs_r18_small.py', seeds=[0, 1], work_dir=tmp_path, options=option)

import statistics
import time

import pytest
from forked import run_alone
from helpers import arguments, make_domain, read_csv, start

from grada_mm.artifacts.runs import RunFolder
from grada_mm.datasets.task import Task
from grada_mm.evaluation.contest import Candidate, Contest
from grada_mm.visualization.sweep_tables import results_table
from grada_mm.visualization.tables import latex, markdown


def test_an_interrupted_sweep_finishes_only_what_is_missing_and_survives_a_failure(tmp_path):
    for seed, domain in enumerate(('photo', 'sketch')):
        make_domain(tmp_path / 'pacs' / domain, {'dog': 5, 'horse': 5}, seed)
    words = ['sweep', 'configs/source_only/pacs_r18_small.py', '--work-dir', tmp_path / 'out', '--seeds', 0, 1]
    flags = arguments('source_only', {'data_root': tmp_path / 'pacs'})
    runs = [RunFolder(tmp_path / 'out' / f'photo-sketch_seed{seed}') for seed in (0, 1)]
    process = start(*words, '--tasks', 'P:S', *flags)
    while not runs[0].metrics.exists() and process.poll() is None:
        time.sleep(0.05)
    process.terminate()
    assert 'Run the same command' in process.communicate()[0]
    written = runs[0].metrics.stat().st_mtime_ns

    code, output = run_alone(*words, '--tasks', 'P:C', 'P:S', *flags)  # there is no cartoon folder
    assert code and '2 runs failed' in output and runs[0].metrics.stat().st_mtime_ns == written
    scores = [run.results()['accuracy'] for run in runs]
    (row,) = read_csv(tmp_path / 'out' / 'table.csv')
    assert (row['P→S'], row['P→C'], row['Mean']) == (
        f'{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}',
        '–',
        '–',
    )
    assert '2 of 2 runs are already finished' in run_alone(*words, '--tasks', 'P:S', *flags)[1]
    assert 'another train_cfg' in run_alone(*words, '--tasks', 'P:S', *flags, 'train_cfg.episodes=1')[1]


@pytest.fixture
def table():
    scores = {('a_b', 0): 50, ('a_b', 1): 60, ('<b>|&', 0): 70, ('<b>|&', 1): 90}
    common = {'list_order': True, 'shots_origin': 'seeded split', 'teacher_accuracy': 100}
    return results_table(
        [
            Contest('m', Task('folders', 's', name, 1), seed, [Candidate('', common | {'accuracy': score})])
            for (name, seed), score in scores.items()
        ]
    )


def test_the_tables_numbers_and_marks(table):
    assert table.rows[0][1:] == ['1 (seeded)', '55.0 ± 7.1', '80.0 ± 14.1', '67.5 ± 10.6']
    assert table.rows[1][0].startswith('teacher [list order')


def test_names_stay_text_in_tables(table):
    assert r's→\<b\>\|\&' in markdown(table) and r'a\_b & s$\rightarrow$$<$b$>$$|$\&' in latex(table)

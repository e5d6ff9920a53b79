"""The papers' kind of table: tasks across, mean ± s.d. over seeds in the cells."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from statistics import mean, stdev
from typing import Any

from grada_mm.datasets.task import Task, each
from grada_mm.evaluation.contest import Contest
from grada_mm.evaluation.evaluator import marks
from grada_mm.visualization.tables import Table

ORACLE = 'Oracle mean (target labels)'

Measure = Callable[[Contest], float | None]


def results_table(contests: Sequence[Contest], scorer: str | None = None) -> Table:
    """A row for each method, number of shots and network. With a `scorer`, the cells are of the runs that it chose."""
    titles = _distinct(_title(contest.task) for contest in contests)
    rows = []
    for group in _rows(contests):
        runs = _finished(group)
        has_teacher = any(f'teacher_{group[0].task.metric}' in run for run in runs)
        for network, prefix in [('student', ''), *[('teacher', 'teacher_')] * has_teacher]:
            chosen = partial(_chosen_score, scorer=scorer, prefix=prefix)
            cells = [_cell([chosen(each) for each in group if _title(each.task) == title]) for title in titles]
            cells.append(_mean_cell(group, chosen))
            if scorer:
                cells.append(_mean_cell(group, partial(_oracle_score, prefix=prefix)))
            rows.append([group[0].method, network + _marks(group), _shots(group), *cells])
    header = ['Method', 'Network', 'Shots', *titles, 'Mean', *[ORACLE] * bool(scorer)]
    caption = f'{_metric(contests)} (%) of the last checkpoint; seeds {_seeds(contests)}.'
    if held_out := _distinct(f'{100 * each.task.source_holdout:g}%' for each in contests if each.task.source_holdout):
        caption += f' Of the source, {" or ".join(held_out)} was held out.'
    if scorer:
        caption += (
            f' For each task and seed, {scorer} chose among {len(contests[0].candidates)} grid points without the '
            "target's labels. The oracle chose the best student by them, so its figure is not a result."
        )
    return _without_lone_method(Table(header, rows, caption, labels=3), contests)


def losses_table(contests: Sequence[Contest], scorers: Sequence[str]) -> Table:
    """What each scorer's choices lose against the oracle's, for each method."""
    rated = {name for contest in contests for candidate in contest.candidates for name in candidate.ratings}
    names = [name for name in scorers if name in rated]
    measures: list[Measure] = [*(partial(Contest.loss, scorer=name) for name in names), Contest.loss_by_chance]
    rows = [
        [group[0].method + _marks(group), _shots(group), *(_mean_cell(group, measure) for measure in measures)]
        for group in _rows(contests)
    ]
    caption = (
        f'{_metric(contests)}: points lost against the oracle, which chooses by the labels of the target. '
        f'The mean over tasks; seeds {_seeds(contests)}.'
    )
    return Table(['Method', 'Shots', *names, 'Random choice'], rows, caption)


def runs_table(contests: Sequence[Contest], scorers: Sequence[str]) -> tuple[list[str], list[list[object]]]:
    """A header, and a row of unrounded figures for each run. The first scorer is the one that chooses."""
    rows: list[list[object]] = []
    for contest in contests:
        chosen, oracle = contest.chosen(scorers[0]), contest.oracle()
        for candidate in contest.candidates:
            run = [contest.method, _title(contest.task), contest.task.shots, contest.seed, candidate.point]
            ratings = [candidate.ratings.get(name) for name in scorers]
            rows.append([*run, int(candidate is chosen), *ratings, contest.score(candidate), int(candidate is oracle)])
    return ['method', 'task', 'shots', 'seed', 'point', 'chosen', *scorers, contests[0].task.metric, 'oracle'], rows


def _chosen_score(contest: Contest, scorer: str | None, prefix: str) -> float | None:
    return contest.score(contest.chosen(scorer), prefix)


def _oracle_score(contest: Contest, prefix: str) -> float | None:
    return contest.score(contest.oracle(), prefix)


def _rows(contests: Sequence[Contest]) -> list[list[Contest]]:
    groups = defaultdict(list)
    for contest in contests:
        groups[contest.method, contest.task.shots].append(contest)
    return list(groups.values())


def _cell(values: Sequence[float | None]) -> str:
    known = [value for value in values if value is not None]
    if not known:
        return '–'
    partly = f' ({len(known)} of {len(values)} seeds)' if len(known) < len(values) else ''
    return f'{mean(known):.1f}' + (f' ± {stdev(known):.1f}' if len(known) > 1 else '') + partly


def _mean_cell(group: Sequence[Contest], measure: Measure) -> str:
    """A seed counts toward the mean only with all its tasks."""
    by_seed: dict[int, list[Any]] = defaultdict(list)
    for contest in group:
        by_seed[contest.seed].append(measure(contest))
    return _cell([None if None in values else mean(values) for values in by_seed.values()])


def _finished(group: Sequence[Contest]) -> list[dict[str, Any]]:
    return [candidate.results for contest in group for candidate in contest.candidates if candidate.results]


def _marks(group: Sequence[Contest]) -> str:
    runs, planned = _finished(group), sum(len(contest.candidates) for contest in group)
    found = _distinct(text for run in runs for text in marks(run))
    if len(runs) < planned and planned > len(group):  # the cells do not show that a choice was among fewer
        found.append(f'[{planned - len(runs)} of {planned} runs are unfinished]')
    return ''.join(f' {text}' for text in found)


def _shots(group: Sequence[Contest]) -> str:
    origins = [run['shots_origin'] for run in _finished(group) if run.get('shots_origin')]
    kinds = sorted({'seeded' if origin.startswith('seeded') else 'listed' for origin in origins})
    return str(group[0].task.shots) + (f' ({", ".join(kinds)})' if kinds else '')


def _title(task: Task) -> str:
    benchmark = task.catalogue
    if not benchmark:
        return task.title
    ends = ([benchmark.domain(name).abbreviation for name in each(end)] for end in (task.source, task.target))
    return '→'.join(map('+'.join, ends))


def _metric(contests: Sequence[Contest]) -> str:
    metric = contests[0].task.metric
    return 'H-score' if metric == 'h_score' else metric.replace('_', ' ').capitalize()


def _seeds(contests: Sequence[Contest]) -> str:
    return ', '.join(_distinct(str(contest.seed) for contest in contests))


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _without_lone_method(table: Table, contests: Sequence[Contest]) -> Table:
    if len({contest.method for contest in contests}) > 1:
        return table
    return Table(table.header[1:], [row[1:] for row in table.rows], table.caption, table.labels - 1)

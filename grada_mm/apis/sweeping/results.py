"""From a sweep's finished runs to the tables in its folders."""

from collections.abc import Sequence
from pathlib import Path

from grada_mm.apis.sweeping.plan import Job, Method, Variant
from grada_mm.apis.sweeping.scoring import NamedScorer, rate
from grada_mm.apis.sweeping.words import point_title
from grada_mm.artifacts.files import write_csv
from grada_mm.artifacts.outputs import SELECTION_FILES, TABLE_FILES, OutputFolder
from grada_mm.evaluation.contest import Candidate, Contest
from grada_mm.visualization.sweep_tables import losses_table, results_table, runs_table
from grada_mm.visualization.tables import markdown, write_tables


def write_results(root: Path, methods: Sequence[Method], scorers: list[NamedScorer]) -> str:
    """Each folder gets the tables of the runs below it. Returns the root's as Markdown. The first scorer chooses."""
    contests = {root: list[Contest]()}
    for method in methods:
        for variant in method.variants if scorers else ():
            _write(variant.path, _contests(method.name, [variant], []), [])
        own = _contests(method.name, method.variants, scorers)
        contests[root] += own
        contests.setdefault(method.path, own)
    names = [scorer.name for scorer in scorers]
    texts = {path: _write(path, below, names) for path, below in contests.items()}
    return texts[root]


def _contests(name: str, variants: Sequence[Variant], scorers: list[NamedScorer]) -> list[Contest]:
    contests = []
    for rivals in zip(*(variant.jobs for variant in variants), strict=True):
        candidates = [_candidate(job, variant, scorers) for job, variant in zip(rivals, variants, strict=True)]
        contests.append(Contest(name, rivals[0].task, rivals[0].seed, candidates))
    return contests


def _candidate(job: Job, variant: Variant, scorers: list[NamedScorer]) -> Candidate:
    point = point_title(variant.point)
    if not job.done:
        return Candidate(point, None)
    return Candidate(point, job.folder.results(), rate(job, scorers) if scorers else {})


def _write(path: Path, contests: Sequence[Contest], scorers: list[str]) -> str:
    folder, table = OutputFolder(path), results_table(contests, scorers[0] if scorers else None)
    with folder.writing(*(path / name for name in TABLE_FILES)):
        write_tables(table, path / 'table')
    if not scorers:
        return markdown(table)
    losses = losses_table(contests, scorers)
    with folder.writing(*(path / name for name in SELECTION_FILES)):
        write_tables(losses, path / 'scorers')
        write_csv(path / 'runs.csv', *runs_table(contests, scorers))
    return f'{markdown(table)}\n{markdown(losses)}'

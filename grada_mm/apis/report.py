"""One self-contained page for a run, or for several side by side."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from grada_mm.artifacts.files import PathLike
from grada_mm.artifacts.outputs import REPORT_FILES, OutputFolder
from grada_mm.artifacts.runs import RunFolder
from grada_mm.errors import GradaError
from grada_mm.visualization import embeddings, figures
from grada_mm.visualization.findings import findings
from grada_mm.visualization.galleries import galleries
from grada_mm.visualization.page import Column, write_page
from grada_mm.visualization.record import Record

_EXTRA = 'needs the "research" extra: pip install ".[research]"'


def report(
    runs: PathLike | Sequence[PathLike], out: PathLike | None = None, quick: bool = False, research: bool = True
) -> Path:
    """Write report.html and figures/. `quick` runs no network; `research=False` leaves out Grad-CAM and UMAP."""
    records = [Record.read(RunFolder(run)) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    folder = OutputFolder(out or records[0].folder.path)
    folder.check_derived(REPORT_FILES, records[0].folder.path)
    columns = []
    for record in records:
        column = Column(record, figures.of_run(record), galleries(record), findings(record))
        if not column.galleries:
            column.notes.append('There is no gallery: the images are no longer where the run read them.')
        if not quick:
            _add_network_figures(column, _baseline(record, records), research)
        if not quick and research:
            _add_landscape(column)
        columns.append(column)
    return write_page(folder, columns, figures.radar(records))


def _baseline(record: Record, records: Sequence[Record]) -> RunFolder | None:
    """A source-only run of the same task among the others."""
    alike = (other for other in records if other is not record and other.metrics['task'] == record.metrics['task'])
    return next((other.folder for other in alike if other.is_source_only), None)


def _add_network_figures(column: Column, baseline: RunFolder | None, research: bool) -> None:
    from grada_mm.apis.inspection import Inspection  # imports PyTorch

    record = column.record
    try:
        inspection = Inspection(record.folder, record.student)
    except GradaError as error:
        column.notes.append(f'The figures that run a network are left out: {error}')
        return
    if similarity := inspection.similarity():
        column.figures.append(figures.similarity(*similarity))
    column.figures += embeddings.tsne(inspection.embeddings(), record)
    if research and not find_spec('pytorch_grad_cam'):
        column.notes.append(f'Grad-CAM {_EXTRA}')
    elif research:
        column.figures.append(figures.attention(*inspection.attention(baseline)))
        if not baseline and not record.is_source_only:
            column.notes.append("For a source-only student's Grad-CAM, report a source_only run of this task as well.")


def _add_landscape(column: Column) -> None:
    if sum('sketches' in entry for entry in column.record.history) < embeddings.LEAST_EPISODES:
        column.notes.append(f'The loss landscape needs {embeddings.LEAST_EPISODES} episodes or more.')
    elif not find_spec('umap'):
        column.notes.append(f'The loss landscape {_EXTRA}')
    else:
        column.figures.append(embeddings.landscape(column.record))

"""The report's page. Everything is embedded, and everything from a user is escaped."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from grada_mm.artifacts.files import atomic_write, readable
from grada_mm.artifacts.outputs import REPORT_FILES, OutputFolder
from grada_mm.evaluation.evaluator import percent
from grada_mm.visualization.findings import Findings
from grada_mm.visualization.fonts import font_face
from grada_mm.visualization.galleries import Gallery
from grada_mm.visualization.plot import Plot
from grada_mm.visualization.record import Record


@dataclass
class Column:
    """One run's part of the page."""

    record: Record
    figures: list[Plot]
    galleries: list[Gallery]
    findings: list[Findings]
    notes: list[str] = field(default_factory=list)


def write_page(folder: OutputFolder, columns: Sequence[Column], overview: Plot | None) -> Path:
    """Write report.html and its figures, and remove the figures of an earlier report."""
    files: dict[Path, bytes] = {}

    def saved(plot: Plot, prefix: str, mark: str) -> bytes:
        rendered = plot.render(mark)
        for suffix, content in rendered.items():
            files[folder.path / 'figures' / f'{prefix}{plot.name}.{suffix}'] = content
        return rendered['svg']

    sections: dict[str, tuple[Plot, dict[int, bytes]]] = {}
    for number, column in enumerate(columns, 1):
        for plot in column.figures:
            prefix = f'run{number}_' if len(columns) > 1 else ''
            sections.setdefault(plot.name, (plot, {}))[1][number] = saved(plot, prefix, column.record.mark)
    if overview:
        sections = {overview.name: (overview, {0: saved(overview, '', '')}), **sections}
    environment = Environment(
        loader=PackageLoader('grada_mm.visualization', '.'), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {
        'base64': lambda content: b64encode(content).decode(),
        'percent': percent,
        'basename': lambda path: Path(path).name,
    }
    html = readable(environment.get_template('report.html.jinja').render(columns=columns, sections=sections.values()))
    page = folder.path / 'report.html'
    files[page] = html.replace('</style>', f'{font_face(html)}</style>', 1).encode()
    with folder.writing(*files):
        for path, content in files.items():
            with atomic_write(path) as file:
                file.write(content)
    folder.remove(REPORT_FILES, keep=list(files))
    return page

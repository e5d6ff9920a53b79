"""A table of text, as Markdown, LaTeX and CSV."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from grada_mm.artifacts.files import write_csv, write_text

_LATEX = {
    '\\': r'\textbackslash{}',
    '~': r'\textasciitilde{}',
    '^': r'\textasciicircum{}',
    '±': r'$\pm$',
    '→': r'$\rightarrow$',
}
_LATEX |= {'<': '$<$', '>': '$>$', '|': '$|$', '–': '--'} | {mark: f'\\{mark}' for mark in '&%$#_{}'}


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    caption: str
    labels: int = 2  # the first columns, which hold words


def _one_line(text: str) -> str:
    return ' '.join(text.splitlines())


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r'([\\|<>*_`\[\]&])', r'\\\1', _one_line(text))

    def line(cells: Sequence[str]) -> str:
        return '| ' + ' | '.join(map(escaped, cells)) + ' |\n'

    lines = map(line, [table.header, ['---'] * len(table.header), *table.rows])
    return ''.join(lines) + f'\n{escaped(table.caption)}\n'


def latex(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        text = ' & '.join(_one_line(cell).translate(str.maketrans(_LATEX)) for cell in cells)
        guard = '{}' if text.startswith(('[', '*')) else ''  # else the line break above would take it as an argument
        return rf'{guard}{text} \\'

    columns = 'l' * table.labels + 'c' * (len(table.header) - table.labels)
    opening = [f'% {_one_line(table.caption)}', rf'\begin{{tabular}}{{{columns}}}']
    body = [r'\hline', line(table.header), r'\hline', *map(line, table.rows), r'\hline']
    return '\n'.join([*opening, *body, r'\end{tabular}', ''])


def write_tables(table: Table, stem: Path) -> None:
    write_text(stem.with_suffix('.md'), markdown(table))
    write_text(stem.with_suffix('.tex'), latex(table))
    write_csv(stem.with_suffix('.csv'), table.header, table.rows)

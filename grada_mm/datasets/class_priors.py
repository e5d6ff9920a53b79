"""The class frequencies that a user states for the target."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from grada_mm.datasets.classes import match
from grada_mm.datasets.readers.tables import read_text
from grada_mm.errors import GradaError, abridged, unknown

NAMED_PRIORS = ('uniform', 'source')
_DECIMAL_COMMA = re.compile(r'(?![1-9]\d{0,2},\d{3}$)\d+,\d+')  # `1,200` may have a thousands separator

ClassPrior = str | Mapping[str, float] | Sequence[tuple[str, float]]


def read_class_prior(path: Path) -> dict[str, float]:
    """Read rows of a class name and a count, fraction or percentage. The header row is optional."""
    if not path.is_file():
        raise GradaError(f"--class-prior must be 'uniform', 'source' or a file, and {path} is not a file.")
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip(' \t,;')]
    delimiter = next((mark for mark in '\t;,' if all(mark in line for line in lines)), None)
    rows = (
        csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        if delimiter
        else (line.rsplit(maxsplit=1) for line in lines)
    )
    frequencies: dict[str, float] = {}
    for index, row in enumerate(rows):
        cells = [cell.strip() for cell in row if cell.strip()]
        frequency = _parse_frequency(cells[1]) if len(cells) == 2 else None
        if frequency is None and not frequencies and not re.search(r'\d', cells[-1]):  # a header
            continue
        if frequency is None:
            raise GradaError(f'{path}: expected a class name and one unambiguous number, not {lines[index]!r}.')
        if cells[0] in frequencies:
            raise GradaError(f'{path} lists the class {cells[0]!r} twice.')
        frequencies[cells[0]] = frequency
    return frequencies


def _parse_frequency(text: str) -> float | None:
    text = text.removesuffix('%').strip()
    try:
        return float(text.replace(',', '.') if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        return None


def resolve_class_prior(prior: ClassPrior, classes: Sequence[str], source_labels: np.ndarray) -> np.ndarray:
    """The probability of each class under `prior`, which is one of NAMED_PRIORS or a frequency for each class name."""
    if isinstance(prior, Mapping | list | tuple):
        frequencies = _order_by_class(dict(prior), classes)
    elif prior in NAMED_PRIORS:
        frequencies = np.bincount(source_labels, minlength=len(classes)) if prior == 'source' else np.ones(len(classes))
    else:
        raise unknown('class prior', prior, NAMED_PRIORS)
    return (frequencies / frequencies.sum()).astype(np.float32)


def _order_by_class(prior: Mapping[str, float], classes: Sequence[str]) -> np.ndarray:
    frequencies, indices = np.full(len(classes), np.nan), match(map(str, prior), classes)
    for name, frequency in prior.items():
        if (index := indices[str(name)]) is None:
            raise unknown('class in the class prior', name, classes)
        if not (isinstance(frequency, int | float) and 0 <= frequency < math.inf):
            raise GradaError(f'The class prior of {name!r} must be a number of at least 0, not {frequency!r}.')
        if not np.isnan(frequencies[index]):
            raise GradaError(f'The class prior lists the class {classes[index]!r} twice.')
        frequencies[index] = frequency
    if missing := [name for name, frequency in zip(classes, frequencies, strict=True) if np.isnan(frequency)]:
        raise GradaError(f'The class prior has no frequency for {abridged(missing)}. Give 0 for an absent class.')
    if not frequencies.any():
        raise GradaError('The class prior gives every class the frequency 0.')
    return frequencies

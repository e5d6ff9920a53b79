"""Errors that a user can act on. The command line prints them without a traceback."""

import math
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class GradaError(Exception):
    """Bad input, or a fault whose message says what to do."""


class Interrupted(GradaError):
    """A signal ended the run after its state was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def unknown(kind: str, name: object, known: Iterable[str]) -> GradaError:
    """The error for a mistyped name, with the nearest right one."""
    by_lower = {option.lower(): option for option in known}
    nearest = get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.5)
    hint = f' Did you mean {by_lower[nearest[0]]!r}?' if nearest else ''
    return GradaError(f'Unknown {kind} {name!r}.{hint} Choices: {abridged(list(by_lower.values()), 16)}.')


def abridged(items: Sequence[object], limit: int = 5, separator: str = ', ') -> str:
    """The first few items, and how many more there are."""
    rest = [f'and {len(items) - limit:,} more'] if len(items) > limit else []
    return separator.join([*map(str, items[:limit]), *rest])


def require_whole(name: str, value: object, least: int) -> None:
    """Refuse a setting that is not a whole number of at least `least`."""
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise GradaError(f'{name} must be a whole number of at least {least}, not {value!r}.')


def require_number(name: str, value: object, most: float = math.inf) -> None:
    """Refuse a setting that is not a number from 0 to `most`."""
    if not isinstance(value, int | float) or isinstance(value, bool) or not 0 <= value <= most:
        bounds = 'of at least 0' if most == math.inf else f'from 0 to {most:g}'
        raise GradaError(f'{name} must be a number {bounds}, not {value!r}.')

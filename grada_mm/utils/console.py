"""Progress on stderr, from the first rank: a bar on a terminal, and plain lines in a notebook, a log or a pipe."""

import os
import sys
from collections.abc import Iterable, Iterator, Sized
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_QUIET_SECONDS = 2  # a shorter loop prints no line
_SHORTEST_PAUSE, _LONGEST_PAUSE = 10, 60  # between lines; the pause grows with the time spent


def announce(text: str) -> None:
    """Name a stage that has no count."""
    if _is_first_rank():
        print(text, file=sys.stderr, flush=True)


def track[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, showing how many are done and, if their number is known, the time left."""
    if not _is_first_rank():
        return iter(items)
    if total is None and isinstance(items, Sized):
        total = len(items)
    console = Console(stderr=True)
    if console.is_interactive and console.file.isatty():
        return _with_bar(items, description, total, console)
    return _with_lines(items, description, total)


def _is_first_rank() -> bool:
    return os.environ.get('RANK', '0') == '0'


def _with_bar[T](items: Iterable[T], description: str, total: int | None, console: Console) -> Iterator[T]:
    columns = TextColumn('{task.description}', markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield from bar.track(items, total, description=description)


def _with_lines[T](items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    start = monotonic()
    due: float = _QUIET_SECONDS
    for done, item in enumerate(items, 1):
        yield item
        elapsed = monotonic() - start
        if elapsed >= due and done != total:
            announce(f'{description}: {_state(done, total, elapsed)}')
            due = elapsed + min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, elapsed / 2))


def _state(done: int, total: int | None, elapsed: float) -> str:
    if total is None or done > total:
        return f'{done:,} in {_duration(elapsed)}'
    return f'{done:,} of {total:,}, about {_duration(elapsed / done * (total - done))} left'


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f'{max(1, round(seconds))} s'
    hours, minutes = divmod(round(seconds / 60), 60)
    return f'{hours} h {minutes} min' if hours else f'{minutes} min'

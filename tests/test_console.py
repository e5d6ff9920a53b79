"""Progress shows in a log as well as on a terminal."""

import io

import pytest

from grada_mm.utils import console


@pytest.fixture
def lines_of(monkeypatch, capsys):
    """What a loop prints if each item takes some seconds."""

    def run(items, seconds):
        done = []
        monkeypatch.setattr(console, 'monotonic', lambda: len(done) * seconds)
        for item in console.track(items, 'Reading'):
            done.append(item)
        printed = capsys.readouterr()
        assert done == list(range(len(done))) and not printed.out
        return printed.err.splitlines()

    return run


def test_a_log_gets_the_time_left_early_and_then_calmly(lines_of):
    lines = lines_of(range(3600), 1)
    assert lines[0] == 'Reading: 2 of 3,600, about 1 h 0 min left' and lines[1].startswith('Reading: 12 of')
    assert 60 <= len(lines) <= 70


def test_a_short_loop_is_silent_and_a_stream_is_counted(lines_of):
    assert lines_of(range(19), 0.1) == []
    assert lines_of(iter(range(5)), 1) == ['Reading: 2 in 2 s']


@pytest.mark.parametrize(('rank', 'expected'), [('0', 2), ('1', 0)])
def test_only_the_first_rank_prints(rank, expected, lines_of, monkeypatch):
    monkeypatch.setenv('RANK', rank)
    console.announce('Loading')
    assert len(lines_of(range(5), 1)) == expected


def test_a_terminal_gets_a_bar(monkeypatch):
    terminal = type('Terminal', (io.StringIO,), {'isatty': lambda self: True})()
    monkeypatch.setattr('sys.stderr', terminal)
    monkeypatch.setenv('TERM', 'xterm')
    assert list(console.track(range(3), '[Reading]')) == [0, 1, 2]
    assert '[Reading]' in terminal.getvalue() and '3/3' in terminal.getvalue()

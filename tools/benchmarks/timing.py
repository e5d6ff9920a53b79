"""Timing a Python program from its start to its exit."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[2]
# `python -m grada_mm`, also for a checkout from before Python 3.14, whose MMEngine would miss `find_loader`.
_MAIN = (
    'import importlib.util, pkgutil, runpy;'
    'pkgutil.find_loader = importlib.util.find_spec;'
    'runpy.run_module("grada_mm", run_name="__main__")'
)


class Usage(NamedTuple):
    seconds: float
    peak: float  # the memory of its largest process, in GB


def measure(*words: object, cwd: Path | None = None, **variables: object) -> Usage:
    """`words` follow `python`. The program's output is shown only if it fails."""
    env = os.environ | {name: str(value) for name, value in variables.items()}
    with tempfile.TemporaryFile('w+') as output:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, words)], cwd=cwd, env=env, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            sys.exit(f'{output.read()}\nFailed: {process.args}')
    return Usage(seconds, usage.ru_maxrss * 1024 / 1e9)  # Linux counts in KiB


def first_adapt(source: Path, target: Path, out: Path, *words: str, checkout: Path = CHECKOUT) -> Usage:
    """That checkout's `adapt`, from empty caches. Pretrained weights stay downloaded."""
    with tempfile.TemporaryDirectory() as cache:
        command = ['-c', _MAIN, 'adapt', source.resolve(), target.resolve(), '--out', out.resolve(), *words]
        return measure(*command, cwd=checkout, GRADA_CACHE=cache)

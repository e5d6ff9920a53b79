"""Training a sweep's runs, each in a process of its own: one on each GPU, or one at a time without any."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from grada_mm.apis.sweeping.plan import Job
from grada_mm.engine.signals import deferred_signals
from grada_mm.errors import Interrupted
from grada_mm.utils.hardware import cpu_count, usable_gpus

_PR_SET_PDEATHSIG = 1

Environment = dict[str, str]


def run_all(jobs: Sequence[Job], root: Path) -> None:
    """A run that fails does not stop the others."""
    pending = list(jobs)
    free = _slots(len(pending))
    running: dict[subprocess.Popen[bytes], tuple[Job, Environment]] = {}
    with deferred_signals() as signals:
        try:
            while running or (pending and not signals):
                while free and pending and not signals:
                    job, slot = pending.pop(0), free.pop(0)
                    running[_start(job, slot)] = job, slot
                time.sleep(0.1)
                for process, (job, slot) in list(running.items()):
                    if signals:
                        process.terminate()
                    if process.poll() is not None:
                        print(f'{job.folder.path.relative_to(root).as_posix()}: {_outcome(job)}', flush=True)
                        del running[process]
                        free.append(slot)
        finally:
            for process in running:
                process.terminate()
    if signals:
        raise Interrupted('Stopped. Run the same command to finish the sweep.', signals[0])


def _slots(jobs: int) -> list[Environment]:
    """What each of the runs that train at once adds to its environment. They share the cores evenly."""
    gpus = usable_gpus()[:jobs]
    is_shared = len(gpus) > 1 and 'OMP_NUM_THREADS' not in os.environ
    threads = {'OMP_NUM_THREADS': str(max(1, cpu_count() // len(gpus)))} if is_shared else {}
    return [{'CUDA_VISIBLE_DEVICES': gpu} | threads for gpu in gpus] or [{}]


def _start(job: Job, slot: Environment) -> subprocess.Popen[bytes]:
    resume = ['--resume'] if job.folder.checkpoints() else []  # a new run would resume a checkpoint in `load_from`
    command = [sys.executable, '-m', 'grada_mm', 'train', os.fspath(job.config), *resume, '--cfg-options']
    with open(job.log, 'ab') as log:
        return subprocess.Popen(
            [*command, *(f'{key}={value!r}' for key, value in job.options.items())],
            stdout=log,
            stderr=log,
            env=os.environ | {'PYTHONIOENCODING': 'utf-8'} | slot,
            preexec_fn=_stop_with_parent if sys.platform == 'linux' else None,
        )


def _stop_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _outcome(job: Job) -> str:
    if job.done:
        return 'finished'
    last_line = job.log.read_text(encoding='utf-8', errors='replace').strip().rpartition('\n')[2]
    return f'not finished: {last_line}'

"""Time a training step side by side: ours, a plain loop in fp32 and under autocast, and SKADA's MCC.

Weights are random and images generated. Each contender has a process of its own. On a CPU they take turns, a step at
a time, so that all meet the same load from the rest of the machine. On a GPU each runs alone, to have all its memory.

    python tools/benchmarks/steps.py                                       # the small protocol's GraDA, DARK and MCC
    python tools/benchmarks/steps.py configs/grada/visda_r101.py --cfg-options train_dataloader.batch_size=4
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import plain
import torch
from generated import write_domain
from mmengine.hooks import Hook

import grada_mm
from grada_mm.config.load import load_settings, parse_options
from grada_mm.registry import HOOKS
from grada_mm.utils.hardware import Hardware

CONFIGS = (
    'configs/grada/pacs_r18_small.py',
    'configs/grada/ablations/tuned_vit_tiny_pacs_r18_small.py',
    'configs/dark/pacs_r18_small.py',
    'configs/mcc/pacs_r18_small.py',
)
CLASSES, WARM_UP = 7, 4


class Result(NamedTuple):
    step: float  # the median, in seconds
    waiting: float  # the share of time spent waiting for data
    peak: float  # memory, in GB


@HOOKS.register_module()
class TickHook(Hook):
    """Times the second episode, which has every loss. A GPU's queue is bounded, so the host keeps its pace."""

    tick: Callable[[float], None]
    waited = 0.0

    def after_train_iter(self, runner: Any, **step: Any) -> None:
        if runner.epoch:
            TickHook.tick(runner.train_loop.waited - self.waited)
        self.waited = runner.train_loop.waited


def measure(turns: Connection, contender: str, config: str, options: dict[str, Any], data: Path) -> None:
    """Runs only between receiving a turn and sending it back. The last thing sent is the result."""
    turns.recv()
    on_gpu, steps, start = Hardware().is_fast, [], time.perf_counter()

    def tick(waited: float) -> None:
        nonlocal start
        steps.append((time.perf_counter() - start, waited))
        if not on_gpu:
            turns.send(None)
            turns.recv()
        start = time.perf_counter()

    flags = {'source': data / 'source', 'target': data / 'target', 'work_dir': tempfile.mkdtemp(dir=data)}
    settings = load_settings(config, options, **flags)
    if contender == 'grada-mm':
        random = {
            f'model.{who}.backbone.pretrained': False for who in ('student', 'teacher') if who in settings['model']
        }
        TickHook.tick = tick
        grada_mm.train(config, options | random | {'custom_hooks': [{'type': 'TickHook'}]}, **flags)
    elif contender == 'SKADA':
        plain.train_skada(settings, data, CLASSES, tick)
    else:
        plain.train(settings, data, CLASSES, contender == 'plain autocast', tick)
    times, waits = zip(*steps[WARM_UP:], strict=True)
    window = 10 if on_gpu and len(times) > 30 else 1  # evens out the depth of the GPU's queue
    step = statistics.median(sum(times[at : at + window]) / window for at in range(len(times) - window + 1))
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == 'darwin' else 1024)
    turns.send(Result(step, sum(waits) / sum(times), (torch.cuda.max_memory_allocated() if on_gpu else resident) / 1e9))


def compare(contenders: list[str], *arguments: Any, deadline: float | None = None) -> dict[str, Result]:
    """Raises a TimeoutError at the `deadline`, by the monotonic clock."""
    context, running, results = multiprocessing.get_context('spawn'), {}, {}
    for contender in contenders:
        ours, theirs = context.Pipe()
        process = context.Process(target=measure, args=(theirs, contender, *arguments))
        process.start()
        theirs.close()  # so that a contender's crash ends the wait for it
        running[contender] = process, ours
    try:
        while len(results) < len(running):
            for contender, (process, turns) in running.items():
                if contender not in results:
                    turns.send(None)
                    if deadline and not turns.poll(max(0, deadline - time.monotonic())):
                        raise TimeoutError
                    if result := turns.recv():
                        results[contender] = result
                        process.join()
    finally:
        for process, _ in running.values():
            process.kill()  # SIGTERM would only ask it to save and stop
            process.join()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('configs', nargs='*', default=CONFIGS)
    parser.add_argument('--steps', type=int, default=12, help=f'timed steps, after {WARM_UP} that warm up')
    parser.add_argument('--cfg-options', nargs='+', default=[])
    arguments = parser.parse_args()
    options = {'task.benchmark': 'folders', 'log_level': 'WARNING', 'train_cfg.episodes': 2}
    options |= {'train_cfg.steps_per_episode': arguments.steps + WARM_UP} | parse_options(arguments.cfg_options)
    print('| Config | Contender | Step (ms) | Ours is | Waits for data | Peak memory (GB) |\n|---|---|---|---|---|---|')
    with tempfile.TemporaryDirectory() as scratch:
        os.environ['GRADA_CACHE'] = f'{scratch}/cache'
        for seed, domain in enumerate(('source', 'target')):
            write_domain(Path(scratch, domain), 256, CLASSES, seed, side=384)
        for config in arguments.configs:
            has_skada = load_settings(config)['model']['type'] == 'MCC' and find_spec('skada')
            contenders = ['grada-mm', 'plain fp32']
            if Hardware().chosen_precision != 'fp32':  # emulated 16-bit arithmetic would be a straw man
                contenders.append('plain autocast')
            contenders += ['SKADA'] if has_skada else []
            results = compare(contenders, config, options, Path(scratch))
            for contender in contenders:
                step, waiting, peak = results[contender]
                ratio = step / results['grada-mm'].step
                print(
                    f'| {config} | {contender} | {1000 * step:.0f} | {ratio:.2f}× | {waiting:.1%} | {peak:.1f} |',
                    flush=True,
                )


if __name__ == '__main__':
    main()

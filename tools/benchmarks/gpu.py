"""Time VisDA's recipe beside plain loops, and hold it to its goals. gpu.sh runs this after the CUDA tests.

The compiled run comes last, so that the others are reported even if compiling takes all the time that is left.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from generated import write_domain
from steps import CLASSES, WARM_UP, Result, compare

from grada_mm.config.load import parse_options
from grada_mm.utils.hardware import Hardware

CONFIG = 'configs/grada/visda_r101.py'
RUNS = {  # each one's contender, and whether it is compiled
    'grada-mm, eager': ('grada-mm', False),
    'plain fp32': ('plain fp32', False),
    'plain autocast': ('plain autocast', False),
    'grada-mm, compiled': ('grada-mm', True),
}
SPEED_UPS = {'plain fp32': 5, 'plain autocast': 2}
MOST_WAITING, MOST_GIB = 0.05, 8


def gib(result: Result) -> float:
    return result.peak * 1e9 / 2**30


def goals(results: dict[str, Result]) -> list[tuple[str, bool]]:
    """Each goal in words, and whether it is met. The recipe compiles where it can, so that run counts if it ended."""
    ours = results.get('grada-mm, compiled') or results.get('grada-mm, eager')
    if not ours:
        return [('grada-mm finishes', False)]
    found = []
    for name, goal in SPEED_UPS.items():
        ratio = results[name].step / ours.step if name in results else None
        measured = f'{ratio:.2f}' if ratio else 'not measured'
        found.append((f'{goal} times as fast as {name} ({measured})', bool(ratio and ratio >= goal)))
    found.append((f'under {MOST_WAITING:.0%} waiting for data ({ours.waiting:.1%})', ours.waiting < MOST_WAITING))
    found.append((f'under {MOST_GIB} GiB ({gib(ours):.1f})', gib(ours) < MOST_GIB))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('--seconds', type=float, default=600, help='the time for all runs')
    parser.add_argument('--steps', type=int, default=36, help=f'timed steps, after {WARM_UP} that warm up')
    parser.add_argument('--cfg-options', nargs='+', default=[])
    arguments = parser.parse_args()
    deadline, hardware, results = time.monotonic() + arguments.seconds, Hardware(), {}
    options = {'task.benchmark': 'folders', 'log_level': 'WARNING', 'train_cfg.episodes': 2}
    options |= {'train_cfg.steps_per_episode': arguments.steps + WARM_UP} | parse_options(arguments.cfg_options)
    print(f'{CONFIG} on {hardware.kernels()["device"]}, in {hardware.chosen_precision}\n')
    print('| Contender | Step (ms) | Waits for data | Peak memory (GiB) |\n|---|---|---|---|', flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ['GRADA_CACHE'] = f'{scratch}/cache'
        for seed, domain in enumerate(('source', 'target')):
            write_domain(Path(scratch, domain), 256, CLASSES, seed, side=384)
        for name, (contender, compiles) in RUNS.items():
            own = {'hardware.compile': compiles} | options
            try:
                results[name] = result = compare([contender], CONFIG, own, Path(scratch), deadline=deadline)[contender]
                row = f'{1000 * result.step:.0f} | {result.waiting:.1%} | {gib(result):.1f}'
            except TimeoutError:
                row = 'out of time | |'
            except EOFError, ConnectionError:  # its process has printed why
                row = 'failed | |'
            print(f'| {name} | {row} |', flush=True)
    print()
    for goal, is_met in goals(results):
        print(f'{"Met" if is_met else "Not met"}: {goal}')
    sys.exit(not any(name.startswith('grada-mm') for name in results))


if __name__ == '__main__':
    main()

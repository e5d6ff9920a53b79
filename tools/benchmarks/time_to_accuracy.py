"""`adapt` from empty caches, against the time that SKADA takes for the small protocol's MCC.

python tools/benchmarks/time_to_accuracy.py PACS   # PACS/<domain>/<class>/

SKADA holds all its augmented images in memory, so it runs a few steps, whose median stands for every step of the
recipe. Its start and its decoding are not counted. docs/results.md has MCC's accuracy.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import plain
from timing import CHECKOUT, first_adapt

from grada_mm.artifacts.runs import RunFolder
from grada_mm.config.load import load_settings

TASKS = ('photo:art_painting', 'art_painting:cartoon', 'cartoon:sketch', 'sketch:photo')


def skada_seconds(data: Path, timed_steps: int) -> float:
    settings, ticks = load_settings(CHECKOUT / 'configs/mcc/pacs_r18_small.py'), []
    schedule = settings['train_cfg']
    steps = schedule['episodes'] * schedule['steps_per_episode']
    schedule['steps_per_episode'] = timed_steps + 1
    classes = len(list((data / 'source').iterdir()))
    plain.train_skada(settings, data, classes, lambda _: ticks.append(time.perf_counter()))
    return steps * statistics.median(np.diff(ticks))


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('root', type=Path)
    parser.add_argument('--tasks', nargs='+', default=TASKS, metavar='SOURCE:TARGET')
    parser.add_argument('--steps', type=int, default=12, help="of SKADA's that are timed")
    arguments = parser.parse_args()
    print("| Task | adapt's accuracy | adapt (s) | SKADA's MCC (s) | Ours is |\n|---|---|---|---|---|")
    for task in arguments.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            source, target, out = (Path(scratch, name) for name in ('source', 'target', 'out'))
            for link, domain in zip((source, target), task.split(':'), strict=True):
                link.symlink_to(arguments.root.resolve() / domain)
            ours, theirs = first_adapt(source, target, out).seconds, skada_seconds(Path(scratch), arguments.steps)
            accuracy = RunFolder(out).results()['accuracy']
        print(f'| {task} | {accuracy:.1f} | {ours:.0f} | {theirs:.0f} | {theirs / ours:.2f}× |', flush=True)

"""`adapt` from empty caches, in turns with another checkout's: seconds, and accuracy on new images.

git worktree add /tmp/earlier 6925d73
python tools/benchmarks/adapt.py ROOT --against /tmp/earlier --work-dir D   # ROOT/<task>/{source,target,new}/<class>/
"""

import argparse
from pathlib import Path

import numpy as np
from timing import CHECKOUT, first_adapt

import grada_mm


def run(task: Path, out: Path, checkout: Path, options: list[str]) -> tuple[float, float]:
    words = ['--cfg-options', *options] if options else []
    seconds = first_adapt(task / 'source', task / 'target', out, *words, checkout=checkout).seconds
    found = grada_mm.Inferencer(out / 'student.onnx')(task / 'new')
    return seconds, 100 * np.mean([row['pred_class'] == Path(row['path']).parent.name for row in found])


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('root', type=Path)
    parser.add_argument('--against', type=Path, help='a checkout of another commit')
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/adapt'), help='it must hold no earlier runs')
    parser.add_argument('--tasks', nargs='+', help='default: all')
    parser.add_argument('--cfg-options', nargs='+', default=[], metavar='KEY=VALUE', help='for both')
    arguments = parser.parse_args()
    checkouts = {'this': CHECKOUT} | ({'other': arguments.against} if arguments.against else {})
    scores: dict[str, list[tuple[float, float]]] = {name: [] for name in checkouts}
    print('| Task | Checkout | Seconds | Accuracy |\n|---|---|---|---|')
    for task in arguments.tasks or sorted(path.parent.name for path in arguments.root.glob('*/source')):
        for name, checkout in checkouts.items():
            out = arguments.work_dir / name / task
            scores[name].append(run(arguments.root / task, out, checkout, arguments.cfg_options))
            print('| {} | {} | {:.0f} | {:.1f} |'.format(task, name, *scores[name][-1]), flush=True)
    for name, rows in scores.items():
        print('| Mean | {} | {:.0f} | {:.1f} |'.format(name, *np.mean(rows, 0)))

"""Whether confidence, verdicts and intervals can be trusted, and what a round of labels adds.

python tools/benchmarks/field.py ROOT --work-dir D --adapt   # first
python tools/benchmarks/trust.py ROOT --work-dir D [--checks confidence interval planted round unknown]

Figures are for ROOT/<task>/new, except the interval's simulation, which is for the target.
"""

import argparse
import csv
import time
from pathlib import Path

import numpy as np
import torch

import grada_mm
from grada_mm.apis.review import LABELS_PER_CLASS
from grada_mm.artifacts.assessment import Assessment
from grada_mm.artifacts.runs import RunFolder
from grada_mm.config.load import load_settings
from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.engine.context import load_data
from grada_mm.evaluation.held_out import estimate_from_labels
from grada_mm.evaluation.selection import to_label
from grada_mm.evaluation.source_checks import find_label_errors
from grada_mm.pipelines.adaptation.loading import DEFAULT_CONFIG
from grada_mm.registry import MODELS
from grada_mm.structures import random_for
from grada_mm.teachers.ensemble import DomainFeatures
from grada_mm.teachers.features import extract_normalized_features
from grada_mm.utils.hardware import Hardware

ROUNDS = 200


def confidence(task: Path, run: RunFolder) -> dict:
    scores, results = grada_mm.evaluate(run.onnx, task / 'new'), run.results()
    return {
        'accuracy': scores.accuracy,
        'confidence': scores.calibration.mean_confidence,
        'flagged': scores.flagged_known,
        'estimate': results['estimated_accuracy']['value'],
        'verdict': results['verdict'],
    }


def interval(task: Path, run: RunFolder) -> dict:
    """Each simulated round draws the random half anew, and scores the run's own student with the true labels."""
    found, expected = Assessment.read(run.assessment), run.results()['estimated_accuracy']['value'] / 100
    truth = np.searchsorted(found.classes, [Path(path).parent.name for path in found.paths])
    accuracy, held, widths = 100 * (found.likeliest[:, 0] == truth).mean(), [], []
    for number in range(ROUNDS):
        rows = np.concatenate(to_label(found.useful, found.is_settled, LABELS_PER_CLASS * len(found.classes), number))
        estimate = estimate_from_labels(found.digests[rows], truth[rows], None, expected, found)
        held.append(estimate.low <= accuracy <= estimate.high)
        widths.append(estimate.high - estimate.low)
    return {'held': 100 * np.mean(held), 'width': np.mean(widths)}


def planted(task: Path, run: RunFolder) -> dict:
    """A tenth of the source's labels is changed at random."""
    settings = load_settings(DEFAULT_CONFIG, source=task / 'source', target=task / 'target')
    data, inference = load_data(settings), BatchInference(Hardware(), settings['train_dataloader']['crop'])
    encoders = map(MODELS.build, settings['model']['encoders'].values())
    features = [
        DomainFeatures(extract_normalized_features(encoder, data.source.images, inference), torch.empty(0))
        for encoder in encoders
    ]
    rng, labels, classes = random_for('planted'), data.source.labels.copy(), len(data.classes)
    wrong = rng.permutation(len(labels))[: len(labels) // 10]
    labels[wrong] = (labels[wrong] + rng.integers(1, classes, len(wrong))) % classes
    listed = find_label_errors(features, torch.from_numpy(labels), classes)[0].numpy()
    return {'listed': 100 * np.isin(wrong, listed).mean(), 'others listed': len(np.setdiff1d(listed, wrong))}


def one_round(task: Path, run: RunFolder) -> dict:
    with open(grada_mm.review(run.path).table, newline='', encoding='utf-8') as file:
        labels = [(row['path'], Path(row['path']).parent.name) for row in csv.DictReader(file)]
    start = time.perf_counter()
    second = grada_mm.adapt(out=f'{run.path}-round', from_run=run.path, labelled=labels)
    seconds = time.perf_counter() - start
    scores = grada_mm.evaluate(second.onnx, task / 'new')
    return {'accuracy': scores.accuracy, 'seconds': seconds} | second.results()['estimated_accuracy']


def unknown(task: Path, run: RunFolder) -> dict:
    """Two classes, by a seeded draw, are taken out of the source."""
    kept = random_for('unknown').permutation(sorted(folder.name for folder in (task / 'source').iterdir()))[2:]
    source = [(str(file), name) for name in kept.tolist() for file in sorted((task / 'source' / name).iterdir())]
    options = {'task.ignore_target_labels': True}
    model = grada_mm.adapt(source, task / 'target', f'{run.path}-unknown', options=options)
    scores = grada_mm.evaluate(model.onnx, task / 'new')
    flagged = {'unknown flagged': scores.flagged_unknown, 'known flagged': scores.flagged_known}
    return {'classes': list(scores.unknown.labels), 'AUROC': 100 * scores.unknown.auroc} | flagged


CHECKS = {'confidence': confidence, 'interval': interval, 'planted': planted, 'round': one_round, 'unknown': unknown}

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('root', type=Path)
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/field'))
    parser.add_argument('--tasks', nargs='+', help='default: all')
    parser.add_argument('--checks', nargs='+', choices=CHECKS, default=list(CHECKS))
    arguments = parser.parse_args()
    for check in arguments.checks:
        for name in arguments.tasks or sorted(path.parent.name for path in arguments.root.glob('*/source')):
            figures = CHECKS[check](arguments.root / name, RunFolder(arguments.work_dir / name))
            cells = (
                f'{key} {value:.1f}' if isinstance(value, float) else f'{key} {value}' for key, value in figures.items()
            )
            print(f'| {check} | {name} | {" | ".join(cells)} |', flush=True)

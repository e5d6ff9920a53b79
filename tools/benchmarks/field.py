"""Accuracy over a suite of tasks: the teacher and two baselines from cached features, or `adapt`'s exported student.

python tools/benchmarks/field.py ROOT                                   # ROOT/<task>/{source,target,new}/<class>/
python tools/benchmarks/field.py ROOT --pairs PACS:cartoon:sketch --variants original skewed
python tools/benchmarks/field.py ROOT --grid ridge=0.3,1.2 rounds=1,6   # leave-one-task-out selection
python tools/benchmarks/field.py ROOT --fit-proxy                       # the label-free estimate of accuracy
python tools/benchmarks/field.py ROOT --adapt --work-dir D [--shots 3]  # D must hold no runs

The first call encodes the images. From then on a task takes about a second for each variant.
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from field_tasks import VARIANTS, Task, draw_variants, load_task
from sklearn.linear_model import QuantileRegressor
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import grada_mm
from grada_mm.config.load import load_settings, parse_options
from grada_mm.evaluation.accuracy_proxy import COEFFICIENTS
from grada_mm.ops.ridge import Ridge, compute_balanced_weights
from grada_mm.pipelines.adaptation.loading import DEFAULT_CONFIG
from grada_mm.structures import NO_LABEL, random_for
from grada_mm.teachers.ensemble import EnsembleConfig
from grada_mm.teachers.ensemble.fitting import EnsembleFit, fit_ensemble

Suite = dict[str, dict[str, list[Task]]]  # by task and variant, each with its draws


def fit_teacher(task: Task, config: EnsembleConfig) -> EnsembleFit:
    is_unknown_class = torch.zeros(len(task.given_labels), dtype=torch.bool)
    labels = task.source.labels, task.given_labels
    return fit_ensemble(task.make_domain_features(), *labels, is_unknown_class, task.num_classes, config)


def predict_teacher(task: Task, config: EnsembleConfig) -> list[torch.Tensor]:
    fit = fit_teacher(task, config)
    return [fit.probabilities, *([fit.classifier.predict(task.new.features)] if task.new else [])]


def predict_probe(task: Task, config: EnsembleConfig) -> list[torch.Tensor]:
    """Class-balanced ridge regression on the encoders' pooled outputs, with each domain centered on its own mean."""

    def center(images, domain) -> torch.Tensor:
        parts = [rows - domain.embeddings[name].mean(0) for name, rows in images.embeddings.items()]
        return torch.cat(list(map(F.normalize, parts)), 1)

    source = task.source
    ridge = Ridge(center(source, source), compute_balanced_weights(source.labels), 1.0)
    coefficients = ridge.fit(F.one_hot(source.labels, task.num_classes))
    return [center(images, task.target) @ coefficients for images in (task.target, task.new) if images]


def predict_zero_shot(task: Task, config: EnsembleConfig) -> list[torch.Tensor]:
    name, text = next(iter(task.text_embeddings.items()))
    return [images.embeddings[name] @ text.T for images in (task.target, task.new) if images]


METHODS = {'zero-shot': predict_zero_shot, 'probe': predict_probe, 'teacher': predict_teacher}


def compute_accuracy(scores: torch.Tensor, labels: torch.Tensor) -> float:
    return 100 * float((scores.argmax(1) == labels).float().mean())


def score_draws(method: str, draws: list[Task], config: EnsembleConfig) -> np.ndarray:
    """The mean accuracy on the unlabelled target images, and on the new ones or NaN."""
    accuracies = []
    for task in draws:
        on_target, *on_new = METHODS[method](task, config)
        is_scored = task.given_labels == NO_LABEL
        new_accuracy = compute_accuracy(on_new[0], task.new.labels) if task.new else np.nan
        accuracies.append([compute_accuracy(on_target[is_scored], task.target.labels[is_scored]), new_accuracy])
    return np.mean(accuracies, 0)


def print_table(title: str, names: list[str], rows: dict[str, np.ndarray], task_count: int) -> None:
    """The mean is over the first `task_count` columns, which leaves out the domain pairs."""
    print(f'\n| {title} | {" | ".join(names)} | Mean |\n{"|---" * (len(names) + 2)}|')
    for label, row in rows.items():
        print(f'| {label} | {" | ".join(f"{value:.1f}" for value in (*row, np.mean(row[:task_count])))} |', flush=True)


def print_variants(suite: Suite, config: EnsembleConfig, task_count: int) -> None:
    for variant in next(iter(suite.values())):
        scores = {
            method: np.array([score_draws(method, task[variant], config) for task in suite.values()])
            for method in METHODS
        }
        for column, split in enumerate(('target', 'new')):
            if not np.isnan(scores['teacher'][0, column]):
                print_table(
                    f'{variant}, on {split}',
                    list(suite),
                    {method: table[:, column] for method, table in scores.items()},
                    task_count,
                )


def print_leave_one_task_out(suite: Suite, config: EnsembleConfig, grid: list[str], task_count: int) -> None:
    """Each task is scored on `new` under the setting with the best target accuracy over the other tasks' variants."""
    configs = {'defaults': config}
    for key, _, values in (option.partition('=') for option in grid):
        configs |= {
            f'{key}={value}': replace(config, **parse_options([f'{key}={value}'])) for value in values.split(',')
        }
    variants, names = list(next(iter(suite.values()))), list(suite)
    print(f'| Setting | {" | ".join(variants)} | Mean |\n{"|---" * (len(variants) + 2)}|')
    scores = []
    for label, each in configs.items():
        scores.append([[score_draws('teacher', draws, each) for draws in task.values()] for task in suite.values()])
        means = np.mean(scores[-1], 0)[:, 0]
        print(f'| {label} | {" | ".join(f"{value:.1f}" for value in (*means, means.mean()))} |', flush=True)
    on_target, on_new = np.array(scores)[..., 0].mean(2), np.array(scores)[:, :, variants.index('original'), 1]
    chosen = (on_target.sum(1, keepdims=True) - on_target).argmax(0)
    print(
        '\nChosen without each task:', {name: list(configs)[index] for name, index in zip(names, chosen, strict=True)}
    )
    rows = {'defaults': on_new[0], 'leave-one-task-out': on_new[chosen, np.arange(len(names))]}
    print_table('teacher, on new', names, rows, task_count)


def print_proxy_fit(suite: Suite, config: EnsembleConfig) -> None:
    inputs, accuracies, groups = [], [], []
    for name, variants in suite.items():
        for task in (task for draws in variants.values() for task in draws):
            fit, is_scored = fit_teacher(task, config), task.given_labels == NO_LABEL
            inputs.append([asdict(fit.diagnostics)[key] for key in COEFFICIENTS])
            accuracies.append(compute_accuracy(fit.probabilities[is_scored], task.target.labels[is_scored]) / 100)
            groups.append(name)
    model = QuantileRegressor(alpha=0).fit(inputs, accuracies)
    held_out = cross_val_predict(model, inputs, accuracies, groups=groups, cv=LeaveOneGroupOut())
    errors = 100 * np.abs(held_out.clip(max=1) - accuracies)
    print(dict(zip(COEFFICIENTS, model.coef_.round(2).tolist(), strict=True)), f'intercept {model.intercept_:.2f}')
    print(
        f'Leave-one-task-out error over {len(errors)} fits: mean {errors.mean():.1f}, largest {errors.max():.1f} points'
    )


def score_adapt(directory: Path, arguments: argparse.Namespace, options: dict) -> float:
    """The exported student on `new`. The run gets the target as a list of files without labels."""
    classes = [sorted(path.iterdir()) for path in sorted((directory / 'target').iterdir())]
    rng = random_for(directory.name, 'shots')
    shots = [(str(path), path.parent.name) for paths in classes for path in rng.permutation(paths)[: arguments.shots]]
    target, output_directory = [str(path) for paths in classes for path in paths], arguments.work_dir / directory.name
    options = options | {'task.ignore_target_labels': True}
    run = grada_mm.adapt(
        directory / 'source',
        target,
        output_directory,
        student=arguments.student,
        labelled=shots or None,
        options=options,
    )
    accuracy, results = grada_mm.evaluate(run.onnx, directory / 'new').accuracy, run.results()
    estimate, student = results['estimated_accuracy']['value'], results['weights']['student']
    print(
        f'{directory.name}: {accuracy:.1f} by {student}; {results["verdict"]}, about {estimate:.0f}',
        flush=True,
    )
    return accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('root', type=Path)
    parser.add_argument('--tasks', nargs='+', help='default: all')
    parser.add_argument('--pairs', nargs='+', default=[], metavar='DIR:SOURCE:TARGET', help='further tasks')
    parser.add_argument('--variants', nargs='+', choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument('--draws', type=int, default=3, help='of each random variant')
    parser.add_argument('--cfg-options', nargs='+', default=[], metavar='KEY=VALUE')
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument('--grid', nargs='+', metavar='KEY=A,B', help='alternatives to model.teacher.KEY, one at a time')
    mode.add_argument('--fit-proxy', action='store_true')
    mode.add_argument('--adapt', action='store_true')
    parser.add_argument(
        '--work-dir', type=Path, default=Path('work_dirs/field'), help='for --adapt, as are the next two'
    )
    parser.add_argument('--student', help='a fixed student')
    parser.add_argument('--shots', type=int, default=0, help='random target labels for each class')
    arguments = parser.parse_args()
    if arguments.grid and 'original' not in arguments.variants:
        parser.error('--grid needs the variant `original`')
    options = parse_options(arguments.cfg_options)
    names = arguments.tasks or sorted(path.parent.name for path in arguments.root.glob('*/source'))
    if arguments.adapt:
        scores = [score_adapt(arguments.root / name, arguments, options) for name in names]
        return print_table('on new', names, {'adapt': np.array(scores)}, len(names))

    tasks = {
        name: load_task(*(arguments.root / name / split for split in ('source', 'target', 'new')), options)
        for name in names
    }
    for root, source, target in (pair.rsplit(':', 2) for pair in arguments.pairs):
        tasks[f'{source}→{target}'] = load_task(Path(root, source), Path(root, target), None, options)
    suite = {
        name: {variant: draw_variants(task, variant, arguments.draws, name) for variant in arguments.variants}
        for name, task in tasks.items()
    }
    teacher = load_settings(DEFAULT_CONFIG, options)['model']['teacher']
    config = EnsembleConfig(**{key: value for key, value in teacher.items() if key != 'type'})
    if config.class_prior is not None:
        parser.error('model.teacher.class_prior needs --adapt')
    if arguments.grid:
        print_leave_one_task_out(suite, config, arguments.grid, len(names))
    elif arguments.fit_proxy:
        print_proxy_fit(suite, config)
    else:
        print_variants(suite, config, len(names))


if __name__ == '__main__':
    main()

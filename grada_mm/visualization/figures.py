"""Figures drawn straight from a run's numbers."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import confusion_matrix

from grada_mm.structures import NO_LABEL
from grada_mm.visualization.plot import COLOURS, Plot, canvas, short, style
from grada_mm.visualization.record import Record

MOST_CLASSES = 150  # beyond this, a figure shows the most often predicted


def of_run(record: Record) -> list[Plot]:
    plots = [curves(record), shares(record)]
    plots += [] if record.pseudo_labels is None else [pseudo_labels(record, record.pseudo_labels)]
    return plots + [confusion(record, name) for name in record.networks if record.has_labels]


def shown_classes(record: Record) -> np.ndarray:
    counts = np.bincount(record.student, minlength=len(record.classes))
    return np.sort(np.argsort(-counts, kind='stable')[:MOST_CLASSES])


def _counts(labels: np.ndarray, record: Record) -> np.ndarray:
    return np.bincount(labels[labels != NO_LABEL], minlength=len(record.classes))[shown_classes(record)]


def _by_class(record: Record, panels: int) -> tuple[np.ndarray, list[Axes]]:
    """Panels that share a vertical axis of class names, as tall as the names need."""
    names = [short(record.classes[label]) for label in shown_classes(record)]
    axes = canvas(7, 1.3 + 0.17 * len(names)).subplots(1, panels, sharey=True, squeeze=False)[0]
    axes[0].set_yticks(range(len(names)), names, fontsize=8)
    axes[0].set_ylim(len(names) - 0.4, -0.6)
    return np.arange(len(names)), list(axes)


def _legend_above(axes: Axes) -> None:
    axes.legend(loc='lower left', bbox_to_anchor=(0, 1), ncols=3, frameon=False)


@style()
def curves(record: Record) -> Plot:
    metric, history = record.metrics['metric'], record.history
    percentages = {'student': metric, 'teacher': f'teacher_{metric}', 'pseudo-labels': 'pseudo_label_accuracy'}
    panels = {
        'Accuracy (%)': {name: [entry.get(key) for entry in history] for name, key in percentages.items()},
        'Loss': {name: [entry['losses'].get(name) for entry in history] for name in history[-1]['losses']},
        'Images that passed': {'pseudo-labels': [entry.get('passed') for entry in history]},
    }
    panels = {
        title: {name: values for name, values in lines.items() if values[-1] is not None}
        for title, lines in panels.items()
    }
    panels = {title: lines for title, lines in panels.items() if lines}
    figure = canvas(3.2 * len(panels), 2.8)
    for axes, (title, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name, values in lines.items():
            points = [(number, value) for number, value in enumerate(values, 1) if value is not None]
            colour = COLOURS.get(name, '#2ca02c' if name == 'pseudo-labels' else None)
            axes.plot(*zip(*points, strict=True), '.-', label=name, color=colour)
        axes.set(title=title, xlabel='Episode')
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(frameon=False, fontsize=7)
    return Plot('curves', 'Training by episode', 'The deployed model is the last, not the best.', figure)


@style()
def shares(record: Record) -> Plot:
    rows, axes = _by_class(record, len(record.networks))
    height = 0.8 / len(record.networks)
    for number, (name, predicted) in enumerate(record.networks.items()):
        share = 100 * _counts(predicted, record) / len(predicted)
        axes[0].barh(rows - 0.4 + height * (number + 0.5), share, height, label=name, color=COLOURS[name])
    axes[0].set_xlabel('Share of the target (%)')
    _legend_above(axes[0])
    if record.teacher is not None:
        agreed = _counts(record.teacher[record.teacher == record.student], record)
        axes[1].barh(rows, 100 * agreed / _counts(record.teacher, record).clip(1), color='#5f6368')
        axes[1].set(xlabel="Student agrees with the teacher's class (%)", xlim=(0, 100))
    caption = 'A share far from what you expect, or low agreement, marks a class worth labelling.'
    return Plot('shares', 'Predicted classes', caption, axes[0].figure)  # type: ignore[arg-type]


@style()
def pseudo_labels(record: Record, given: np.ndarray) -> Plot:
    rows, (axes,) = _by_class(record, 1)
    axes.barh(rows, _counts(given, record), color='#f4b183', label='pseudo-labels')
    if (record.target_labels != NO_LABEL).any():
        axes.barh(rows, _counts(given[given == record.target_labels], record), color='#2ca02c', label='right')
        axes.barh(rows, _counts(record.target_labels, record), fill=False, linestyle='--', label='images in the class')
    axes.set_xlabel('Images')
    _legend_above(axes)
    return Plot('pseudo_labels', 'Pseudo-labels by class', 'After the last episode.', axes.figure)  # type: ignore[arg-type]


def _matrix(values: np.ndarray, names: Sequence[str], top: float | None) -> Axes:
    side = 3.2 + 0.125 * len(names)
    axes = canvas(side + 0.7, side).subplots()
    image = axes.imshow(values, cmap='Blues', vmin=0, vmax=top, interpolation='none')
    axes.figure.colorbar(image, shrink=min(0.8, 3 / side))
    axes.set_xticks(range(len(names)), list(map(short, names)), rotation=90, fontsize=8)
    axes.set_yticks(range(len(names)), list(map(short, names)), fontsize=8)
    return axes


@style()
def confusion(record: Record, network: str) -> Plot:
    shown = shown_classes(record)
    counts = confusion_matrix(record.labels, record.networks[network], labels=[NO_LABEL, *shown])[1:, 1:]
    percent = 100 * counts / _counts(record.labels, record).clip(1)[:, None]
    axes = _matrix(percent, [record.classes[label] for label in shown], 100)
    axes.set(xlabel='Predicted', ylabel='True')
    for (row, column), value in np.ndenumerate(percent) if len(shown) <= 12 else ():
        if value >= 0.5:
            axes.text(column, row, f'{value:.0f}', ha='center', va='center', size=7, color='w' if value > 55 else 'k')
    return Plot(f'confusion_{network}', f'Confusion of the {network}', 'In percent of each true class.', axes.figure)  # type: ignore[arg-type]


@style()
def similarity(adjacency: np.ndarray, names: Sequence[str]) -> Plot:
    axes = _matrix(adjacency, names, None)
    caption = 'The normalised similarities S̃ in one batch. Blocks across the domains mean that they are aligned.'
    return Plot('similarity', "The CA head's graph", caption, axes.figure)  # type: ignore[arg-type]


@style()
def attention(pixels: np.ndarray, maps: dict[str, np.ndarray]) -> Plot:
    figure = canvas(1.7 * (1 + len(maps)), 1.7 * len(pixels))
    grid = figure.subplots(len(pixels), 1 + len(maps), squeeze=False)
    for column, name in enumerate(['image', *maps]):
        grid[0, column].set_title(name)
        for row, axes in enumerate(grid[:, column]):
            axes.imshow(pixels[row])
            axes.set_axis_off()
            if column:
                axes.imshow(maps[name][row], cmap='jet', alpha=0.45, vmin=0, vmax=1)
    return Plot('grad_cam', 'Grad-CAM', "The regions behind each network's own prediction.", figure)


@style()
def radar(records: Sequence[Record]) -> Plot | None:
    """Needs three tasks with labels. Seeds are averaged."""
    series: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for record in (record for record in records if record.has_labels):
        metrics = record.metrics
        for network in record.networks:
            name = (
                f'{metrics["config"]}, {metrics["task"]["shots"]} shots: {network}'
                + ' (list order)' * metrics['list_order']
                + ' (selected by labels)' * metrics['selected_by_labels']
            )
            series[name][record.task].append(metrics[('teacher_' if network == 'teacher' else '') + metrics['metric']])
    tasks = list(dict.fromkeys(task for scores in series.values() for task in scores))
    if len(tasks) < 3:
        return None
    figure, angles = canvas(6.5, 5 + 0.2 * len(series)), np.linspace(0, 2 * np.pi, len(tasks) + 1)
    axes = figure.add_subplot(projection='polar')
    lines = [
        axes.plot(angles, [np.mean(scores.get(task, np.nan)) for task in [*tasks, tasks[0]]], '.-')[0]
        for scores in series.values()
    ]
    axes.set_xticks(angles[:-1], list(map(short, tasks)))
    figure.legend(lines, list(series), loc='outside lower center', frameon=False)
    return Plot('radar', 'Accuracy by task', 'In percent, averaged over seeds.', figure)

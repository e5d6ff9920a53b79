"""Figures that project many dimensions onto two."""

import warnings
from collections.abc import Sequence

import numpy as np

from grada_mm.visualization.plot import COLOURS, Plot, canvas, short, style
from grada_mm.visualization.record import Record

LEAST_EPISODES = 5


@style()
def tsne(domains: Sequence[tuple[np.ndarray, np.ndarray]], record: Record) -> list[Plot]:
    """`domains` holds the features and labels of the source, then of the target."""
    from sklearn.manifold import TSNE
    from sklearn.preprocessing import normalize

    features, labels = map(np.concatenate, zip(*domains, strict=True))
    if len(features) < 5:
        return []
    points = TSNE(perplexity=min(30, (len(features) - 1) / 3), max_iter=500, random_state=0).fit_transform(
        normalize(features)
    )
    in_target = np.arange(len(points)) >= len(points) - len(domains[-1][1])
    figure = canvas(8.4, 3.6)
    by_domain, by_class = figure.subplots(1, 2, sharex=True, sharey=True)
    for name, rows in (('source', ~in_target), ('target', in_target)):
        by_domain.scatter(*points[rows].T, s=6, color=COLOURS[name], alpha=0.6, label=name)
    by_domain.legend(frameon=False)
    classes = np.unique(labels[in_target])
    marks = [by_class.scatter(*points[in_target & (labels == label)].T, s=6) for label in classes]
    figure.legend(marks, [short(record.classes[label]) for label in classes], loc='outside right center', frameon=False)
    by_domain.set(title='By domain', xticks=[], yticks=[])
    by_class.set_title(f'The target, by {"true" if record.has_labels else "predicted"} class')
    return [Plot('tsne', "The student's features", 't-SNE of a sample from at most ten classes.', figure)]


@style()
def landscape(record: Record) -> Plot:
    """GraDA's §G.4: each network's weights through UMAP, scaled to one range, over the interpolated total loss."""
    from scipy.interpolate import griddata
    from sklearn.preprocessing import minmax_scale

    history = [entry for entry in record.history if 'sketches' in entry]
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')  # about a fixed seed and optional packages
        from umap import UMAP

        mapper = UMAP(n_neighbors=min(15, len(history) - 1), init='pca', random_state=0)
        paths = {
            name: minmax_scale(mapper.fit_transform(np.array([entry['sketches'][name] for entry in history])))
            for name in history[0]['sketches']
        }
    losses = np.tile([sum(entry['losses'].values()) for entry in history], len(paths))
    points, grid = np.concatenate(list(paths.values())), tuple(np.meshgrid(*[np.linspace(-0.05, 1.05, 120)] * 2))
    surface = griddata(points, losses, grid, method='cubic').clip(losses.min(), losses.max())
    figure = canvas(5.4, 4)
    axes = figure.subplots()
    figure.colorbar(axes.contourf(*grid, surface, 14, cmap='Greys', alpha=0.6), label='Total loss')
    for name, path in paths.items():
        axes.plot(*path.T, '.-', color=COLOURS.get(name), label=name)
        axes.plot(*path[-1], '*', color=COLOURS.get(name), markersize=14)
    axes.set(xticks=[], yticks=[])
    axes.legend(frameon=False)
    caption = (
        'A star ends each path. Each network is projected on its own, so the distance between two paths means nothing.'
    )
    return Plot('landscape', 'Paths of the weights', caption, figure)

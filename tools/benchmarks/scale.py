"""Time and peak memory at scale. Run it at two sizes to see how they grow.

python tools/benchmarks/scale.py index 500000    # read a list, hash its files, match classes, sort
python tools/benchmarks/scale.py teacher 200000  # GraDA+'s teacher on features; see --classes and --widths
"""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path

from generated import write_domain

BLOCK = 4096


def index(count: int, scratch: Path) -> float:
    """The files are links to 100 images, which leaves decoding out."""
    from grada_mm.datasets.splits import load_task

    os.environ['GRADA_CACHE'] = str(scratch / 'cache')
    originals = sorted(write_domain(scratch / 'images', 100, 100, 0, side=64).rglob('*.jpg'))
    with open(scratch / 'list.txt', 'w') as listing:
        for number in range(count):
            original = originals[number % 100]
            os.link(original, original.with_name(f'copy{number}.jpg'))
            listing.write(f'images/{original.parent.name}/copy{number}.jpg {number % 100}\n')
    start = time.perf_counter()
    load_task({'benchmark': 'folders', 'source': scratch / 'list.txt', 'target': originals[0]}, 32, 0)
    return time.perf_counter() - start


def teacher(count: int, classes: int, widths: list[int]) -> float:
    """Fit to the teacher's sample, then predict the other rows. The features are noisy clusters, made in blocks."""
    import torch
    import torch.nn.functional as F

    from grada_mm.teachers.ensemble import DomainFeatures, EnsembleConfig
    from grada_mm.teachers.ensemble.cascade import Cascade
    from grada_mm.teachers.ensemble.fitting import fit_ensemble

    torch.manual_seed(0)
    centres = {str(view): torch.randn(classes, width) for view, width in enumerate(widths)}
    shifts = {view: torch.randn(means.shape[1]) for view, means in centres.items()}

    def draw(size: int, shift: float) -> tuple[dict, torch.Tensor]:
        labels = torch.arange(size) % classes
        noisy = {view: means[labels] + 5 * torch.randn(size, means.shape[1]) for view, means in centres.items()}
        return {view: F.normalize(rows + 3 * shift * shifts[view]) for view, rows in noisy.items()}, labels

    config = EnsembleConfig()
    sampled = min(count, classes * config.count_images_per_class(classes))
    (source, labels), (target, truth) = draw(sampled, 0), draw(sampled, 1)
    features = {view: DomainFeatures(source[view], target[view]) for view in centres}
    start = time.perf_counter()
    fit = fit_ensemble(features, labels, torch.full_like(truth, -1), truth < 0, classes, config)
    cascade = Cascade(fit, target, config, has_exits=False)
    seconds, correct = time.perf_counter() - start, int((fit.probabilities.argmax(1) == truth).sum())
    for first in range(sampled, count, BLOCK):
        features, truth = draw(min(BLOCK, count - first), 1)
        start = time.perf_counter()
        probabilities, _ = cascade.predict_features(features)
        seconds += time.perf_counter() - start
        correct += int((probabilities.argmax(1) == truth).sum())
    print(f'accuracy {100 * correct / count:.1f}')
    return seconds


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('what', choices=('index', 'teacher'))
    parser.add_argument('count', type=int)
    parser.add_argument('--classes', type=int, default=12)
    parser.add_argument(
        '--widths', type=int, nargs='+', default=[768], help="of the extractors; adapt's are 768 2432 512"
    )
    arguments = parser.parse_args()
    if arguments.what == 'teacher':
        from grada_mm.utils.hardware import Hardware

        with Hardware().tuned():
            seconds = teacher(arguments.count, arguments.classes, arguments.widths)
    else:
        with tempfile.TemporaryDirectory() as folder:
            seconds = index(arguments.count, Path(folder))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in KiB
    print(f'{arguments.what} {arguments.count:,}: {seconds:.1f} s, peak {peak:.2f} GB')

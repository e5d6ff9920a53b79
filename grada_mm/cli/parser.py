"""The command line's grammar. Nothing heavy is imported here."""

import argparse
from typing import Any

from grada_mm import __version__

RUN = 'a run folder'


class _Several(argparse.Action):
    """Keeps every value of a repeated argument: one as it is, and more as a list."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        given = [getattr(namespace, self.dest) or [], values]
        every = [value for part in given for value in (part if isinstance(part, list) else [part])]
        setattr(namespace, self.dest, every[0] if len(every) == 1 else every)


class _SourcesAndTarget(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        *sources, namespace.target = values or [None]
        namespace.source = sources[0] if len(sources) == 1 else sources or None


def _options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--cfg-options', nargs='+', action='extend', default=[], metavar='KEY=VALUE', help='override config values'
    )


def _config(parser: argparse.ArgumentParser, nargs: Any = None) -> None:
    parser.add_argument(
        'config', nargs=nargs, help='a config file, or a packaged one such as configs/grada/digits_r18.py'
    )
    parser.add_argument('--data-root', metavar='R', help='the folder that holds the benchmark')
    _options(parser)


def _own_labels_and_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--labelled', action=_Several, metavar='PATH', help='labelled target images; may be repeated')
    parser.add_argument('--seed', type=int, metavar='N')


def _task(parser: argparse.ArgumentParser) -> None:
    _config(parser)
    parser.add_argument(
        '--source',
        action=_Several,
        metavar='S',
        help="a benchmark's domain or, with a folders config, a path; may be repeated",
    )
    parser.add_argument('--target', action=_Several, metavar='T', help='the same, for the target')
    parser.add_argument('--shots', type=int, metavar='K', help='labelled target images for each class')
    _own_labels_and_seed(parser)


def _reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--path-column', metavar='NAME', help="the table's column of images, if it has several")
    parser.add_argument(
        '--pixel-range', nargs=2, type=float, metavar=('BLACK', 'WHITE'), help="for deep images (default: the model's)"
    )


def _launch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--work-dir', metavar='D', help="the run's folder (default: under work_dirs/)")
    parser.add_argument(
        '--launcher',
        choices=('none', 'pytorch', 'slurm'),
        default='none',
        help='pytorch: started by torchrun; slurm: by srun',
    )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser('grada-mm', description='Train a small classifier for a domain without labels.')
    parser.add_argument('--version', action='version', version=__version__)
    commands = parser.add_subparsers(dest='command', required=True, metavar='COMMAND')

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    resume: dict[str, Any] = {'action': 'store_true', 'help': 'continue from the last checkpoint'}

    sub = command('adapt', 'From a labelled and an unlabelled folder to a deployable model and a report.')
    sub.add_argument(
        'source',
        nargs='*',
        action=_SourcesAndTarget,
        metavar='SOURCE... TARGET',
        help='labelled images, then images from the domain where the model will work: folders, tables or archives',
    )
    sub.add_argument('--from', dest='from_run', metavar='RUN', help='go on from a run; its folders are the default')
    sub.add_argument('--out', required=True, metavar='D', help='the folder for the results')
    sub.add_argument(
        '--config', metavar='C', help='use this config and its schedule (default: GraDA+, sized to the data)'
    )
    sub.add_argument(
        '--student', metavar='NAME', help='a timm backbone (default: the fastest that matches the teacher)'
    )
    sub.add_argument('--max-latency', type=float, metavar='MS', help="the student's limit for one image, as ONNX here")
    sub.add_argument(
        '--encoder',
        action='append',
        dest='encoders',
        metavar='NAME',
        help='add an encoder to the teacher: a timm name, hf-hub:REPOSITORY or a directory; may be repeated',
    )
    sub.add_argument(
        '--class-prior',
        metavar='uniform|source|FILE',
        help="the target's class frequencies; FILE has rows of a class and a number (default: estimated)",
    )
    sub.add_argument('--resume', **resume)
    _own_labels_and_seed(sub)
    _options(sub)

    sub = command('train', 'Train with a config.')
    _task(sub)
    _launch(sub)
    sub.add_argument('--resume', **resume)
    sub.add_argument('--amp', action='store_true', help='train with AmpOptimWrapper: on a GPU, fp16 with loss scaling')
    sub.add_argument('--auto-scale-lr', action='store_true', help='scale the rate with the batch size of all ranks')
    sub.add_argument('--labels-from', metavar='RUN', help="train the student alone, on a finished run's pseudo-labels")

    sub = command('test', "Score a stored model on a config's task.")
    _task(sub)
    _launch(sub)
    sub.add_argument('checkpoint', help='student.pth, a full checkpoint or a run folder')
    sub.add_argument('--teacher', action='store_true', help='score the teacher; needs a full checkpoint')
    sub.add_argument('--out', metavar='FILE', help='write the metrics as JSON')

    sub = command('predict', 'Classify images.')
    sub.add_argument('model', help='a run folder, a checkpoint, student.pth or an export')
    sub.add_argument('images', help='an image, a folder, a table or an archive')
    _reading(sub)
    sub.add_argument('--out', required=True, metavar='FILE', help='the CSV file to write')
    sub.add_argument('--skip-bad', action='store_true', help='leave the label of an unreadable image empty and go on')

    sub = command('evaluate', 'Score a stored model on labelled images.')
    sub.add_argument('model', help='a run folder, a checkpoint, student.pth or an export')
    sub.add_argument('images', help='labelled images: a folder, a table or an archive')
    sub.add_argument('--out', metavar='FILE', help='write the metrics as JSON')
    _reading(sub)
    sub.add_argument('--label-column', metavar='NAME', help="the table's column of labels, if it has several")

    sub = command('review', 'Choose the images that are most worth labelling, and write a page to label them on.')
    sub.add_argument('run', help='a folder that adapt wrote')
    sub.add_argument('--count', type=int, metavar='N', help='default: five for each class')

    sub = command('export', 'Write the student as ONNX, or for timm or MMPretrain.')
    sub.add_argument('run', help='a run folder, a checkpoint or student.pth')
    sub.add_argument('--format', choices=('onnx', 'timm', 'mmpretrain'), default='onnx')
    sub.add_argument('--out', metavar='D', help="default: the run's folder, or its timm/ or mmpretrain/")
    sub.add_argument('--int8', action='store_true', help='also write a quantised model')
    sub.add_argument('--images', metavar='PATH', help="to check and calibrate on (default: the run's target)")

    sub = command('report', 'Write report.html for a run, or for several side by side.')
    sub.add_argument('runs', nargs='+', metavar='run', help=RUN)
    sub.add_argument('--out', metavar='D', help="default: the first run's folder")
    sub.add_argument('--quick', action='store_true', help='leave out the figures that run a network or UMAP')

    sub = command('sweep', 'Train configs x tasks x shots x seeds x a grid of settings, and write their table.')
    _config(sub, '+')
    sub.add_argument(
        '--tasks', nargs='+', default=['all'], metavar='S:T', help='pairs of domains (S1+S2:T too), or all'
    )
    sub.add_argument('--shots', nargs='+', type=int, metavar='K', help="default: the config's")
    sub.add_argument('--seeds', nargs='+', type=int, metavar='N', help="default: the config's")
    sub.add_argument('--grid', nargs='+', action='extend', metavar='KEY=A,B', help='config values to choose among')
    sub.add_argument(
        '--select',
        metavar='SCORER',
        help='what chooses a grid point without target labels: information_maximisation (the default), entropy, '
        'soft_neighbourhood_density, source_validation, importance_weighted_validation, or your own',
    )
    sub.add_argument('--work-dir', metavar='D', help='default: under work_dirs/')

    sub = command('audit', "Measure how much the teacher's score depends on the order of the images.")
    sub.add_argument('run', help=RUN)

    _task(command('check-data', "Count and check a task's images without training."))
    command('check-env', 'Say what this machine has, what will be used, and how to mend what is wrong.')
    return parser

"""Runs a command and prints its outcome. Each API is imported only when it is called."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from grada_mm.cli.parser import build_parser
from grada_mm.errors import GradaError, Interrupted


def _scores(results: dict[str, Any]) -> str:
    from grada_mm.evaluation.evaluator import summary

    return summary(results)


def _finished(folder: Any) -> str:
    return f'{_scores(folder.results())}\nThe results are in {folder.path}'


def _judged(folder: Any) -> str:
    from grada_mm.evaluation.verdict import VerdictText

    return f'{_finished(folder)}\n\n{VerdictText.of(folder.results())}'


def _wrote(path: object) -> str:
    return f'Wrote {path}'


# How each command's result is printed.
_OUTCOMES: dict[str, Callable[[Any], str]] = {
    'adapt': _judged,
    'train': _finished,
    'test': _scores,
    'predict': _wrote,
    'report': _wrote,
}


def _is_first_rank() -> bool:
    return os.environ.get('RANK', '0') == '0'


def _skip_last_collection() -> None:
    """It takes seconds for PyTorch's objects. But Triton would list what is left as leaks, below the results."""
    if 'triton' not in sys.modules:
        gc.freeze()


def main(argv: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors='backslashreplace')  # names may hold what the terminal's encoding lacks
    arguments = vars(build_parser().parse_args(argv))
    name = arguments.pop('command').replace('-', '_')
    warnings.filterwarnings('ignore', module=r'PIL\.')  # about metadata that no result depends on
    os.environ.setdefault('PYTORCH_ENABLE_MPS_FALLBACK', '1')  # read at import: the CPU runs what Apple's GPUs lack
    atexit.register(_skip_last_collection)
    if name == 'adapt' and _is_first_rank():
        print('Loading PyTorch', file=sys.stderr, flush=True)
    try:
        if 'cfg_options' in arguments:
            from grada_mm.config.load import parse_options

            arguments['options'] = parse_options(arguments.pop('cfg_options'))
        result = getattr(import_module(f'grada_mm.apis.{name}'), name)(**arguments)
        if _is_first_rank():
            is_piped = str(arguments.get('out')) in ('/dev/stdout', '/dev/fd/1')  # keep the output valid
            print(_OUTCOMES.get(name, str)(result), file=sys.stderr if is_piped else sys.stdout)
    except Interrupted as error:
        print(error, file=sys.stderr)
        sys.exit(128 + error.signal_number)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (GradaError, OSError) as error:
        print(f'grada-mm: error: {error}', file=sys.stderr)
        sys.exit(1)
    except (RuntimeError, MemoryError) as error:
        from grada_mm.utils.hardware.memory import is_exhausted

        if not is_exhausted(error):
            raise
        sys.exit(f'grada-mm: error: Out of memory. Free some, or choose smaller networks or images. ({error})')

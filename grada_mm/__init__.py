"""Train a small classifier for a domain that has few labels or none."""

from importlib import import_module
from typing import Any

__version__ = '0.1.0'

# Resolved on first use, so that `grada-mm --help` does not wait for PyTorch.
_PUBLIC = {
    'adapt': 'apis.adapt',
    'audit': 'apis.audit',
    'evaluate': 'apis.evaluate',
    'export': 'apis.export',
    'load_config': 'apis.load_config',
    'Inferencer': 'inference.inferencer',
    'predict': 'apis.predict',
    'report': 'apis.report',
    'review': 'apis.review',
    'sweep': 'apis.sweep',
    'test': 'apis.test',
    'train': 'apis.train',
}
__all__ = sorted(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return getattr(import_module(f'{__name__}.{_PUBLIC[name]}'), name)

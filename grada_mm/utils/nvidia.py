"""NVIDIA's cards as their driver reports them, and the build of PyTorch that fits them.

Only the standard library is imported: the set-up asks before anything is installed.
"""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

PYTORCH_INDEX = 'https://download.pytorch.org/whl'
PYPI_BUILD = 'cu130'  # on Linux; PyPI's builds for Windows and macOS have no CUDA
_CUDA_12_DRIVER, _CUDA_13_DRIVER = 525, 580  # the oldest of each
_MAXWELL, _TURING, _BLACKWELL = 5.0, 7.5, 10.0


@dataclass(frozen=True)
class Card:
    name: str
    driver: int  # its major version
    capability: float | None  # an old driver does not tell


def has_driver() -> bool:
    return shutil.which('nvidia-smi') is not None


def cards() -> list[Card]:
    """All of the machine's, whether or not PyTorch sees them."""
    rows = _query('name,driver_version,compute_cap') or [[*row, ''] for row in _query('name,driver_version')]
    return [Card(name, int(_number(driver[:3]) or 0), _number(capability)) for name, driver, capability in rows]


def _query(fields: str) -> list[list[str]]:
    command = ['nvidia-smi', f'--query-gpu={fields}', '--format=csv,noheader']
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout
    except OSError, subprocess.SubprocessError:
        return []
    rows = [line.rsplit(', ', fields.count(',')) for line in output.splitlines()]
    return [row for row in rows if len(row) == fields.count(',') + 1]


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def build_for(found: Sequence[Card]) -> str:
    """The build of PyTorch for these cards: `cpu` if none runs on them."""
    capabilities = [card.capability for card in found if card.capability and card.capability >= _MAXWELL]
    if not capabilities or found[0].driver < _CUDA_12_DRIVER:
        return 'cpu'
    has_new_driver = found[0].driver >= _CUDA_13_DRIVER
    if max(capabilities) >= _BLACKWELL:
        return 'cu130' if has_new_driver else 'cu128'
    return 'cu130' if has_new_driver and min(capabilities) >= _TURING else 'cu126'


def remedy(found: Sequence[Card], installed: str) -> str:
    """What would let PyTorch use these cards, where the `installed` build does not."""
    if found[0].driver < _CUDA_12_DRIVER:
        return f'Update its driver from version {found[0].driver} to {_CUDA_12_DRIVER} or later.'
    build = build_for(found)
    if build == 'cpu':
        return f'No current PyTorch runs on a compute capability under {_MAXWELL}.'
    if build == installed:
        return 'This build fits it, so CUDA itself fails to start: check the driver, or restart the machine.'
    return (
        'Install a build that fits:\n'
        f'  pip uninstall -y torch torchvision && pip install torch torchvision --index-url {PYTORCH_INDEX}/{build}'
    )

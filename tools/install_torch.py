"""Install the build of PyTorch that fits this machine, where pip's own choice would not. setup.sh runs this first.

On Linux, PyPI's build brings gigabytes of CUDA libraries and has no kernels for older GPUs. On Windows it has no CUDA.

    TORCH_BUILD      a build such as cpu or cu126, for a machine other than this one; `default` leaves it to pip
    TORCH_INDEX_URL  an index that has the build. By default it is PyTorch's, unless pip is set to use one of its own
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from grada_mm.utils import nvidia

PACKAGES = ('torch', 'torchvision')
LAST_FOR_CUDA_12 = ('torch==2.9.*', 'torchvision==0.24.*')  # on PyPI, and with kernels from Volta on
VOLTA = 7.0


def pip(*words: str, quietly: bool = False) -> subprocess.CompletedProcess:
    return subprocess.run([sys.executable, '-m', 'pip', *words], capture_output=quietly, text=True)


def has_own_index() -> bool:
    return bool(re.search(r'\.(index-url|extra-index-url|no-index)=', pip('config', 'list', quietly=True).stdout))


def newest(package: str, build: str) -> str | None:
    """A requirement for this build, if pip's own index has one."""
    found = re.search(rf'[\d.]+\+{re.escape(build)}\b', pip('index', 'versions', package, quietly=True).stdout)
    return found and f'{package}=={found[0]}'


def install(build: str) -> bool:
    index = os.environ.get('TORCH_INDEX_URL') or (None if has_own_index() else f'{nvidia.PYTORCH_INDEX}/{build}')
    if index:
        return not pip('install', '--retries', '1', '--index-url', index, *PACKAGES).returncode
    wanted = [newest(package, build) for package in PACKAGES]
    return all(wanted) and not pip('install', *wanted).returncode


def main() -> None:
    cards = nvidia.cards()
    build = os.environ.get('TORCH_BUILD') or nvidia.build_for(cards)
    on_pypi = nvidia.PYPI_BUILD if sys.platform == 'linux' else 'cpu'
    if find_spec('torch') or (build in ('default', on_pypi) and 'TORCH_INDEX_URL' not in os.environ):
        return
    if cards and build == 'cpu' and 'TORCH_BUILD' not in os.environ:
        print(f'{cards[0].name} will not be used. {nvidia.remedy(cards, build)}', flush=True)
    if install(build):
        return
    fits_older_release = bool(cards) and all((card.capability or 0) >= VOLTA for card in cards)
    if build.startswith('cu12') and sys.platform == 'linux' and fits_older_release:
        if not pip('install', *LAST_FOR_CUDA_12).returncode:
            return
    print(f"PyTorch's {build} build is not to be had, so pip takes its default. TORCH_INDEX_URL may name an index.")


if __name__ == '__main__':
    main()

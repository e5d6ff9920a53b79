"""Finding and reading config files."""

import ast
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import mmengine
from mmengine import Config

from grada_mm.artifacts.files import PathLike
from grada_mm.artifacts.outputs import CONFIG_HEADER
from grada_mm.errors import GradaError, unknown

PACKAGE_PREFIX = 'grada_mm::'


def packaged_configs() -> Path:
    """`configs/` lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / 'configs' if (package / 'configs').is_dir() else package.parent / 'configs'


def find_config(name: PathLike) -> Path:
    """On disk, then among the packaged ones."""
    root = packaged_configs()
    for path in (Path(name), root.parent / name, root / str(name).removeprefix(PACKAGE_PREFIX)):
        if path.is_file():
            return path
    known = [f'configs/{path.relative_to(root).as_posix()}' for path in sorted(root.glob('[a-z]*/**/*.py'))]
    raise unknown('config', str(name), known)


def config_name(path: Path) -> str:
    """`grada_digits_r18` for a packaged config, and the file's stem for another."""
    path, root = path.resolve().with_suffix(''), packaged_configs().resolve()
    return '_'.join(path.relative_to(root).parts) if path.is_relative_to(root) else path.name


def is_run_config(name: PathLike) -> bool:
    """Whether it is the config.py that a run wrote."""
    return find_config(name).read_text(encoding='utf-8').startswith(CONFIG_HEADER)


def read_config(path: Path) -> dict[str, Any]:
    """`Config.fromfile`, where `_base_` may also name `grada_mm::<packaged config>`."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            readable = _without_prefix(path.absolute(), scratch)
            return Config.fromfile(readable, import_custom_modules=False, lazy_import=False).to_dict()
    except Exception as error:  # a config is a program
        raise GradaError(f'Cannot read the config {path}: {type(error).__name__}: {error}') from error


def _without_prefix(path: Path, scratch: str) -> str:
    """MMEngine rejects our prefix. A file that inherits through it is copied, with the full paths of its bases."""
    text = path.read_text(encoding='utf-8')
    written = _bases(path, text)
    located = {base: _locate(base, path.parent, scratch) for base in written}
    if all(found in (base, str(path.parent / base)) for base, found in located.items()):
        return str(path)
    text = re.sub(r'\{\{\s*fileDirname\s*\}\}', lambda _: path.parent.as_posix(), text)
    copy = Path(tempfile.mkdtemp(dir=scratch), path.name)
    if path.suffix == '.py':  # MMEngine reads the first `_base_`, and runs none
        copy.write_text(f'_base_ = {list(located.values())!r}\n{text}', encoding='utf-8')
    else:
        copy.write_text(text, encoding='utf-8')
        mmengine.dump(mmengine.load(copy) | {'_base_': list(located.values())}, copy)
    return str(copy)


def _locate(base: str, folder: Path, scratch: str) -> str:
    if base.startswith(PACKAGE_PREFIX):
        return str(packaged_configs() / base.removeprefix(PACKAGE_PREFIX))
    if '::' in base or not (folder / base).is_file():  # another library's, or written with MMEngine's variables
        return base
    return _without_prefix(folder / base, scratch)


def _bases(path: Path, text: str) -> list[str]:
    found: Any = []
    if path.suffix != '.py':
        found = mmengine.load(path).get('_base_', [])
    else:
        for node in ast.parse(text).body:
            if isinstance(node, ast.Assign) and getattr(node.targets[0], 'id', None) == '_base_':
                with suppress(ValueError):  # bases that are computed are left to MMEngine
                    found = ast.literal_eval(node.value)
                break
    return [found] if isinstance(found, str) else list(found)

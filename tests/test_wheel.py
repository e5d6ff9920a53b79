"""The built wheel works outside the checkout."""

import shutil
import subprocess
import sys

from helpers import ROOT, arguments, call


def test_train_and_adapt_from_the_wheel(data, tmp_path):
    tree, site = tmp_path / 'tree', tmp_path / 'site'
    for name in ('grada_mm', 'configs', 'setup.py', 'pyproject.toml', 'README.md', 'LICENSE'):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tree / name)
    subprocess.run([sys.executable, '-m', 'build', '--no-isolation', '--outdir', tmp_path / 'dist', tree], check=True)
    shutil.unpack_archive(next((tmp_path / 'dist').glob('*.whl')), site, 'zip')
    packaged = {file.relative_to(site / 'grada_mm') for file in (site / 'grada_mm' / 'configs').rglob('*.py')}
    assert packaged == {file.relative_to(ROOT) for file in (ROOT / 'configs').rglob('*.py')}

    (site / 'where.py').write_text('import grada_mm\nprint(grada_mm.__file__)')
    outside, where = {'cwd': tmp_path, 'env': {'PYTHONPATH': str(site)}}, {'custom_imports': {'imports': ['where']}}
    output = call(
        'train', 'configs/grada/digits_r18.py', *arguments('grada', {}, where | {'train_cfg.episodes': 1}), **outside
    )
    assert str(site / 'grada_mm') in output and '1,797 images scored' in output
    call('adapt', data['source'], data['target'], '--out', 'out', *arguments('grada_plus', {}), **outside)
    assert (tmp_path / 'out' / 'report.html').is_file() and (tmp_path / 'out' / 'student.onnx').is_file()

from pathlib import Path

from setuptools import find_packages, setup

# The one configs/ tree ships inside the package.
setup(
    packages=[*find_packages(include=['grada_mm*']), 'grada_mm.configs'],
    package_dir={'grada_mm.configs': 'configs'},
    package_data={
        'grada_mm': ['py.typed'],
        'grada_mm.visualization': ['*.jinja'],
        'grada_mm.configs': [str(path.relative_to('configs')) for path in Path('configs').rglob('*.py')],
    },
    include_package_data=False,
)

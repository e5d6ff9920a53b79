"""usage: python tools/sample_digits.py OUT

Writes a small task from the embedded digits: printed ones in OUT/source, handwritten ones in OUT/target and OUT/new.
"""

import shutil
import sys
from pathlib import Path

from grada_mm.datasets.digits import digits_root
from grada_mm.structures import random_for

PER_CLASS = 20

if __name__ == '__main__':
    for part, domain, start in (
        ('source', 'fonts', 0),
        ('target', 'handwritten', 0),
        ('new', 'handwritten', PER_CLASS),
    ):
        for digit in (digits_root() / domain).iterdir():
            folder, files = Path(sys.argv[1], part, digit.name), sorted(digit.iterdir())
            folder.mkdir(parents=True, exist_ok=True)
            for row in random_for('sample', digit.name).permutation(len(files))[start : start + PER_CLASS]:
                shutil.copy(files[row], folder)

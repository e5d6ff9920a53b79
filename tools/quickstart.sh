#!/usr/bin/env bash
# Installs grada-mm, adapts printed digits to handwritten ones, and scores the model on images that it never saw.
# Further arguments go to `grada-mm adapt`.
set -euo pipefail
cd "$(dirname "$0")/.."
bash tools/setup.sh
source tools/venv.sh
home=work_dirs/quickstart
"$bin/python" tools/sample_digits.py "$home"
"$bin/grada-mm" adapt "$home/source" "$home/target" --out "$home/out" --resume "$@"
echo 'On new images:'
"$bin/grada-mm" evaluate "$home/out" "$home/new"

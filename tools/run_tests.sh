#!/usr/bin/env bash
# Installs grada-mm with its development tools and runs the tests. Further arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
bash tools/setup.sh dev,research
source tools/venv.sh
"$bin/python" -m pytest --quiet --numprocesses 2 "$@"

#!/usr/bin/env bash
# Usage: setup.sh [EXTRAS]. Installs this checkout into .venv (or $VENV), made with the Python that
# .python-version names (or $PYTHON). install_torch.py says how the build of PyTorch is chosen.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/venv.sh
read -r version < .python-version
python=${PYTHON:-$(command -v "python$version" || echo python3)}
[ -x "$bin/pip" ] && python=$bin/python
if ! "$python" -c "import sys; sys.exit(not sys.version.startswith('$version.'))"; then
    echo "grada-mm needs Python $version, and $python is another. Install it, delete any $venv, and try again." >&2
    exit 1
fi
[ -x "$bin/pip" ] || "$python" -m venv "$venv"

# Skipped when nothing that decides the install has changed.
wanted="$PWD ${1:-} $(cat pyproject.toml setup.py | cksum)"
[ "$(cat "$venv/.installed" 2>/dev/null)" = "$wanted" ] && exit
"$bin/python" tools/install_torch.py
"$bin/python" -m pip install --editable ".${1:+[$1]}"
# MMEngine asks for the OpenCV that needs a display's libraries. The headless one works everywhere; the two share files.
"$bin/python" -m pip uninstall --quiet --yes opencv-python opencv-python-headless
"$bin/python" -m pip install --quiet --no-deps opencv-python-headless
echo "$wanted" > "$venv/.installed"

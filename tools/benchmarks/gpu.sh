#!/usr/bin/env bash
# Runs the CUDA tests, then times VisDA's recipe beside plain loops: within 10 minutes, and without a network.
# It needs an environment from `tools/setup.sh dev`, or $PYTHON. Further arguments go to gpu.py.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tools/venv.sh
python=${PYTHON:-$bin/python}
export HF_HUB_OFFLINE=1
limit=590

if ! "$python" -c 'from grada_mm.utils.hardware import usable_gpus; raise SystemExit(not usable_gpus())'; then
    echo 'gpu.sh needs a usable CUDA GPU. `grada-mm check-env` says what is wrong.' >&2
    exit 1
fi
status=0
timeout 200 "$python" -m pytest --quiet tests/test_cuda.py || { status=1; echo 'The CUDA tests failed, or ran out of time.'; }
"$python" tools/benchmarks/gpu.py --seconds $((limit - SECONDS - 15)) "$@" || status=1
exit $status

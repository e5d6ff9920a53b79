#!/usr/bin/env bash
# Usage: dist_test.sh CONFIG CHECKPOINT N [test.py's flags], with N processes on this node.
set -euo pipefail
exec bash "$(dirname "$0")/torchrun.sh" "${3:?usage: dist_test.sh CONFIG CHECKPOINT N [...]}" test "$1" "$2" "${@:4}"

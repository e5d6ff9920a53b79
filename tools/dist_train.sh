#!/usr/bin/env bash
# Usage: dist_train.sh CONFIG N [train.py's flags], with N processes on this node.
set -euo pipefail
exec bash "$(dirname "$0")/torchrun.sh" "${2:?usage: dist_train.sh CONFIG N [...]}" train "$1" "${@:3}"

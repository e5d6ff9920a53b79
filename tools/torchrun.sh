#!/usr/bin/env bash
# Usage: torchrun.sh N COMMAND [...]. For several nodes, set NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -euo pipefail
[ "${2:?usage: torchrun.sh N COMMAND [...]}" = adapt ] || set -- "$@" --launcher pytorch  # adapt finds out by itself
exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
    --nproc_per_node="$1" -m -- grada_mm "${@:2}"

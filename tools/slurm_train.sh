#!/usr/bin/env bash
# Usage: slurm_train.sh PARTITION JOB CONFIG WORK_DIR [train.py's flags]
# Set GPUS (the number of ranks), GPUS_PER_NODE, CPUS_PER_TASK, SRUN_ARGS and PORT as needed.
set -euo pipefail
: "${4:?usage: slurm_train.sh PARTITION JOB CONFIG WORK_DIR [...]}"
gpus=${GPUS:-8}
per_node=${GPUS_PER_NODE:-$((gpus < 8 ? gpus : 8))}
export MASTER_PORT=${MASTER_PORT:-${PORT:-29500}}
# shellcheck disable=SC2086  # SRUN_ARGS holds several words
exec srun --partition="$1" --job-name="$2" --ntasks="$gpus" --ntasks-per-node="$per_node" --gres="gpu:$per_node" \
    --cpus-per-task="${CPUS_PER_TASK:-5}" --kill-on-bad-exit=1 ${SRUN_ARGS:-} \
    "${PYTHON:-python}" -u "$(dirname "$0")/train.py" "$3" --work-dir "$4" --launcher slurm "${@:5}"

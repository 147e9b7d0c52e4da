#!/usr/bin/env bash
# Usage: _torchrun.sh RANKS TOOL [arguments]. For several machines, set the variables below.
set -euo pipefail
exec "${PYTHON:-python}" -m torch.distributed.run \
  --nnodes="${NNODES:-1}" --node-rank="${NODE_RANK:-0}" \
  --master-addr="${MASTER_ADDR:-127.0.0.1}" --master-port="${PORT:-29500}" \
  --nproc-per-node="$1" "$(dirname "$0")/$2" "${@:3}" --launcher pytorch

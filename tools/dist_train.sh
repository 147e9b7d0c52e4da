#!/usr/bin/env bash
# Usage: dist_train.sh CONFIG RANKS [arguments of train.py]
set -euo pipefail
config=${1:?Usage: $0 CONFIG RANKS [...]} ranks=${2:?Usage: $0 CONFIG RANKS [...]}
exec "$(dirname "$0")/_torchrun.sh" "$ranks" train.py "$config" "${@:3}"

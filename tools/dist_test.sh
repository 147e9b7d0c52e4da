#!/usr/bin/env bash
# Usage: dist_test.sh CONFIG CHECKPOINT RANKS [arguments of test.py]
set -euo pipefail
ranks=${3:?Usage: $0 CONFIG CHECKPOINT RANKS [...]}
exec "$(dirname "$0")/_torchrun.sh" "$ranks" test.py "$1" "$2" "${@:4}"

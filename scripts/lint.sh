#!/usr/bin/env bash
# Runs the linters. Given a command, it runs that too, and the linters take the processor time that it leaves.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ $# -gt 0 ]; then
  nice -n 19 scripts/timed.sh "The linters" scripts/lint.sh >build/lint.log 2>&1 &
  linters=$!
  status=0
  "$@" || status=$?
  wait $linters || status=$?
  cat build/lint.log
  exit $status
fi

.venv/bin/ruff check
.venv/bin/ruff format --check
.venv/bin/mypy python/tenon bench scripts examples
shellcheck .ci/run scripts/*.sh src/backend/cuda/hopper/*.sh tests/fuzz/*.sh tests/kit/*.sh
.venv/bin/python scripts/lint_cpp.py

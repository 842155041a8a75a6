#!/usr/bin/env bash
# Brings .venv up to requirements-dev.txt. When it is there already, this needs no network.
set -euo pipefail
cd "$(dirname "$0")/.."

[[ -x .venv/bin/pip && -x .venv/bin/python ]] || python3 -m venv .venv

# Compiling every module of torch takes longer than compiling the few that get imported.
install=(.venv/bin/python -m pip install --disable-pip-version-check --no-compile -r requirements-dev.txt)
"${install[@]}" --no-index >/dev/null 2>&1 || "${install[@]}"

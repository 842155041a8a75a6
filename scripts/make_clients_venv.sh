#!/usr/bin/env bash
# Brings .venv/clients up to tests/clients/requirements.txt. It sees the packages of .venv, so there is no
# second torch, and it can hold other versions of them without changing .venv.
set -euo pipefail
cd "$(dirname "$0")/.."

packages_of() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

[[ -x .venv/clients/bin/python ]] || .venv/bin/python -m venv --without-pip .venv/clients
packages_of .venv >"$(packages_of .venv/clients)/tenon-dev.pth"

install=(.venv/clients/bin/python -m pip install --disable-pip-version-check --no-compile
  -r tests/clients/requirements.txt)
"${install[@]}" --no-index >/dev/null 2>&1 || "${install[@]}"

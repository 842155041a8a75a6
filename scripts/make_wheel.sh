#!/usr/bin/env bash
# Usage: make_wheel.sh [PYTHON]
# Writes a wheel for that interpreter to dist/, with the shared libraries that it needs and their licences.
set -euo pipefail
cd "$(dirname "$0")/.."

python=$("${1:-python3}" -c 'import sys; print(sys.executable)')
work=$PWD/build/wheel
[[ -x $work/tools/bin/pip ]] || python3 -m venv "$work/tools"
export PATH=$work/tools/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1
pip install --quiet auditwheel==6.8.2 patchelf==0.19.3.0 wheel==0.48.0

rm -rf "$work"/{bare,repaired,unpacked}
# With the flags of `make build`, so that ccache has the objects.
pip --python "$python" wheel --no-deps --wheel-dir "$work/bare" -C cmake.define.TENON_WARNINGS_ARE_ERRORS=ON .
auditwheel repair --wheel-dir "$work/repaired" "$work"/bare/*.whl
wheel unpack --dest "$work/unpacked" "$work"/repaired/*.whl
python scripts/make_wheel_licences.py "$work"/unpacked/*
mkdir -p dist
wheel pack --dest-dir dist "$work"/unpacked/*

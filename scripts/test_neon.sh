#!/usr/bin/env bash
# Cross-compiles the back-end conformance tests for 64-bit Arm, and runs them under qemu-user.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "$(uname -m)" = aarch64 ]; then
  echo "This machine has NEON, so make test has already covered it."
  exit 0
fi
scripts/install_packages.sh g++-aarch64-linux-gnu qemu-user
cmake -S cmake/neon -B build/neon -G Ninja -DCMAKE_SYSTEM_NAME=Linux \
  -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
cmake --build build/neon
qemu-aarch64 -L /usr/aarch64-linux-gnu build/neon/neon_test --gtest_brief=1

#!/usr/bin/env bash
# Usage: fuzz.sh [-s SECONDS] [-j JOBS] [TARGET...]
# Builds the libFuzzer targets of tests/fuzz (all of them by default) and runs each for SECONDS (300), JOBS (1)
# at a time. build/fuzz keeps each target's corpus, its log and any input that made it fail.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=300
jobs=1
while getopts s:j: option; do
  case $option in
    s) seconds=$OPTARG ;;
    j) jobs=$OPTARG ;;
    *) exit 2 ;;
  esac
done
shift $((OPTIND - 1))
# libFuzzer takes 0 seconds to mean for ever.
if ! [[ $seconds =~ ^[1-9][0-9]*$ && $jobs =~ ^[1-9][0-9]*$ ]]; then
  echo "-s and -j need whole numbers of at least 1." >&2
  exit 2
fi
targets=("$@")
((${#targets[@]} > 0)) || mapfile -t targets < <(sed -n 's/^fuzzer(\([a-z_]*\) .*/\1/p' tests/fuzz/CMakeLists.txt)

# llvm has the program that turns a report's addresses into lines.
scripts/install_packages.sh 'clang-22|clang-21|clang-20|clang-19' 'llvm-22|llvm-21|llvm-20|llvm-19' \
  'libclang-rt-22-dev|libclang-rt-21-dev|libclang-rt-20-dev|libclang-rt-19-dev'
clang=$(command -v clang++-{22,21,20,19} clang++ | sed -n 1p || true)

folder=build/fuzz
cmake -S . -B $folder -G Ninja -DTENON_FUZZ_CLANG="$clang" --log-level=WARNING
cmake --build $folder --parallel "$jobs" --target "${targets[@]/#/fuzz_}"
PYTHONPATH=tests .venv/bin/python tests/fuzz/seeds.py $folder

fuzz() {
  local log=$folder/logs/$1.log
  mkdir -p "$folder/corpus/$1" "$folder/logs" "$folder/failures"
  if UBSAN_OPTIONS=print_stacktrace=1 "$folder/fuzz_$1" -max_total_time="$seconds" -timeout=30 -max_len=8192 \
    -close_fd_mask=1 -dict="$folder/seeds/$1.dict" -artifact_prefix="$folder/failures/$1-" \
    "$folder/corpus/$1" "$folder/seeds/$1" 2>"$log"; then
    echo "$1: clean. $(grep -a DONE "$log")"
  else
    tail -n 60 "$log"
    echo "$1: FAILED. See $log; to repeat it, give $folder/fuzz_$1 the file in $folder/failures."
    return 1
  fi
}
export -f fuzz
export folder seconds
# shellcheck disable=SC2016
printf '%s\n' "${targets[@]}" | xargs -P "$jobs" -n 1 bash -c 'fuzz "$1"' fuzz

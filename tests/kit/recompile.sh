#!/usr/bin/env bash
# Usage: recompile [plugin|yardstick|trace|instructions] [ARCHITECTURE...]
# Builds one of bin/'s CUDA parts from this folder's sources: by default the plug-in, for the first GPU.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")"

part=${1:-plugin}
architectures=("${@:2}")
if ((${#architectures[@]} == 0)); then
  capability=$(nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader)
  architectures=("${capability/./}")
fi
nvcc=${NVCC:-$(command -v nvcc || echo "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc")}
read -ra flags <src/nvcc-flags.txt
flags+=(-Isrc)
library=(-shared -Xlinker '--exclude-libs,ALL')
objects=$(mktemp -d)
trap 'rm -rf "$objects"' EXIT

# Reads the names of the sources.
compile() {
  xargs -P "$(nproc)" -I SOURCE "$nvcc" "${flags[@]}" "$@" -c SOURCE --output-directory "$objects"
}

case $part in
  plugin)
    sources=(src/backend/cuda/*.cu) output=libtenon_cuda.so link=("${library[@]}")
    flags+=(-Xptxas=--warn-on-spills)
    if [[ " ${architectures[*]} " == *" 90 "* ]]; then
      flags+=(-DTENON_HOPPER)
      printf '%s\n' src/backend/cuda/hopper/*.cu | compile '-gencode=arch=compute_90a,code=sm_90a'
    fi
    ;;
  yardstick)
    sources=(bench/gpu/yardstick.cu) output=libtenon_yardstick.so link=("${library[@]}" -lcublasLt)
    flags+=(-Ibench)
    ;;
  trace)
    cupti=$(dirname "$nvcc")/../extras/CUPTI
    sources=(bench/gpu/trace.cu) output=libtenon_trace.so link=("${library[@]}" "-L$cupti/lib64" -lcupti)
    flags+=("-I$cupti/include")
    ;;
  instructions)
    sources=(tests/kit/instructions/*.c{u,pp}) output=instruction_check link=()
    flags+=(-Itests)
    # Newer cards compile this. sm_90a, which has wgmma, is for Hopper alone.
    flags+=('-gencode=arch=compute_80,code=compute_80')
    architectures=("${architectures[@]/#90/90a}")
    ;;
  *)
    echo "recompile: $part is none of plugin, yardstick, trace and instructions" >&2
    exit 2
    ;;
esac
for architecture in "${architectures[@]}"; do
  flags+=("-gencode=arch=compute_$architecture,code=sm_$architecture")
done

printf '%s\n' "${sources[@]}" | compile
"$nvcc" "${flags[@]}" "$objects"/*.o -Xlinker --strip-all "${link[@]}" -o "$objects/$output"
mv "$objects/$output" bin/
echo "Wrote bin/$output"

#!/usr/bin/env bash
# Writes the release wheel to dist/: one file for every CPython from 3.9, for glibc 2.28, with the CUDA plug-in.
# Its tools and objects stay in build/release, so a second run compiles only what has changed.
set -euo pipefail
cd "$(dirname "$0")/.."

# Each has its own extension module. That of the last uses the stable ABI, and so serves all later versions.
pythons=(3.9.23 3.10.22 3.11.17 3.12.15)
# Only to link against. Each gets a plug-in, so the wheel can use whichever FFmpeg the system has.
ffmpegs=(4.4.2 5.1.2 6.0.0 7.1.1 8.0.1 9.0.2)
architectures="75;80;86;89;90;100;120"
platform=manylinux_2_28_x86_64
work=$PWD/build/release
prefix=$work/env

if [[ $(uname -m) != x86_64 ]]; then
  echo "The release is for x86-64. On this machine, use \`make wheel\` or \`pip install .\`." >&2
  exit 1
fi
if ! command -v micromamba >/dev/null; then
  echo "The release is built with conda-forge's compilers, which needs micromamba on PATH. It is one file:" >&2
  echo "see \"Micromamba Installation\" in the Mamba manual, or run \`conda install -c conda-forge micromamba\`." >&2
  exit 1
fi

# Usage: environment FOLDER PACKAGE...
# The packages' licences are read from the download cache, so that is kept with the environments.
environment() {
  local folder=$1 verb=create
  shift
  [[ $(cat "$folder/pinned" 2>/dev/null) != "$*" ]] || return 0
  [[ ! -d $folder/conda-meta ]] || verb=install
  echo "Setting up $folder"
  CONDA_PKGS_DIRS=$work/downloads micromamba "$verb" --quiet --yes --root-prefix "$work/mamba" \
    --prefix "$folder" --override-channels --channel conda-forge "$@"
  echo "$*" >"$folder/pinned"
}

# Kiss FFT comes from the system. It is plain C that asks little of glibc, and auditwheel checks that.
borrow_kissfft() {
  local libraries headers
  libraries=$(pkg-config --variable=libdir kissfft-float)
  headers=$(pkg-config --variable=includedir kissfft-float)
  cp --archive "$libraries"/libkissfft-float.so* "$prefix/lib"
  cp --archive "$headers/kissfft" "$prefix/include"
  sed -e "s|^prefix=.*|prefix=$prefix|" -e "s|^libdir=.*|libdir=$prefix/lib|" \
    "$libraries/pkgconfig/kissfft-float.pc" >"$prefix/lib/pkgconfig/kissfft-float.pc"
}

# Usage: compile PYTHON [OPTION...]
# All share one build folder, so each after the first compiles only the bindings.
compile() {
  local python=$1 compiler=$prefix/bin/x86_64-conda-linux-gnu-g++
  shift
  "$python" -m pip install --quiet --root-user-action ignore scikit-build-core==1.1.2 nanobind==2.15.0
  PATH=$prefix/bin:$PATH CMAKE_PREFIX_PATH=$prefix PKG_CONFIG_PATH='' PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig \
    CXX=$compiler TENON_SKIP_PACKAGE_CHECK=1 \
    CXXFLAGS="-isystem $prefix/include" LDFLAGS="-L$prefix/lib -Wl,-rpath-link,$prefix/lib" \
    "$python" -m pip wheel --verbose --no-deps --no-build-isolation --wheel-dir "$work/bare" \
    -C build-dir="$work/cmake" -C cmake.define.MOLD=OFF -C cmake.define.Boost_DIR="$PWD/cmake/boost_headers" \
    -C cmake.define.CMAKE_IGNORE_PREFIX_PATH="/;/usr;/usr/local" \
    -C cmake.define.TENON_FFMPEG_PREFIXES="$ffmpeg_prefixes" \
    -C cmake.define.TENON_CUDA=ON -C cmake.define.TENON_NVCC="$prefix/bin/nvcc" \
    -C cmake.define.TENON_CUDA_ARCHITECTURES="$architectures" "$@" .
}

export PIP_DISABLE_PIP_VERSION_CHECK=1 CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
mapfile -t packages < <(grep '^[a-z]' release-packages.txt)
environment "$prefix" "${packages[@]}"
borrow_kissfft
ffmpeg_prefixes=
for version in "${ffmpegs[@]}"; do
  environment "$work/ffmpeg$version" --no-deps "ffmpeg=$version=lgpl*"
  ffmpeg_prefixes+=${ffmpeg_prefixes:+;}$work/ffmpeg$version
done

rm -rf "$work/bare"
for version in "${pythons[@]}"; do
  folder=$work/python${version%.*}
  environment "$folder" "python=$version" pip
  options=()
  [[ $version != "${pythons[-1]}" ]] || options=(-C wheel.py-api=cp312)
  compile "$folder/bin/python" "${options[@]}"
done

source scripts/make_wheel_tools.sh
rm -rf "$work"/{unpacked,packed}
# The wheels differ only in their extension modules, so each goes on top of the one before.
for bare in "$work"/bare/*.whl; do
  python -m zipfile --extract "$bare" "$work/unpacked"
done
python scripts/make_release_bundle.py "$work/unpacked" "$prefix"
python scripts/make_wheel_licences.py "$work/unpacked" "$prefix"
# Installers read this tag as "any CPython from 3.9".
sed -i 's/^Tag: .*/Tag: cp39-abi3-linux_x86_64/' "$work"/unpacked/*.dist-info/WHEEL
mkdir "$work/packed"
wheel pack --dest-dir "$work/packed" "$work/unpacked"
# Nothing is left to repair. This fails if any file asks more of the system than the platform promises.
repair_wheel --plat "$platform" --only-plat --wheel-dir dist "$work"/packed/*.whl

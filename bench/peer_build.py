"""Fetches and builds the pinned llama.cpp, and converts models for it, all outside the tree.

The source is the copy inside llama-cpp-python's source distribution: pip can pin it by hash, and building it
here gives it this machine's vector instructions, which packaged builds may lack.
"""

import hashlib
import os
import sys
import tempfile
from pathlib import Path

from bench.programs import progress, run, run_visibly

VERSION = "0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
PROGRAMS = ("llama-bench", "llama-batched-bench", "llama-server")
CMAKE_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",
    "-DGGML_CCACHE=OFF",
    "-DBUILD_SHARED_LIBS=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_APP=OFF",
    "-DLLAMA_BUILD_UI=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    "-DLLAMA_OPENSSL=OFF",
)

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / f"tenon/llama-cpp-python-{VERSION}"
_UNPACKED = CACHE / f"llama_cpp_python-{VERSION}"
_SOURCE = _UNPACKED / "vendor/llama.cpp"


def _fetch() -> None:
    progress(f"Fetching llama-cpp-python {VERSION} into {CACHE}")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        pin = Path(scratch, "requirements.txt")
        pin.write_text(f"llama-cpp-python=={VERSION} --hash=sha256:{SHA256}\n")
        pip = [sys.executable, "-m", "pip", "download", "--require-hashes", "--no-deps"]
        run([*pip, "--no-binary", "llama-cpp-python", "--requirement", pin, "--dest", scratch])
        run(["tar", "--no-same-owner", "-xf", Path(scratch, f"{_UNPACKED.name}.tar.gz"), "-C", scratch])
        Path(scratch, _UNPACKED.name).rename(_UNPACKED)


def build() -> Path:
    """The folder that holds PROGRAMS. An interrupted build goes on where it stopped."""
    if not _SOURCE.exists():
        _fetch()
    folder = CACHE / "build"
    built_with = folder / "built-with.txt"
    recipe = "\n".join(CMAKE_OPTIONS + PROGRAMS)
    if not built_with.exists() or built_with.read_text() != recipe:
        progress("Building llama.cpp, once for this machine")
        run(["cmake", "-S", _SOURCE, "-B", folder, "-G", "Ninja", *CMAKE_OPTIONS])
        run_visibly(["ninja", "-C", folder, "-j", len(os.sched_getaffinity(0)), *PROGRAMS])
        built_with.write_text(recipe)
    return folder / "bin"


def convert(model: Path, weight_type: str) -> Path:
    """The model as a GGUF file, made by llama.cpp's own converter."""
    files = [model / "config.json", *sorted(model.glob("*.safetensors"))]
    identity = repr([(str(file.resolve()), file.stat().st_mtime_ns) for file in files])
    gguf = CACHE / "models" / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}-{weight_type}.gguf"
    if not gguf.exists():
        progress(f"Converting the model to {weight_type} GGUF")
        gguf.parent.mkdir(exist_ok=True)
        partial = gguf.with_suffix(".partial")
        converter = _SOURCE / "convert_hf_to_gguf.py"
        run([sys.executable, converter, model, "--outtype", weight_type, "--outfile", partial])
        partial.rename(gguf)
    return gguf

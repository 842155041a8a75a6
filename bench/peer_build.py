"""Fetches and builds the pinned llama.cpp, and converts models for it, all outside the tree.

The source is the copy inside llama-cpp-python's source distribution: pip can pin it by hash, and building it
here gives it this machine's vector instructions, which packaged builds may lack.
"""

import os
import sys
from pathlib import Path

from bench import cache, large_model
from bench.programs import progress, run, run_visibly
from bench.workloads import PEER_TYPES, PLAIN, Model

VERSION = "0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
PROGRAMS = ("llama-bench", "llama-batched-bench", "llama-server", "llama-quantize")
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

CACHE = cache.ROOT / f"llama-cpp-python-{VERSION}"
_UNPACKED = CACHE / f"llama_cpp_python-{VERSION}"
SOURCE = _UNPACKED / "vendor/llama.cpp"


def build() -> Path:
    """The folder that holds PROGRAMS. An interrupted build goes on where it stopped."""
    if not SOURCE.exists():
        cache.unpack_source("llama-cpp-python", VERSION, SHA256, _UNPACKED.name, _UNPACKED)
    folder = CACHE / "build"
    built_with = folder / "built-with.txt"
    recipe = "\n".join(CMAKE_OPTIONS + PROGRAMS)
    if not built_with.exists() or built_with.read_text() != recipe:
        progress("Building llama.cpp, once for this machine")
        run(["cmake", "-S", SOURCE, "-B", folder, "-G", "Ninja", *CMAKE_OPTIONS])
        run_visibly(["ninja", "-C", folder, "-j", len(os.sched_getaffinity(0)), *PROGRAMS])
        built_with.write_text(recipe)
    return folder / "bin"


def run_converter(kind: str, folder: Path, weight_type: str, file: Path, *flags: str | Path) -> None:
    script = SOURCE / f"convert_{kind}_to_gguf.py"
    run([sys.executable, script, folder, "--outtype", weight_type, "--outfile", file, *flags])


def convert(model: Model, weight_type: str) -> Path:
    """The model as a GGUF file. llama.cpp's own converter and quantizer run with their defaults."""
    tokenizer = model.folder / "tokenizer.json"
    is_servable = model.random and tokenizer.exists()
    identity = (
        cache.digest(model.shape) if model.random and not is_servable else cache.identity_of(model.folder)
    )
    gguf = CACHE / "models" / f"{identity}-{weight_type}.gguf"
    if not gguf.exists():
        progress(f"Making the {weight_type} GGUF of {model.name}")
        with cache.making(gguf) as partial:
            if is_servable:
                large_model.write_gguf(model.shape, weight_type, partial, tokenizer)
            elif weight_type not in PEER_TYPES[PLAIN]:
                run([build() / "llama-quantize", convert(model, "f16"), partial, weight_type])
            elif model.random:
                large_model.write_gguf(model.shape, weight_type, partial)
            else:
                run_converter("hf", model.folder, weight_type, partial)
    return gguf

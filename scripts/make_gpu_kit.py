"""Gathers the built programs, their libraries, the GPU tests and the plug-in's sources into one folder."""

import argparse
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIMIT_BYTES = 50_000_000

SOURCES = [
    "LICENSE",
    "pyproject.toml",
    "bench/**/*.py",
    "bench/gpu/yardstick.*",
    "bench/gpu/trace.cu",
    "examples/*/config.json",
    "src/backend/**/*.h",
    "src/backend/cuda/**/*.cu*",
    "src/base/*.h",
    "src/checkpoint/weight_format.h",
    "src/graph/*.h",
    "tests/backend/emulation/instructions.h",
    "tests/conftest.py",
    "tests/gpu/*.py",
    "tests/kit/*.py",
    "tests/kit/instructions/*",
    "tests/support/*.py",
]
RENAMED = {
    "tests/kit/run.sh": "run",
    "tests/kit/recompile.sh": "recompile",
    "docs/dev/gpu-kit.md": "README.md",
}
# pytest, less what transformers needs too.
PACKAGES = ["pytest", "_pytest", "py", "pluggy", "iniconfig", "pygments"]
# The driver and cuBLASLt are loaded into the same process, and were built for the machine's own copies.
FROM_THE_MACHINE = re.compile(r"(lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)|ld-linux.*)\.so")
# Each runs on the later ones of its generation.
INSTRUCTION_ARCHITECTURES = ["75", "80", "89", "90"]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def libraries_of(program: Path) -> dict[str, Path]:
    found = re.findall(r"^\s*(\S+) => (\S+)", output_of("ldd", program), re.MULTILINE)
    return {name: Path(path) for name, path in found if not FROM_THE_MACHINE.match(name)}


def add_binaries(binaries: list[Path], kit: Path) -> None:
    for binary in binaries:
        for name, library in libraries_of(binary).items():
            copy(library, kit / "lib" / name)
        target = kit / "bin" / binary.name
        copy(binary, target)
        output_of("strip", "--strip-unneeded", target)
        # Unlike a RUNPATH, an RPATH also serves the libraries' own needs.
        output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", target)
        if strays := [
            name for name, path in libraries_of(target).items() if kit not in path.resolve().parents
        ]:
            sys.exit(f"{binary.name} would still take {', '.join(strays)} from outside the kit.")


def add_packages(archive_path: Path) -> None:
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name in PACKAGES:
            spec = importlib.util.find_spec(name)
            if spec is None or spec.origin is None:
                sys.exit(f"{sys.executable} has no {name}; `make gpu-kit` uses .venv's Python.")
            top = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
            for file in top.rglob("*.py") if top.is_dir() else [top]:
                archive.write(file, file.relative_to(top.parent))


def glibc_floor(kit: Path) -> str:
    headers = output_of("objdump", "--private-headers", *kit.glob("bin/*"), *kit.glob("lib/*"))
    return f"2.{max(map(int, re.findall(r'GLIBC_2[.]([0-9]+)', headers)))}"


def revision() -> str:
    command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
    found = subprocess.run(command, capture_output=True, text=True).stdout if shutil.which("git") else ""
    return found.strip() or "unknown"


def add_cuda_parts(build: Path, kit: Path) -> None:
    """By the kit's own script, which is thereby tested."""
    nvcc, flags = (build / "tests/kit/nvcc.txt").read_text().splitlines()
    (kit / "src/nvcc-flags.txt").write_text(flags + "\n")
    for arguments in (["instructions", *INSTRUCTION_ARCHITECTURES], ["yardstick", "75"], ["trace", "75"]):
        subprocess.run([kit / "recompile", *arguments], check=True, env=os.environ | {"NVCC": nvcc})


def make(build: Path, kit: Path, rehearsal: bool) -> None:
    emulated = build / "tests/sm_90"
    plugin = (emulated if rehearsal else build) / "libtenon_cuda.so"
    binaries = [
        plugin,
        *(build / name for name in ("tenon", "tenon_bench", "tenon_gpu_kernels", "tests/gpu_test")),
    ]
    binaries += [build / "tests/instruction_check"] if rehearsal else []
    if missing := [str(binary) for binary in binaries if not binary.exists()]:
        sys.exit(f"These have not been built: {', '.join(missing)}. The plug-in needs nvcc 12 or later.")
    if (kit / "kit.json").exists():
        shutil.rmtree(kit)
    elif kit.exists() and any(kit.iterdir()):
        sys.exit(f"{kit} is not empty, and is not a kit.")
    kit.mkdir(parents=True, exist_ok=True)
    (kit / "kit.json").write_text(json.dumps({"revision": revision(), "rehearsal": rehearsal}) + "\n")

    for file in (file for pattern in SOURCES for file in ROOT.glob(pattern)):
        copy(file, kit / file.relative_to(ROOT))
    for source, name in RENAMED.items():
        copy(ROOT / source, kit / name)
    add_packages(kit / "packages.zip")
    add_binaries(binaries, kit)
    if not rehearsal:
        add_cuda_parts(build, kit)

    size = sum(file.stat().st_size for file in kit.rglob("*") if file.is_file())
    if size >= LIMIT_BYTES:
        sys.exit(f"{kit} has {size / 1e6:.1f} MB, and must stay under {LIMIT_BYTES / 1e6:.0f}.")
    print(f"{kit} has {size / 1e6:.1f} MB, and needs glibc {glibc_floor(kit)} or later.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("kit", type=Path, help="the folder to write; an earlier kit there is replaced")
    parser.add_argument("--rehearsal", action="store_true", help="for tests: on the emulation, at tiny sizes")
    options = parser.parse_args()
    make(options.build.resolve(), options.kit.resolve(), options.rehearsal)

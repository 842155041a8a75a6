"""Runs clang-format and clang-tidy on C++ and CUDA sources, skipping files that clang-tidy has passed."""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import tidy_headers

SOURCE_FOLDERS = ("src", "python", "tests", "bench")
# Formatting differs between releases, so one is preferred. It is also the first to skip system headers.
LLVM_VERSIONS = (22, *range(30, 18, -1))
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
# The compile commands are GCC's.
TIDY_FLAGS = ("--quiet", "--extra-arg=-Wno-unknown-warning-option")
PRECOMPILED_HEADER = re.compile(r" -include \S+cmake_pch\.hxx")


def llvm_tool(name: str) -> str:
    for version in LLVM_VERSIONS:
        if path := shutil.which(f"{name}-{version}"):
            return path
    sys.exit(f"{name} 19 or later is not installed; `make lint` installs it.")


def find_sources(paths: list[Path]) -> list[Path]:
    files = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    return sorted(file.resolve() for file in files if file.suffix in (".cpp", ".h", ".inl", ".cu", ".cuh"))


@functools.cache
def included_names(file: Path) -> list[str]:
    return [name.decode() for name in INCLUDE.findall(file.read_bytes())]


def project_inputs(source: Path, include_folders: list[Path]) -> list[Path]:
    """The source and every project header that it may include, under any condition."""
    found, pending = {source}, [source]
    while pending:
        file = pending.pop()
        for name in included_names(file):
            for folder in (file.parent, *include_folders):
                header = folder / name
                if header.is_file() and (header := header.resolve()) not in found:
                    found.add(header)
                    pending.append(header)
    return sorted(found)


class Tidy:
    """clang-tidy, with a record of passes that is keyed on content and so shared between checkouts."""

    def __init__(self, root: Path, build: Path) -> None:
        database = build / "compile_commands.json"
        if not database.exists():
            sys.exit(f"{database} is missing; `make lint` makes it.")
        self._root = root
        self._program = llvm_tool("clang-tidy")
        # A precompiled header serves only the release that made it.
        self.compiler = self._program.replace("clang-tidy", "clang++")
        commands = PRECOMPILED_HEADER.sub("", database.read_text())
        self._build = build / "tidy"
        self._build.mkdir(exist_ok=True)
        (self._build / database.name).write_text(commands)
        self._commands = {Path(entry["file"]): entry["command"] for entry in json.loads(commands)}
        self._passes = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenon/clang-tidy"
        self._passes.mkdir(parents=True, exist_ok=True)
        self._toolchain = (
            subprocess.check_output([self._program, "--version"]) + " ".join(TIDY_FLAGS).encode()
        )
        if shutil.which("dpkg-query"):
            # The versions of the -dev packages stand in for the system's headers.
            self._toolchain += subprocess.check_output(["dpkg-query", "--show", "*-dev"])

    def _inputs(self, source: Path) -> list[Path]:
        words = shlex.split(self._commands[source])
        return project_inputs(source, [Path(word[2:]) for word in words if word.startswith("-I")])

    def _record(self, source: Path) -> Path:
        command = self._commands[source]
        settings = [folder / ".clang-tidy" for folder in source.parents if (folder / ".clang-tidy").exists()]
        key = hashlib.sha256(self._toolchain + command.replace(str(self._root), "").encode())
        for file in settings + self._inputs(source):
            key.update(os.fsencode(os.path.relpath(file, self._root)))
            key.update(hashlib.sha256(file.read_bytes()).digest())
        return self._passes / key.hexdigest()

    def can_check(self, source: Path) -> bool:
        """CUDA is checked as the emulation compiles it. What only nvcc compiles has no command."""
        return source.suffix == ".cpp" or (source.suffix == ".cu" and source in self._commands)

    def has_passed(self, source: Path) -> bool:
        return source in self._commands and self._record(source).exists()

    def recipes(self, sources: list[Path]) -> dict[Path, tidy_headers.Recipe]:
        return {
            source: tidy_headers.recipe_of(
                self._commands[source],
                {name for file in self._inputs(source) for name in included_names(file)},
            )
            for source in sources
            if source in self._commands
        }

    def complaints(self, source: Path, header: Path | None) -> str | None:
        if source not in self._commands:
            return f"{source}: no CMake target builds this file"
        record = self._record(source)
        flags = [*TIDY_FLAGS, *(["--extra-arg=-include-pch", f"--extra-arg={header}"] if header else [])]
        result = subprocess.run(
            [self._program, "-p", self._build, *flags, source], capture_output=True, text=True
        )
        if result.returncode != 0:
            return f"{result.stdout}{result.stderr}{source}: clang-tidy failed"
        if record == self._record(source):  # Otherwise it was edited meanwhile.
            record.touch()
        return None


def run_tidy(tidy: Tidy, sources: list[Path], jobs: int) -> bool:
    stale = [source for source in sources if not tidy.has_passed(source)]
    print(f"clang-tidy: {len(stale)} files to check, {len(sources) - len(stale)} unchanged", flush=True)
    passed = True
    pool = ThreadPoolExecutor(jobs)
    with tempfile.TemporaryDirectory() as folder:
        try:
            headers = tidy_headers.precompile(tidy.compiler, tidy.recipes(stale), Path(folder), pool)
            checks = [pool.submit(tidy.complaints, source, headers.get(source)) for source in stale]
            for check in as_completed(checks):
                if complaints := check.result():
                    print(complaints, flush=True)
                    passed = False
        finally:
            pool.shutdown(cancel_futures=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders (default: all the sources)")
    parser.add_argument("--build", type=Path, default=Path("build"), help="a configured build folder")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--reformat", action="store_true", help="format the files in place, and stop")
    args = parser.parse_args()

    sources = find_sources(args.paths or [Path(folder) for folder in SOURCE_FOLDERS])
    if not sources:
        sys.exit("No C++ sources found; run this from the root of the repository.")
    mode = ["-i"] if args.reformat else ["--dry-run", "--Werror"]
    passed = subprocess.run([llvm_tool("clang-format"), *mode, *sources]).returncode == 0
    if not args.reformat:
        if not passed:
            print("`make format` fixes the formatting.", flush=True)
        tidy = Tidy(Path.cwd(), args.build)
        passed &= run_tidy(tidy, [source for source in sources if tidy.can_check(source)], args.jobs)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

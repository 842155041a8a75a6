"""Precompiled system headers for clang-tidy, which save it a fifth of its time.

A source gets only headers that it includes itself, so a missing #include still fails.
"""

import collections
import shlex
import subprocess
from concurrent.futures import Executor
from pathlib import Path

COSTLY_HEADERS = (
    *("algorithm", "chrono", "filesystem", "functional", "memory", "string", "vector"),
    *("fmt/core.h", "gmock/gmock.h", "gtest/gtest.h", "nlohmann/json.hpp"),
)
# Making one takes about as long as it saves on three sources.
LEAST_SOURCES = 5

Recipe = tuple[tuple[str, ...], tuple[str, ...]]


def recipe_of(command: str, included: set[str]) -> Recipe:
    """The flags and the headers. Warnings, folders to search and macros may differ where it is used."""
    words = shlex.split(command)
    flags = tuple(
        word for word in words if word.startswith(("-f", "-m", "-O", "-std", "-DFMT", "-DGTEST", "-DNDEBUG"))
    )
    return flags, tuple(header for header in COSTLY_HEADERS if header in included)


def precompile(compiler: str, recipes: dict[Path, Recipe], folder: Path, pool: Executor) -> dict[Path, Path]:
    """The precompiled header of each source that shares its recipe with enough others."""
    counts = collections.Counter(recipes.values())
    shared = [recipe for recipe, count in counts.items() if recipe[1] and count >= LEAST_SOURCES]

    def make(index: int) -> Path:
        flags, headers = shared[index]
        source, output = folder / f"{index}.h", folder / f"{index}.pch"
        source.write_text("".join(f"#include <{header}>\n" for header in headers))
        command = [compiler, *flags, "-w", "-fpch-instantiate-templates", "-x", "c++-header"]
        subprocess.run([*command, source, "-o", output], check=True)
        return output

    made = dict(zip(shared, pool.map(make, range(len(shared))), strict=True))
    return {source: made[recipe] for source, recipe in recipes.items() if recipe in made}

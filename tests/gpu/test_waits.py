"""Without any one of the waits and fences in Hopper's kernels, their tests fail on the emulation.

The sources are compiled once, with each such statement made to depend on a variable of the environment.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.paths import BUILD, ROOT

pytestmark = pytest.mark.slow

HOPPER = ROOT / "src/backend/cuda/hopper"
NAME = r"(?:ptx::|\w+\.)?(?:\w*(?:wait|fence|(?<!a)sync_|__sync)\w*|follow_previous_kernel)(?:<\w+>)?"
WAIT = re.compile(rf"^ *(?:if \(.*\) )?({NAME}\(.*\));$", re.MULTILINE)
SWITCH = """
#include <cstdlib>
#include <string_view>
inline bool is_removed(std::string_view site) {
  static const char* const removed = std::getenv("REMOVED_WAIT");
  return site == removed;
}
"""
SOURCES = {file.name: file.read_text() for file in sorted(HOPPER.glob("*.cu*")) if "ptx" not in file.name}


def site_of(name, found):
    return f"{name}:{found.string.count(chr(10), 0, found.start()) + 1}"


SITES = [site_of(name, found) for name, text in SOURCES.items() for found in WAIT.finditer(text)]


def switched(name):
    def switch(found):
        return found[0].replace(found[1], f'is_removed("{site_of(name, found)}") ? void() : {found[1]}')

    return WAIT.sub(switch, SOURCES[name])


@pytest.fixture(scope="module")
def passes_without(emulated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("waits")
    copies = folder / HOPPER.relative_to(ROOT / "src")
    copies.mkdir(parents=True)
    for name in SOURCES:
        (copies / name).write_text(switched(name))
    (folder / "switch.h").write_text(SWITCH)

    def compile_copy(entry):
        compiler, *words = shlex.split(entry["command"])
        source = copies / Path(entry["file"]).name
        flags = [f"-I{folder}", "-include", folder / "switch.h", *words[: words.index("-o")]]
        subprocess.run([compiler, *flags, "-c", source, "-o", source.with_suffix(".o")], check=True)
        return source.with_suffix(".o")

    entries = [
        e
        for e in json.loads((BUILD / "compile_commands.json").read_text())
        if HOPPER in Path(e["file"]).parents
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_copy, entries))
    built = BUILD / "tests/backend/emulation"
    objects += [
        o for o in (built / "CMakeFiles/tenon_emulated_90.dir").rglob("*.o") if o.parent.name != "hopper"
    ]
    plugin = [*objects, built / "libtenon_emulation.a", "-o", folder / "libtenon_cuda.so"]
    subprocess.run(["c++", "-shared", "-fsanitize=alignment", "-Wl,-Bsymbolic", *plugin], check=True)
    program = shutil.copy(BUILD / "tests/gpu_test", folder)

    def passes(site):
        suites = "AttentionKernel.*" if "attention" in site else "LinearKernel.*:AttentionKernel.*"
        command = [program, f"--gtest_filter={suites}", "--gtest_fail_fast", "--gtest_brief"]
        variables = {"REMOVED_WAIT": site, "CUDA_VISIBLE_DEVICES": "0"}
        return subprocess.run(command, env=variables, timeout=600).returncode == 0

    return passes


def test_with_every_wait_the_tests_pass(passes_without):
    assert passes_without("none")


@pytest.mark.parametrize("site", SITES)
def test_without_one_they_fail(passes_without, site):
    assert not passes_without(site)

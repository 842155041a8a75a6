"""The parts that judge correctness. `python -m kit.checks PART` runs one, in a scratch folder."""

import dataclasses
import functools
import importlib.util
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

from kit.layout import BIN, KIT, SKIPPED_STATUS, manifest

KERNEL_TESTS = "*Kernel*"
# Their sizes would take minutes under a sanitizer.
LARGE_TESTS = "*LargeVocabulary*:*FarIntoASequence*"
KERNEL_EFFORT, MODEL_EFFORT = 6, 2
SANITIZERS = ["memcheck", "racecheck", "synccheck"]
SANITIZER_STATUS = 86
MESSAGE_LENGTH = 240
# The reference runs on the host, and is most of a test's time.
MOST_SHARDS = 12
# Processes take turns on a GPU, and an engine waits for it at every step.
MOST_ENGINES = 4

# A sample of each suite, since `make test` runs them on the emulation anyway.
REHEARSED_KERNEL_TESTS = "RowKernels.Norm:RowKernels.Add"
REHEARSED_MODEL_TESTS = "Models.RandomText"
REHEARSED_PYTESTS = "(test_on_1_and_3_ranks or test_from_the_prefix_cache) and llama] and not mllama"


class Skipped(Exception):
    pass


@dataclasses.dataclass
class Tally:
    passed: int = 0
    failed: list = dataclasses.field(default_factory=list)
    skipped: list = dataclasses.field(default_factory=list)

    def report(self, title):
        """Prints it, and returns whether all is well. A run in which nothing passed has shown nothing."""
        print(f"{title}: {self.passed} passed, {len(self.failed)} failed, {len(self.skipped)} skipped.\n")
        lines = [
            *(f"- **Failed**: {name}" for name in self.failed),
            *(f"- Skipped: {x}" for x in self.skipped),
        ]
        if lines:
            print("\n".join(lines), end="\n\n")
        return self.passed > 0 and not self.failed


def is_rehearsal():
    return manifest()["rehearsal"]


def cuda_homes():
    nvcc = shutil.which("nvcc")
    homes = [os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1], "/usr/local/cuda"]
    return [Path(home) for home in dict.fromkeys(homes) if home]


def message_of(element):
    return textwrap.shorten(element.get("message", ""), MESSAGE_LENGTH)


def read_junit(path, tally):
    """GoogleTest and pytest both write it."""
    for case in ElementTree.parse(path).iter("testcase"):
        name = f"`{case.get('classname')}.{case.get('name')}`"
        if failures := case.findall("failure") + case.findall("error"):
            tally.failed.append(f"{name}: {message_of(failures[0])}")
        elif skips := case.findall("skipped"):
            tally.skipped.append(f"{name}: {message_of(skips[0])}")
        elif case.get("status") != "notrun":
            tally.passed += 1


def finish(process, results, tally, name):
    """Adds what a process of tests found to `tally`, its own end included."""
    status, failures = process.wait(), len(tally.failed)
    if results.exists():
        read_junit(results, tally)
    if status == SANITIZER_STATUS:
        tally.failed.append(f"{name} has errors; the log lists them")
    elif not results.exists() or (status != 0 and len(tally.failed) == failures):
        tally.failed.append(f"{name} exited with {status}, and its tests do not say why")


class Shards:
    """gpu_test's tests, dealt out to processes that start at once."""

    def __init__(self, name, pattern, count, effort=1, launcher=()):
        self._name = name
        self._running = []
        for index in range(count):
            results = Path(f"{name}-{index}.xml")
            variables = {"GTEST_TOTAL_SHARDS": count, "GTEST_SHARD_INDEX": index, "TENON_TEST_EFFORT": effort}
            process = subprocess.Popen(
                [*launcher, BIN / "gpu_test", f"--gtest_filter={pattern}", f"--gtest_output=xml:{results}"],
                stdout=sys.stderr,
                env=os.environ | {key: str(value) for key, value in variables.items()},
            )
            self._running.append((process, results))

    def report(self):
        tally = Tally()
        for index, (process, results) in enumerate(self._running):
            finish(process, results, tally, f"{self._name}, shard {index},")
        return tally.report(self._name)


def shard_count():
    return min(len(os.sched_getaffinity(0)), MOST_SHARDS)


def instructions():
    return subprocess.run([BIN / "instruction_check", *(["4"] if is_rehearsal() else [])]).returncode == 0


def conformance():
    kernels, models = (KERNEL_TESTS, KERNEL_EFFORT), (f"-{KERNEL_TESTS}", MODEL_EFFORT)
    if is_rehearsal():
        kernels, models = (REHEARSED_KERNEL_TESTS, 1), (REHEARSED_MODEL_TESTS, 1)
    kernels_pass = Shards("Kernels", kernels[0], shard_count(), kernels[1]).report()
    return Shards("Models", models[0], min(shard_count(), MOST_ENGINES), models[1]).report() and kernels_pass


def run_pytest(*files):
    for package in ("torch", "transformers"):
        if importlib.util.find_spec(package) is None:
            raise Skipped(f"{sys.executable} has no {package}; name another interpreter in PYTHON.")
    results = Path("results.xml").absolute()
    command = [sys.executable, "-m", "pytest", *(KIT / "tests/gpu" / file for file in files)]
    command += ["--verbose", "-rA", "--tb=short", "-p", "no:cacheprovider", f"--junit-xml={results}"]
    # Failures are explained only at the end, which a run of them might not reach in time.
    command += ["--maxfail=8", "-k", REHEARSED_PYTESTS if is_rehearsal() else "not emulated"]
    variables = {
        "TENON_GPU_PROGRAM": str(BIN / "tenon"),
        "TENON_BUILD_DIR": str(BIN),
        "PYTHONUNBUFFERED": "1",
    }
    tally = Tally()
    finish(subprocess.Popen(command, stdout=sys.stderr, env=os.environ | variables), results, tally, "pytest")
    return tally.report(" and ".join(files))


def sanitizer():
    folders = [os.environ.get("PATH", ""), *(str(home / "bin") for home in cuda_homes())]
    program = shutil.which("compute-sanitizer", path=":".join(folders))
    if program is None:
        raise Skipped("compute-sanitizer is neither on the PATH nor in the CUDA toolkit.")
    trial = subprocess.run([program, BIN / "gpu_test", "--gtest_filter=RowKernels.Add"], capture_output=True)
    if b"Device not supported" in trial.stdout + trial.stderr:
        raise Skipped("compute-sanitizer says that it does not support this device.")

    pattern = REHEARSED_KERNEL_TESTS if is_rehearsal() else f"{KERNEL_TESTS}-{LARGE_TESTS}"
    # Some tests make calls that must fail, and the plug-in checks every call itself.
    launcher = [program, f"--error-exitcode={SANITIZER_STATUS}", "--report-api-errors=no", "--print-limit=20"]
    count = max(1, shard_count() // len(SANITIZERS))
    runs = [Shards(tool, pattern, count, launcher=[*launcher, f"--tool={tool}"]) for tool in SANITIZERS]
    passes = [run.report() for run in runs]
    return all(passes)


PARTS = {
    "instructions": instructions,
    "conformance": conformance,
    "parity": functools.partial(run_pytest, "test_parity.py", "test_quantized.py"),
    "invariance": functools.partial(run_pytest, "test_invariance.py", "test_sampling.py", "test_tuning.py"),
    "sanitizer": sanitizer,
}

if __name__ == "__main__":
    try:
        sys.exit(0 if PARTS[sys.argv[1]]() else 1)
    except Skipped as reason:
        print(f"Skipped: {reason}")
        sys.exit(SKIPPED_STATUS)

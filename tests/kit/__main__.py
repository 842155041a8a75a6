"""Tests and times Tenon on this machine's GPU, and writes one report.

The exit status is 0 if every chosen part passed, 3 if some were skipped and the rest passed, and otherwise 1.
"""

import argparse
import hashlib
import importlib.metadata
import os
import platform
import signal
import site
import subprocess
import sys
import time
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("The kit needs Python 3.11 or later; name one in PYTHON.")

from kit import checks
from kit.layout import BIN, KIT, manifest
from kit.report import Report, exit_status, quoted
from kit.runner import Part, run_parts

MOST_MINUTES = 25
# Of the whole, for stopping a part and writing the report.
SPARE_SHARE = 0.02
RESERVED_S = {
    "first": 170,
    "instructions": 30,
    "conformance": 300,
    "parity": 300,
    "invariance": 300,
    "sanitizer": 300,
    "scan": 120,
    "kernels": 120,
    "engine": 280,
    "full_size": 280,
    "serving": 180,
}


def part_named(name):
    if name in checks.PARTS:
        arguments = ["kit.checks", name]
    else:
        arguments = ["bench.gpu", name, BIN, *(["--tiny"] if manifest()["rehearsal"] else [])]
    return Part(
        name, RESERVED_S[name], [sys.executable, "-u", "-m", *arguments], is_timed=name not in checks.PARTS
    )


def environment():
    """cuBLASLt and CUPTI come from the machine's CUDA toolkit, or else from the copies that torch brought."""
    folders = [home / below for home in checks.cuda_homes() for below in ("lib64", "extras/CUPTI/lib64")]
    folders += [folder for root in site.getsitepackages() for folder in Path(root).glob("nvidia/*/lib")]
    useful = [str(f) for f in folders if any(f.glob("libcublasLt.so.*")) or any(f.glob("libcupti.so.*"))]
    search_path = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *useful]))
    return os.environ | {
        "LD_LIBRARY_PATH": search_path,
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def version_of(package):
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"no {package}"


def heading():
    try:
        machine = subprocess.run(
            [BIN / "tenon", "collect-env"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=30,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        machine = str(error)
    versions = ", ".join(map(version_of, ["torch", "transformers", "vllm"]))
    text = (
        f"Revision {manifest()['revision']}, last run on {time.strftime('%Y-%m-%d')} with Python "
        f"{platform.python_version()}, {versions}.\n\n{quoted(machine)}"
    )
    warning = "**A rehearsal on the emulation: nothing here ran on a GPU, and no figure means anything.**\n\n"
    return warning + text if manifest()["rehearsal"] else text


def read_arguments():
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all: {', '.join(RESERVED_S)}")
    parser.add_argument("--output", type=Path, default=KIT / "results", help="the report's folder")
    parser.add_argument("--minutes", type=float, default=MOST_MINUTES, help="for all the parts together")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(RESERVED_S):
        parser.error(f"there is no part {min(unknown)}; the parts are {', '.join(RESERVED_S)}")
    if not 0 < arguments.minutes <= MOST_MINUTES:
        parser.error(f"--minutes must be above 0 and at most {MOST_MINUTES}")
    return arguments


def main():
    start = time.monotonic()
    arguments = read_arguments()
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    report = Report(arguments.output, RESERVED_S, heading())
    parts = [part_named(name) for name in RESERVED_S if name in (arguments.parts or RESERVED_S)]
    plugin = hashlib.sha256((BIN / "libtenon_cuda.so").read_bytes()).hexdigest()[:8]
    total_s = 60 * arguments.minutes * (1 - SPARE_SHARE) - (time.monotonic() - start)
    verdicts = run_parts(parts, total_s, environment(), report, plugin)
    print(f"{report.summary()}\n\nThe report is {report.path}.")
    return exit_status(verdicts)


if __name__ == "__main__":
    sys.exit(main())

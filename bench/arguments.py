"""The options that the benchmarks of a real model share."""

import argparse
import os
import platform
import re
from pathlib import Path

from bench.programs import progress, run

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXPERTS_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return int(text)


def physical_cores() -> int:
    """Among those that this process may use. llama.cpp is slower with a thread on every sibling."""
    lists = [
        Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        for cpu in os.sched_getaffinity(0)
    ]
    return len({siblings.read_text() if siblings.exists() else siblings for siblings in lists})


def processor_name() -> str:
    description = Path("/proc/cpuinfo").read_text()

    def field(name: str) -> str:
        match = re.search(rf"^{name}\s*: (.*)$", description, re.MULTILINE)
        return match[1] if match else "unknown"

    # Virtual machines often give several generations one name.
    if platform.machine() == "x86_64":
        return f"{field('model name')} (family {field('cpu family')}, model {field('model')})"
    return f"{platform.machine()} (implementer {field('CPU implementer')}, part {field('CPU part')})"


def add_common(
    parser: argparse.ArgumentParser, model: str = DEFAULT_MODEL, kind: str = "a Llama-shaped model"
) -> None:
    add = parser.add_argument
    add("--threads", type=positive, default=physical_cores(), help="default: one for each physical core")
    add("--model", default=model, help=f"{kind}, by name or folder")
    add("--build", type=Path, default=Path("build"), help="the folder of Tenon's programs")
    add("--check", action="store_true", help="exit with 1 if a target is missed")


def find_model(name: str, build: Path) -> Path:
    if Path(name).is_dir():
        return Path(name).resolve()
    progress(f"Finding {name}")
    return Path(run([build / "tenon", "download", name]).strip())

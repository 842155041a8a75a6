"""Fails if a JUnit report of pytest or ctest has a skipped test that this machine has no excuse for."""

import argparse
import dataclasses
import os
import platform
import re
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

CAP_NET_ADMIN, CAP_SYS_PTRACE, CAP_SYS_ADMIN = 12, 19, 21


@dataclasses.dataclass(frozen=True)
class Expected:
    reason: str  # a part of the message that the test skips with
    applies: bool  # on this machine
    tests: str = ""  # a pattern in the test's name


def has_capability(number: int) -> bool:
    (mask,) = re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
    return bool(int(mask, 16) >> number & 1)


def expected_skips() -> list[Expected]:
    """The whole list. A model that does not download, or a package that `make` installs, is never in it."""
    has_driver = any(Path("/dev").glob("nvidia*")) or Path("/dev/dxg").exists()
    has_nvcc = bool(shutil.which("nvcc"))
    makes_networks = has_capability(CAP_NET_ADMIN) and has_capability(CAP_SYS_ADMIN)
    is_sanitized = Path(os.environ.get("TENON_BUILD_DIR", "")).name in ("asan", "tsan")
    has_auto_gptq = platform.machine() == "x86_64" and sys.version_info < (3, 12)
    return [
        # The same tests run on the emulated sm_90.
        Expected("the card has no FP8 tensor cores", True, tests=r"^sm_(75|80)\."),
        # These describe a machine without a GPU.
        Expected("this machine has a card", has_driver),
        Expected("this machine has a driver", has_driver),
        Expected("since there is no nvcc", not has_nvcc),
        Expected("CuTe needs the CUDA toolkit's headers", not has_nvcc),
        # These need root.
        Expected("network namespaces cannot be made here", not makes_networks),
        Expected("this system makes no network namespace", not makes_networks),
        Expected("ptrace is not allowed here", not has_capability(CAP_SYS_PTRACE)),
        Expected("needs processors 0 and 1", not {0, 1} <= os.sched_getaffinity(0)),
        Expected("a sanitizer's own memory would be counted", is_sanitized),
        Expected("micromamba, which installs Open MPI 5, is missing", not shutil.which("micromamba")),
        Expected("auto_gptq is not in", not has_auto_gptq),
    ]


def skipped_tests(report: Path) -> list[tuple[str, str]]:
    """Each one's name, and what it said. ctest has the reason only in the test's output."""
    skipped = []
    for case in ElementTree.parse(report).iter("testcase"):
        mark = case.find("skipped")
        if mark is not None or case.get("status") == "disabled":
            name = "::".join(dict.fromkeys(case.get(key, "") for key in ("classname", "name")))
            message = "disabled" if mark is None else mark.get("message", "")
            skipped.append((name, " ".join([message, *"".join(case.itertext()).split()])))
    return skipped


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    skipped = skipped_tests(parser.parse_args().report)
    excuses = [each for each in expected_skips() if each.applies]
    unexpected = [
        (name, said)
        for name, said in skipped
        if not any(each.reason in said and re.search(each.tests, name) for each in excuses)
    ]
    for name, said in unexpected:
        print(f"{name} was skipped: {said}")
    print(f"{len(skipped)} tests were skipped. Not expected by scripts/check_skips.py: {len(unexpected)}")
    return 1 if unexpected else 0


if __name__ == "__main__":
    sys.exit(main())

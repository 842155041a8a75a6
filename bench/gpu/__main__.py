"""Prints one part of the GPU benchmark as Markdown. The status is 1 if it fails or misses its target."""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

from bench.gpu.setting import Setting, say
from bench.programs import BenchError

# Each is imported only when it is run, since some need more than the standard library.
PARTS = ["first", "scan", "kernels", "engine", "full_size", "serving"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("programs", type=Path, help="the folder that holds the programs and the plug-in")
    parser.add_argument("--tiny", action="store_true", help="at sizes that the emulation can run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        setting = Setting(arguments.programs, Path(folder), arguments.tiny)
        say(setting)
        return 0 if importlib.import_module(f"bench.gpu.{arguments.part}").measure(setting) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as failure:
        sys.exit(str(failure))

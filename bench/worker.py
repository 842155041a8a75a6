"""An engine in a process of its own, where it may have other packages, and no other's threads spin beside it.

Jobs and answers are lines of JSON.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench.programs import BenchError

ROOT = Path(__file__).parents[1]
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}

Ask = Callable[[Any], Any]


def environment(packages: Path | None) -> dict[str, str]:
    """`packages` is a folder from `cache.install`."""
    return NO_TELEMETRY | {"PYTHONPATH": os.pathsep.join(str(path) for path in (ROOT, packages) if path)}


@contextlib.contextmanager
def started(module: str, *arguments: str, packages: Path | None = None) -> Iterator[Ask]:
    """Runs a module that calls `answer`."""
    command, pipe = [sys.executable, "-m", module, *arguments], subprocess.PIPE
    variables = os.environ | environment(packages)
    with (
        tempfile.NamedTemporaryFile("r", errors="replace") as log,
        open(log.name, "ab") as sink,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=sink, text=True, env=variables) as process,
    ):

        def ask(job: Any) -> Any:
            assert process.stdin and process.stdout
            print(json.dumps(job), file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise BenchError(f"{' '.join([module, *arguments])} failed:\n{log.read()[-2000:]}")
            return json.loads(line)

        yield ask


def answer(work: Ask) -> None:
    """Until the input ends. Whatever else the process prints goes to its log."""
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for line in sys.stdin:
            print(json.dumps(work(json.loads(line))), file=answers, flush=True)

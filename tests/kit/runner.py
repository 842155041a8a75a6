"""Runs the kit's parts in turns, each within its share of the time. A timed part has a turn to itself."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from kit.layout import SKIPPED_STATUS
from kit.report import Result, Verdict, quoted

PART_LIMIT_S = 470
POLL_S = 0.05
QUOTED_LINES = 40
LOG_LIMIT_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class Part:
    name: str
    # Kept for it however long the parts before it would take.
    reserved_s: float
    command: list
    is_timed: bool = True


def turns_of(parts):
    turns = []
    for part in parts:
        if turns and not part.is_timed and not turns[-1][0].is_timed:
            turns[-1].append(part)
        else:
            turns.append([part])
    return turns


def reserved_for(turns):
    return sum(max(part.reserved_s for part in turn) for turn in turns)


def time_for(later, total_s, left_s, all_reserved_s):
    """A turn may use whatever the later ones have not reserved. In a short run, every reserve shrinks."""
    scale = min(1, total_s / all_reserved_s)
    return min(PART_LIMIT_S, max(left_s - scale * reserved_for(later), 0))


def _end_group(process):
    """A part's servers and shards are in its process group."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):  # A process can be stuck in the driver.
        process.wait(10)


def _clipped(text):
    half = LOG_LIMIT_BYTES // 2
    return text if len(text) <= LOG_LIMIT_BYTES else f"{text[:half]}\n[cut]\n{text[-half:]}"


class Run:
    """A part's process, in a scratch folder."""

    def __init__(self, part, environment):
        self.part = part
        self._start = time.monotonic()
        self._scratch = tempfile.TemporaryDirectory(prefix="kit-", ignore_cleanup_errors=True)
        self._outputs = [Path(self._scratch.name, name) for name in ("printed", "logged")]
        with self._outputs[0].open("ab") as stdout, self._outputs[1].open("ab") as stderr:
            self._process = subprocess.Popen(
                part.command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=self._scratch.name,
                env=environment | {"TMPDIR": self._scratch.name},
                start_new_session=True,
            )

    def verdict(self):
        """None while it runs."""
        verdicts = {None: None, 0: Verdict.PASSED, SKIPPED_STATUS: Verdict.SKIPPED}
        return verdicts.get(self._process.poll(), Verdict.FAILED)

    def end(self, verdict, log_path):
        _end_group(self._process)
        with self._scratch:
            text, log = (path.read_text(errors="replace").strip() for path in self._outputs)
        with log_path.open("a") as file:
            file.write(f"===== {self.part.name}: {verdict} =====\n{_clipped(log)}\n")
        if verdict not in (Verdict.PASSED, Verdict.SKIPPED):
            failed = verdict == Verdict.FAILED
            ending = f"It exited with {self._process.returncode}." if failed else "It was stopped."
            tail = "\n".join(line[:300] for line in log.splitlines()[-QUOTED_LINES:])
            text += f"\n\n{ending}" + (f" Its log ends:\n\n{quoted(tail)}" if tail else "")
        return Result(verdict, time.monotonic() - self._start, text=text.strip())


def run_turn(parts, limit_s, environment, report, plugin):
    """Runs them side by side. Returns False if it was interrupted."""
    deadline = time.monotonic() + limit_s
    running = []

    def end(run, verdict):
        running.remove(run)
        name, result = run.part.name, run.end(verdict, report.path.with_name("log.txt"))
        report.record(name, dataclasses.replace(result, plugin=plugin))
        print(f"\n{result.text}\n\n{name}: {verdict} after {result.seconds:.0f} s\n", flush=True)

    try:
        for part in parts:
            print(f"{part.name}: up to {limit_s:.0f} s", flush=True)
            report.record(part.name, Result(Verdict.UNFINISHED, plugin=plugin))
            running.append(Run(part, environment))
        while running:
            time.sleep(POLL_S)
            for run in list(running):
                if verdict := run.verdict() or (time.monotonic() > deadline and Verdict.OUT_OF_TIME):
                    end(run, verdict)
        return True
    except KeyboardInterrupt:
        return False
    finally:
        for run in list(running):
            end(run, Verdict.UNFINISHED)


def run_parts(parts, total_s, environment, report, plugin):
    """Returns their verdicts."""
    deadline = time.monotonic() + total_s
    for part in parts:
        report.record(part.name, Result())
    turns = turns_of(parts)
    for index, turn in enumerate(turns):
        limit_s = time_for(turns[index + 1 :], total_s, deadline - time.monotonic(), reserved_for(turns))
        if not run_turn(turn, limit_s, environment, report, plugin):
            break
    return [report.results[part.name].verdict for part in parts]

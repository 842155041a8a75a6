"""Runs Tenon and a peer in turn on the same inputs, the peer at the best of its settings."""

import contextlib
import dataclasses
import mmap
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from bench import arguments
from bench.programs import progress
from bench.wide.results import Result
from bench.workloads import Model

# For the threads of the engine before to stop spinning.
PAUSE_S = 0.2

# From a seed for the inputs, new in each round so that no cache helps, to the seconds of each figure.
Run = Callable[[int], Sequence[float]]
# Entering it loads an engine and warms it up.
Side = contextlib.AbstractContextManager[Run]


@dataclasses.dataclass(frozen=True)
class Setup:
    build: Path
    model_name: str
    threads: int
    repeats: int
    quick: bool
    best_settings: tuple[str, ...] = ()  # the peer's, in this row's last run

    @property
    def model(self) -> Model:
        return Model(self.model_name.split("/")[-1], arguments.find_model(self.model_name, self.build))

    def size(self, full: int, tiny: int) -> int:
        return tiny if self.quick else full


Row = Callable[[Setup], list[Result]]


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ready_memory(size: int) -> None:
    """Touches and frees so many bytes. A virtual machine may have given its free memory back to the host, and
    whichever engine came to it first would wait seconds for each gigabyte.
    """
    np.empty(size, np.uint8)[:: mmap.PAGESIZE] = 1


def _paused(run: Run, seed: int) -> Sequence[float]:
    ready_memory(2**28)
    time.sleep(PAUSE_S)
    return run(seed)


def compare(
    setup: Setup,
    figures: Mapping[str, str],
    interface: str,
    tenon: Side,
    peer: str,
    settings: Mapping[str, Side],
) -> list[Result]:
    """`figures` has each one's title and unit. In the first round the peer tries all its `settings`, unless
    the best are known. Those that were fastest for some figure go on, and each figure takes their best.
    """
    names = [name for name in settings if name in setup.best_settings] or list(settings)
    results = [Result(title, unit, interface, peer, "", [], []) for title, unit in figures.items()]
    with tenon as ours, contextlib.ExitStack() as stack:
        runs = {name: stack.enter_context(settings[name]) for name in names[: 1 if setup.quick else None]}
        for seed in range(setup.repeats):
            own = None if seed % 2 else _paused(ours, seed)
            theirs = {name: _paused(run, seed) for name, run in runs.items()}
            own = own or _paused(ours, seed)
            for index, result in enumerate(results):
                seconds = {name: each[index] for name, each in theirs.items()}
                result.settings = min(seconds, key=seconds.__getitem__)
                result.tenon_seconds.append(own[index])
                result.peer_seconds.append(seconds[result.settings])
                shown = ", ".join(map(result.show, seconds.values()))
                progress(f"{result.title}: Tenon {result.show(own[index])}, {peer} {shown}")
            runs = {result.settings: runs[result.settings] for result in results}
    return results

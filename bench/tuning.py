"""Finds llama.cpp's fastest settings for each workload, and remembers them."""

import dataclasses
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import cache
from bench.peer import Settings
from bench.programs import progress
from bench.workloads import PEER_TYPES, PLAIN, Kind, Workload

Measure = Callable[[Workload, Settings], float]

# A run of a second or two says more about the machine's neighbours than about the settings.
LEAST_SECONDS = 3
MOST_RUNS = 4
FINAL_SECONDS = 20
MOST_FINAL_ROUNDS = 5


def knobs(work: Workload, weight_type: str) -> dict[str, list[Any]]:
    """The values to try for each setting that can matter, the weightiest setting first."""
    choices: dict[str, list[Any]] = (
        {"slots": [1, 2, 4, work.streams], "cache_ram": [0, 1024]} if work.shared else {}
    )
    choices |= {"flash_attention": ["on", "off"], "weights": PEER_TYPES[weight_type]}
    if weight_type != PLAIN:
        choices["repack"] = [True, False]
    if work.streams > 1:
        choices["unified_kv"] = [False, True]
    choices["kv_type"] = ["f16", "bf16"]
    if work.kind != Kind.DECODE:
        choices["ubatch"] = [512, 256, 128]
    choices["load_mode"] = ["mmap", "none"]
    return choices


def untuned(work: Workload, weight_type: str) -> Settings:
    return Settings(weights=PEER_TYPES[weight_type][0], slots=1 if work.shared else None)


def best_of_short_runs(measure: Measure, work: Workload, settings: Settings) -> float:
    """Noise only ever slows a run, so the fastest counts."""
    deadline = time.monotonic() + LEAST_SECONDS
    speeds = [measure(work, settings)]
    while len(speeds) < MOST_RUNS and time.monotonic() < deadline:
        speeds.append(measure(work, settings))
    return max(speeds)


def hold_final(measure: Measure, work: Workload, finalists: list[Settings]) -> Settings:
    """They take turns, so that a drift in the machine's speed favours none."""
    speeds: dict[Settings, list[float]] = {each: [] for each in finalists}
    deadline = time.monotonic() + FINAL_SECONDS
    for _ in range(MOST_FINAL_ROUNDS):
        for settings, runs in speeds.items():
            runs.append(measure(work, settings))
        if time.monotonic() >= deadline:
            break
    medians = {settings: statistics.median(runs) for settings, runs in speeds.items()}
    for settings, median in medians.items():
        progress(f"  Final, {work.title}: {median:.1f} tok/s with {settings}")
    return max(medians, key=medians.__getitem__)


def search(work: Workload, weight_type: str, start: Settings, measure: Measure) -> Settings:
    """Turns one knob at a time from the best settings so far. The final is on the full workload."""
    trial = work
    if work.kind == Kind.HTTP:
        trial = work.capped(streams=work.streams, prompt=32, generate=32, shared=work.shared)

    def speed(settings: Settings) -> float:
        result = best_of_short_runs(measure, trial, settings)
        progress(f"  {trial.title}: {result:.1f} tok/s with {settings}")
        return result

    speeds = {start: speed(start)}
    for knob, values in knobs(work, weight_type).items():
        best = max(speeds, key=speeds.__getitem__)
        for value in values:
            if (candidate := dataclasses.replace(best, **{knob: value})) not in speeds:
                speeds[candidate] = speed(candidate)

    best, second = sorted(speeds, key=speeds.__getitem__, reverse=True)[:2]
    # One stray trial misleads all that follow it, so the start and the defaults get another chance.
    defaults = Settings(weights=best.weights, slots=best.slots)
    return hold_final(measure, work, [best, second, start, defaults])


@dataclasses.dataclass(frozen=True)
class Tuner:
    measure: Measure
    record: Path
    conditions: str  # whatever else a winner depends on: the machine, the threads and the model
    retune: bool = False
    borrow: bool = False  # A quantized row without a winner takes the 16-bit one, unsearched.

    def best_settings(self, work: Workload, weight_type: str) -> tuple[Settings, bool]:
        """Also says whether they are borrowed."""
        sizes = f"{work.prompt} + {work.generate} tokens"
        key = f"{self.conditions}; {work.title}, {sizes}; {knobs(work, weight_type)}"
        if not self.retune and (known := self._winners().get(key)):
            return Settings(**known), False
        start = untuned(work, weight_type)
        if weight_type != PLAIN:
            plain, _ = dataclasses.replace(self, retune=False).best_settings(work, PLAIN)
            start = dataclasses.replace(plain, weights=start.weights)
            if self.borrow:
                return start, True
        progress(f"Tuning llama.cpp for: {work.title}, {weight_type}")
        winner = search(work, weight_type, start, self.measure)
        with cache.making(self.record) as partial:
            partial.write_text(json.dumps(self._winners() | {key: dataclasses.asdict(winner)}, indent=2))
        return winner, False

    def _winners(self) -> dict[str, Any]:
        return json.loads(self.record.read_text()) if self.record.exists() else {}

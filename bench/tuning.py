"""Finds llama.cpp's fastest settings for each workload, and remembers them."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.peer import Settings
from bench.programs import progress
from bench.workloads import Kind, Workload

Measure = Callable[[Workload, Settings], float]


def knobs(work: Workload) -> dict[str, list[Any]]:
    """The values to try for each setting that can matter, the weightiest setting first."""
    choices: dict[str, list[Any]] = {"flash_attention": ["on", "off"], "weights": ["f16", "bf16"]}
    if work.streams > 1:
        choices["unified_kv"] = [False, True]
    choices["kv_type"] = ["f16", "bf16"]
    if work.kind != Kind.DECODE:
        choices["ubatch"] = [512, 256, 128]
    choices["load_mode"] = ["mmap", "none"]
    return choices


def search(work: Workload, measure: Measure) -> Settings:
    """Turns one knob at a time from the best settings so far. The best two then meet on the full workload."""
    trial = work.capped(streams=work.streams, prompt=32, generate=32) if work.kind == Kind.HTTP else work

    def speed(workload: Workload, settings: Settings) -> float:
        result = measure(workload, settings)
        progress(f"  {workload.title}: {result:.1f} tok/s with {settings}")
        return result

    speeds = {Settings(): speed(trial, Settings())}
    for knob, values in knobs(work).items():
        best = max(speeds, key=speeds.__getitem__)
        for value in values:
            if (candidate := dataclasses.replace(best, **{knob: value})) not in speeds:
                speeds[candidate] = speed(trial, candidate)

    finalists = sorted(speeds, key=speeds.__getitem__, reverse=True)[:2]
    # Noise only ever slows a run, so of two equal runs the faster counts. A shortened trial does not.
    return max(finalists, key=lambda each: max(speed(work, each), speeds[each] if trial == work else 0))


def best_settings(work: Workload, measure: Measure, record: Path, conditions: str, retune: bool) -> Settings:
    """`conditions` names whatever else the winner depends on: the machine, the threads and the model."""
    winners = json.loads(record.read_text()) if record.exists() else {}
    key = f"{conditions}; {work.title}, {work.prompt} + {work.generate} tokens; {knobs(work)}"
    if retune or key not in winners:
        progress(f"Tuning llama.cpp for: {work.title}")
        winners[key] = dataclasses.asdict(search(work, measure))
        partial = record.with_suffix(".partial")
        partial.write_text(json.dumps(winners, indent=2))
        partial.replace(record)
    return Settings(**winners[key])

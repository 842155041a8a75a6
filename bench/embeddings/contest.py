"""Runs the engines in turn on the same texts, each peer at the best of its settings."""

import contextlib
import dataclasses
import itertools
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from bench import cache, text, worker
from bench.embeddings.engines import Setup
from bench.programs import BenchError, markdown_table, progress
from bench.report import Pairs

REQUIREMENTS = Path(__file__).parents[2] / "requirements-embedding-peers.txt"
OURS = ["Tenon, Python", "Tenon, HTTP"]
REFERENCE = "sentence-transformers"
RUNTIMES = ["ONNX Runtime", "OpenVINO"]
TUNING_TEXTS = 160
# An engine that computes something else gets no figure. bfloat16 stays well above this.
LEAST_COSINE = 0.99
# For the threads of the engine before to stop spinning.
PAUSE_S = 0.3

Calls = list[list[str]]


class Engine:
    def __init__(self, name: str, ask: worker.Ask) -> None:
        self.name, self._ask = name, ask

    def time(self, setup: Setup, calls: Calls) -> tuple[float, Any]:
        """The median of the calls' seconds, and the last call's first vectors."""
        time.sleep(PAUSE_S)
        warm_up = [text.passages(min(len(calls[0]), 32), 4, 180, seed) for seed in (-1, -2)]
        answer = self._ask({"setup": dataclasses.asdict(setup), "calls": calls, "warm_up": warm_up})
        return answer["seconds"], np.array(answer["vectors"])


@contextlib.contextmanager
def started(name: str) -> Iterator[Engine]:
    packages = cache.install(REQUIREMENTS) if name in RUNTIMES else None
    with worker.started("bench.embeddings.engines", name, packages=packages) as ask:
        yield Engine(name, ask)


def settings_to_try(name: str, base: Setup, is_batched: bool) -> list[Setup]:
    if name in OURS:
        return [base]
    batches = (1, 4, 16, 64) if is_batched else (1,)
    streams = {1, base.threads} if is_batched and name in RUNTIMES else {1}
    fused = (False, True) if name == "ONNX Runtime" else (False,)
    return [
        dataclasses.replace(base, batch=batch, streams=count, fused=is_fused)
        for batch, count, is_fused in itertools.product(batches, sorted(streams), fused)
    ]


def best_settings(engine: Engine, base: Setup, calls: Calls) -> Setup:
    """The search is remembered for each machine."""
    candidates = settings_to_try(engine.name, base, len(calls[0]) > 1)
    if len(candidates) == 1:
        return candidates[0]
    key = cache.digest(engine.name, candidates, REQUIREMENTS.read_text(), os.uname().nodename)
    record = cache.ROOT / "embedding-tuning" / key
    if not record.exists():
        progress(f"Searching the settings of {engine.name} in {base.dtype}")
        seconds = [engine.time(setup, calls)[0] for setup in candidates]
        # The two best meet again, since one run may have been disturbed.
        finalists = sorted(range(len(candidates)), key=seconds.__getitem__)[:2]
        best = min(finalists, key=lambda index: min(seconds[index], engine.time(candidates[index], calls)[0]))
        with cache.making(record) as partial:
            partial.write_text(str(best))
    return candidates[int(record.read_text())]


@dataclasses.dataclass
class Contest:
    title: str
    dtype: str
    calls: Calls = dataclasses.field(repr=False)
    setups: dict[str, Setup] = dataclasses.field(default_factory=dict)
    seconds: dict[str, list[float]] = dataclasses.field(default_factory=dict)

    @property
    def is_batched(self) -> bool:
        return len(self.calls[0]) > 1

    def prepare(self, engines: list[Engine], base: Setup, tunes: bool) -> None:
        base = dataclasses.replace(base, dtype=self.dtype)
        sample = [text.passages(TUNING_TEXTS, 4, 180, 1)] if self.is_batched else self.calls
        for engine in engines:
            # ONNX Runtime has no bfloat16 kernels for x86.
            if self.dtype == "float32" or engine.name != "ONNX Runtime":
                untuned = dataclasses.replace(base, batch=16)
                self.setups[engine.name] = best_settings(engine, base, sample) if tunes else untuned

    def run_round(self, engines: list[Engine]) -> None:
        vectors = {}
        for engine in (each for each in engines if each.name in self.setups):
            seconds, vectors[engine.name] = engine.time(self.setups[engine.name], self.calls)
            self.seconds.setdefault(engine.name, []).append(seconds)
            progress(f"{self.title}, {self.dtype}: {engine.name} {seconds * 1e3:.2f} ms")
        units = {name: rows / np.linalg.norm(rows, axis=1, keepdims=True) for name, rows in vectors.items()}
        first = next(iter(units))
        for name, rows in units.items():
            if not (cosine := (rows * units[first]).sum(axis=1).min()) >= LEAST_COSINE:
                raise BenchError(f"{name} and {first} disagree: a cosine is {cosine:.4f}")

    def comparisons(self) -> list[tuple[str, str, Pairs]]:
        """Of each of Tenon's interfaces, with the reference and with the faster runtime."""
        runtimes = [name for name in RUNTIMES if name in self.seconds]
        targets = {REFERENCE: 2.0} if REFERENCE in self.seconds else {}
        if runtimes:
            targets[min(runtimes, key=lambda name: median(self.seconds[name]))] = 1.2

        def rates(name: str) -> list[float]:
            return [1 / seconds for seconds in self.seconds[name]]

        def target_of(ours: str, peer: str) -> float:
            return targets[peer] if self.is_batched else 1.0 if ours == OURS[0] else 0.0

        return [
            (ours, peer, Pairs(target=target_of(ours, peer), tenon=rates(ours), peer=rates(peer)))
            for ours, peer in itertools.product(OURS, targets)
            if ours in self.seconds
        ]


def to_markdown(contests: list[Contest], judges: bool) -> str:
    def figure(contest: Contest, name: str) -> str:
        seconds = median(contest.seconds.get(name, [math.nan]))
        if math.isnan(seconds):
            return ""
        return (
            f"{len(contest.calls[0]) / seconds:.1f} texts/s"
            if contest.is_batched
            else f"{seconds * 1e3:.2f} ms"
        )

    def verdict(pairs: Pairs) -> str:
        return (
            f"{pairs.target}, {'met' if pairs.meets_target else '**missed**'}"
            if judges and pairs.target
            else ""
        )

    names = [*OURS, REFERENCE, *RUNTIMES]
    speeds = [[each.title, each.dtype, *(figure(each, name) for name in names)] for each in contests]
    ratios = [
        [each.title, each.dtype, f"{ours}, to {peer}", f"{median(pairs.ratios):.2f}"]
        + [f"{min(pairs.ratios):.2f} to {max(pairs.ratios):.2f}", verdict(pairs)]
        for each in contests
        for ours, peer, pairs in each.comparisons()
    ]
    settings = [
        f"- {name}, {each.dtype}: batches of {setup.batch}, {setup.streams} at a time"
        + (", fused graph" if setup.fused else "")
        for each in contests
        for name, setup in each.setups.items()
        if each.is_batched and name not in OURS
    ]
    return "\n\n".join(
        [
            markdown_table([["Work", "Type", *names], *speeds]),
            markdown_table([["Work", "Type", "Comparison", "Ratio", "Range", "Target"], *ratios]),
            "The peers' settings:",
            "\n".join(settings),
        ]
    )

"""Runs a workload on Tenon, with its default settings."""

import time
from pathlib import Path

from bench import http_load
from bench.programs import Command, run_for_figure, run_for_figures, serving
from bench.workloads import Cost, Kind, Shape, Workload


class Tenon:
    def __init__(self, build: Path, model: Path, threads: int) -> None:
        self._build = build
        self._model = model
        self._threads = threads
        self._vocabulary = Shape.read(model).vocabulary
        self._serve: Command = [build / "tenon", "serve", model, "--threads", threads]

    def tokens_per_second(self, work: Workload) -> float:
        if work.kind == Kind.HTTP:
            with serving(self._serve) as server:
                return http_load.tokens_per_second(server, work, self._vocabulary)
        command: Command = [
            *(self._build / "tenon_bench", self._model, "--threads", self._threads),
            *("--prompt", work.prompt, "--generate", work.generate, "--streams", work.streams),
        ]
        return run_for_figure(command, f"{work.kind}_tokens_per_s")

    def seconds_to_first_token(self) -> float:
        prompts = http_load.make_prompts(1, 16, self._vocabulary, seed=0)
        start = time.perf_counter()
        with serving(self._serve) as server:
            http_load.complete(server, prompts, generate=1)
            return time.perf_counter() - start

    def machine_limits(self) -> Cost:
        """The most that these threads can do in a second."""
        command: Command = [self._build / "tenon_limits", "--threads", self._threads]
        return Cost(*run_for_figures(command, ["fma_flops", "read_bytes_per_s"]))

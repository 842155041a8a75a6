"""Runs a workload on Tenon, with its default settings but for speculation, which the peers do without."""

import json
import time
from contextlib import AbstractContextManager
from pathlib import Path

from bench import http_load
from bench.programs import Command, Server, run, run_for_figure, run_for_figures, serving
from bench.workloads import PLAIN, Cost, Kind, Model, Workload


class Tenon:
    def __init__(self, build: Path, model: Model, weight_type: str, threads: int) -> None:
        self._build = build
        self._threads = threads
        self._model = model
        self._flags: Command = [
            *(model.folder, "--threads", threads),
            *(["--load-format", "dummy"] if model.random else []),
            *(["--quantization", weight_type] if weight_type != PLAIN else []),
        ]

    def serving(self, *flags: str) -> AbstractContextManager[Server]:
        return serving([self._build / "tenon", "serve", *self._flags, "--speculative-config", "None", *flags])

    def weight_bytes(self) -> int:
        plan = json.loads(run([self._build / "tenon", "plan", *self._flags, "--max-model-len", 64, "--json"]))
        return sum(rank["weights_bytes"] for rank in plan["ranks"])

    def tokens_per_second(self, work: Workload) -> float:
        if work.kind == Kind.HTTP:
            with self.serving() as server:
                return http_load.tokens_per_second(server, work, self._model.shape.vocabulary)
        command: Command = [
            *(self._build / "tenon_bench", *self._flags),
            *("--prompt", work.prompt, "--generate", work.generate, "--streams", work.streams),
        ]
        return run_for_figure(command, f"{work.kind}_tokens_per_s")

    def seconds_to_first_token(self) -> float:
        prompts = http_load.make_prompts(1, 16, self._model.shape.vocabulary, seed=0)
        with self.serving():  # The larger rows may have pushed the files out of the page cache.
            pass
        start = time.perf_counter()
        with self.serving() as server:
            http_load.complete(server, prompts, generate=1)
            return time.perf_counter() - start

    def longest_wait(self, arriving: int) -> float:
        with self.serving() as server:
            return http_load.longest_wait(server, arriving, self._model.shape.vocabulary)

    def machine_limits(self) -> Cost:
        """The most that these threads can do in a second."""
        command: Command = [self._build / "tenon_limits", "--threads", self._threads]
        return Cost(*run_for_figures(command, ["fma_flops", "read_bytes_per_s"]))

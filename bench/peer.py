"""Runs a workload on llama.cpp."""

import dataclasses
import platform
import re
from contextlib import AbstractContextManager

from bench import http_load, peer_build
from bench.programs import BenchError, Command, Server, run_for_figure, run_for_figures, serving
from bench.workloads import Kind, Model, Workload

REQUIRED_FEATURES = {"x86_64": {"AVX2", "FMA", "F16C"}, "aarch64": {"NEON", "ARM_FMA"}}


@dataclasses.dataclass(frozen=True)
class Settings:
    weights: str = "f16"
    flash_attention: str = "on"
    kv_type: str = "f16"
    ubatch: int = 512
    unified_kv: bool = False
    load_mode: str = "mmap"
    repack: bool = True
    # A slot keeps its last prompt, so with fewer slots than requests a shared prefix is computed less often.
    slots: int | None = None
    cache_ram: int = 0  # MiB for prompts that have left their slots

    def __str__(self) -> str:
        return (
            f"{self.weights} weights{'' if self.repack else ' (not repacked)'}, "
            f"{self.kv_type} KV{' (unified)' if self.unified_kv else ''}, "
            f"flash attention {self.flash_attention}, ubatch {self.ubatch}, load mode {self.load_mode}"
        ) + (f", slots {self.slots}, {self.cache_ram} MiB for saved prompts" if self.slots else "")


def vector_features(log: str, architecture: str) -> list[str]:
    """What llama.cpp says that it was built with. Beating a scalar build would prove nothing."""
    system_info = re.search(r"system_info:.*", log)
    features = re.findall(r"\b([A-Z][A-Z0-9_]*) = 1\b", system_info[0] if system_info else "")
    if architecture not in REQUIRED_FEATURES:
        raise BenchError(f"there is no rule for what a fair llama.cpp build uses on {architecture}")
    if missing := REQUIRED_FEATURES[architecture].difference(features):
        raise BenchError(
            f"llama.cpp does not report {', '.join(sorted(missing))}, so a comparison would be unfair. "
            f"Remove {peer_build.CACHE} to build it again."
        )
    return features


class Peer:
    def __init__(self, model: Model, threads: int) -> None:
        self._model = model
        self._threads = threads
        self._programs = peer_build.build()

    def features(self) -> list[str]:
        # Only the server prints its features, and only at this verbosity. All three link the same kernels.
        with self.serving(Settings(), 1, 256, "--verbosity", "4") as server:
            log = server.log.read_text(errors="replace")
        return vector_features(log, platform.machine())

    def size(self, weights: str) -> tuple[float, float]:
        """The bytes and the count of the model's weights, as llama.cpp reports them."""
        command = self._bench(Settings(weights=weights, repack=False), prompt=1, depth=0, generate=0)
        size, count = run_for_figures([*command, "--no-warmup"], ["model_size", "model_n_params"])
        return size, count

    def tokens_per_second(self, work: Workload, settings: Settings) -> float:
        if work.kind == Kind.HTTP:
            with self.serving(settings, settings.slots or work.streams, work.length) as server:
                return http_load.tokens_per_second(server, work, self._model.shape.vocabulary)
        if work.streams > 1:
            command: Command = [
                *self._command("llama-batched-bench", settings),
                *self._common_flags(settings, work.streams, work.length),
                *(
                    "-npp",
                    work.prompt,
                    "-ntg",
                    work.generate,
                    "-npl",
                    work.streams,
                    "--output-format",
                    "jsonl",
                ),
            ]
            return run_for_figure(command, "speed_pp" if work.kind == Kind.PREFILL else "speed_tg")
        prompt, depth = (work.prompt, 0) if work.kind == Kind.PREFILL else (0, work.prompt)
        return run_for_figure(self._bench(settings, prompt, depth, work.generate), "avg_ts")

    def _bench(self, settings: Settings, prompt: int, depth: int, generate: int) -> Command:
        return [
            *self._command("llama-bench", settings),
            *("--n-prompt", prompt, "--n-depth", depth, "--n-gen", generate),
            *("--repack", int(settings.repack), "--repetitions", 1, "--output", "jsonl"),
        ]

    def _command(self, program: str, settings: Settings) -> Command:
        gguf = peer_build.convert(self._model, settings.weights)
        return [
            self._programs / program,
            *("--offline", "--model", gguf, "--threads", self._threads),
            *("--flash-attn", settings.flash_attention, "--ubatch-size", settings.ubatch),
            *("--cache-type-k", settings.kv_type, "--cache-type-v", settings.kv_type),
            *("--load-mode", settings.load_mode),
        ]

    @staticmethod
    def _common_flags(settings: Settings, streams: int, length: int) -> Command:
        """Those that the server and the batched benchmark share."""
        # llama.cpp sizes a stream's context in steps of 256, and stops a stream that fills it.
        per_stream = (length // 256 + 1) * 256
        return [
            "--ctx-size",
            streams * per_stream,
            "--kv-unified" if settings.unified_kv else "--no-kv-unified",
            "--repack" if settings.repack else "--no-repack",
        ]

    def serving(
        self, settings: Settings, streams: int, length: int, *flags: str
    ) -> AbstractContextManager[Server]:
        command: Command = [
            *self._command("llama-server", settings),
            *self._common_flags(settings, streams, length),
            *("--parallel", streams, "--no-ui", "--fit", "off"),
            *("--cache-ram", settings.cache_ram),
            # Spare it the samplers that a greedy request does not use.
            *("--samplers", "top_k", "--top-k", 1),
        ]
        return serving([*command, *flags])

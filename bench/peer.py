"""Runs a workload on llama.cpp."""

import dataclasses
import platform
import re
from pathlib import Path

from bench import http_load, peer_build
from bench.programs import BenchError, Command, run_for_figure, serving
from bench.workloads import Kind, Shape, Workload

REQUIRED_FEATURES = {"x86_64": {"AVX2", "FMA", "F16C"}, "aarch64": {"NEON", "ARM_FMA"}}


@dataclasses.dataclass(frozen=True)
class Settings:
    weights: str = "f16"
    flash_attention: str = "on"
    kv_type: str = "f16"
    ubatch: int = 512
    unified_kv: bool = False
    load_mode: str = "mmap"

    def __str__(self) -> str:
        return (
            f"{self.weights} weights, {self.kv_type} KV{' (unified)' if self.unified_kv else ''}, "
            f"flash attention {self.flash_attention}, ubatch {self.ubatch}, load mode {self.load_mode}"
        )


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
    def __init__(self, model: Path, threads: int) -> None:
        self._vocabulary = Shape.read(model).vocabulary
        self._threads = threads
        self._programs = peer_build.build()
        self._ggufs = {kind: peer_build.convert(model, kind) for kind in ("f16", "bf16")}
        # Only the server prints its features, and only at this verbosity. All three link the same kernels.
        with serving([*self._server(Settings(), streams=1, length=256), "--verbosity", 4]) as server:
            log = server.log.read_text(errors="replace")
        self.features = vector_features(log, platform.machine())

    def tokens_per_second(self, work: Workload, settings: Settings) -> float:
        length = work.prompt + work.generate
        if work.kind == Kind.HTTP:
            with serving(self._server(settings, work.streams, length)) as server:
                return http_load.tokens_per_second(server, work, self._vocabulary)
        if work.streams > 1:
            command: Command = [
                *self._command("llama-batched-bench", settings),
                *self._context(settings, work.streams, length),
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
        command = [
            *self._command("llama-bench", settings),
            *("--n-prompt", prompt, "--n-depth", depth, "--n-gen", work.generate),
            *("--repetitions", 1, "--output", "jsonl"),
        ]
        return run_for_figure(command, "avg_ts")

    def _command(self, program: str, settings: Settings) -> Command:
        return [
            self._programs / program,
            *("--offline", "--model", self._ggufs[settings.weights], "--threads", self._threads),
            *("--flash-attn", settings.flash_attention, "--ubatch-size", settings.ubatch),
            *("--cache-type-k", settings.kv_type, "--cache-type-v", settings.kv_type),
            *("--load-mode", settings.load_mode),
        ]

    @staticmethod
    def _context(settings: Settings, streams: int, length: int) -> Command:
        # llama.cpp sizes a stream's context in steps of 256, and stops a stream that fills it.
        per_stream = (length // 256 + 1) * 256
        return [
            "--ctx-size",
            streams * per_stream,
            "--kv-unified" if settings.unified_kv else "--no-kv-unified",
        ]

    def _server(self, settings: Settings, streams: int, length: int) -> Command:
        return [
            *self._command("llama-server", settings),
            *self._context(settings, streams, length),
            *("--parallel", streams, "--no-ui", "--fit", "off"),
            # Spare it what cannot pay here: saving prompts that never recur, and unused samplers.
            *("--cache-ram", 0, "--samplers", "top_k", "--top-k", 1),
        ]

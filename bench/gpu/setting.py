"""The card, and the model and sizes that suit it."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bench.programs import Command, run
from bench.workloads import Kind, Shape, Workload

ROOT = Path(__file__).resolve().parents[2]
FULL_MODEL, SMALL_MODEL = "llama-3.1-8b", "llama-3.2-1b"
# The full model's weights, and 256 sequences beside them in any of the engines.
FULL_MODEL_BYTES = 36 * 2**30
# Tenon's default step on most GPUs.
STEP_ROWS = 2048

TINY_ROWS = 16
TINY_FLAGS: Command = ["--pool-mib", 1, "--repeats", 1, "--longest", 256]
TINY_SHAPE: dict[str, Any] = {
    "vocab_size": 320,
    "eos_token_id": 1,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rope_scaling": None,
}


@dataclasses.dataclass(frozen=True)
class Card:
    """The last three are zero without libtenon_yardstick.so."""

    name: str
    has_bf16: bool
    total_bytes: int
    nominal_bytes_per_s: float
    copied_bytes_per_s: float
    cublas_version: int


def json_lines(command: Command) -> list[Any]:
    return [json.loads(line) for line in run(command).splitlines()]


class Setting:
    def __init__(self, programs: Path, folder: Path, tiny: bool) -> None:
        """Writes the model's configuration into `folder`."""
        self.programs, self.folder, self.tiny = programs, folder, tiny
        self._flags = TINY_FLAGS if tiny else []
        self.step_rows = TINY_ROWS if tiny else STEP_ROWS
        self.card = Card(**json_lines([programs / "tenon_gpu_kernels", "card", *self._flags])[0])
        self.dtype = "bfloat16" if self.card.has_bf16 else "float16"
        name = FULL_MODEL if self.card.total_bytes >= FULL_MODEL_BYTES else SMALL_MODEL
        config = json.loads((ROOT / "examples" / name / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | (TINY_SHAPE if tiny else {})))
        self.model = "tiny" if tiny else name
        self.shape = Shape.read(folder)

    def __str__(self) -> str:
        text = f"The {self.model} shape in {self.dtype}, with dummy weights, on {self.card.name}."
        if self.card.copied_bytes_per_s:
            text += (
                f" Its memory's nominal bandwidth is {self.card.nominal_bytes_per_s / 1e9:,.0f} GB/s, and a"
                f" copy reads and writes {self.card.copied_bytes_per_s / 1e9:,.0f} GB/s."
            )
        return text

    def serve_command(self) -> Command:
        """It takes prompts as token ids."""
        small: Command = ["--max-num-batched-tokens", TINY_ROWS, "--max-num-seqs", 4]
        return [
            *(
                self.programs / "tenon",
                "serve",
                self.folder,
                "--load-format",
                "dummy",
                "--skip-tokenizer-init",
            ),
            *("--dtype", self.dtype, "--max-model-len", 2 * self.step_rows),
            *(small if self.tiny else []),
        ]

    def time_kernels(self, subject: str, *flags: str | int) -> list[Any]:
        sizes = dataclasses.asdict(self.shape) | {"most_rows": self.step_rows}
        del sizes["layers"]
        words = [word for name, size in sizes.items() for word in (f"--{name.replace('_', '-')}", size)]
        return json_lines([self.programs / "tenon_gpu_kernels", subject, *words, *self._flags, *flags])

    def workload(self, name: str, kind: Kind, streams: int, prompt: int, generate: int) -> Workload:
        work = Workload(name, kind, streams, prompt, generate)
        return work.capped(streams=4, prompt=TINY_ROWS, generate=4) if self.tiny else work


def share(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if part and whole else "-"


def say(paragraph: object) -> None:
    """Flushed, so that what has been measured outlasts a deadline."""
    print(paragraph, end="\n\n", flush=True)


def print_row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print_row(header)
    print_row(["---", *["---:"] * (len(header) - 1)])
    try:
        for row in rows:
            print_row(row)
    finally:
        print(flush=True)

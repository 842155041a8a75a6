"""The rows of the benchmark, and the least arithmetic and memory traffic that each one needs."""

import dataclasses
import enum
import json
from pathlib import Path

from bench.programs import BenchError

BYTES_PER_VALUE = 2  # Weights and KV cache are 16-bit in both engines.


class Kind(enum.StrEnum):
    PREFILL = "prefill"  # prompt tokens a second
    DECODE = "decode"  # generated tokens a second, once every prompt is in
    HTTP = "http"  # generated tokens a second, from the first request to the last reply


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    kind: Kind
    streams: int
    prompt: int
    generate: int
    target: float  # the least ratio of Tenon's speed to llama.cpp's

    @property
    def counted_tokens(self) -> int:
        return self.streams * (self.prompt if self.kind == Kind.PREFILL else self.generate)

    @property
    def title(self) -> str:
        if self.kind == Kind.PREFILL:
            return f"Prefill {self.prompt}"
        if self.kind == Kind.HTTP:
            return f"HTTP, {self.streams} streams, {self.prompt} in and {self.generate} out"
        if self.name == "depth":
            return f"Decode at depth {self.prompt}"
        return f"Decode, {self.streams} stream{'s' if self.streams > 1 else ''}"

    def capped(self, *, streams: int, prompt: int, generate: int) -> "Workload":
        return dataclasses.replace(
            self,
            streams=min(self.streams, streams),
            prompt=min(self.prompt, prompt),
            generate=min(self.generate, generate),
        )


WORKLOADS = (
    Workload("prefill", Kind.PREFILL, streams=1, prompt=512, generate=0, target=1.2),
    Workload("decode", Kind.DECODE, streams=1, prompt=32, generate=128, target=1.2),
    Workload("batch", Kind.DECODE, streams=16, prompt=32, generate=64, target=1.5),
    Workload("depth", Kind.DECODE, streams=1, prompt=4096, generate=64, target=1.8),
    Workload("http", Kind.HTTP, streams=64, prompt=128, generate=128, target=1.3),
)


@dataclasses.dataclass(frozen=True)
class Cost:
    flops: float
    bytes: float


@dataclasses.dataclass(frozen=True)
class Shape:
    """A Llama-shaped model, as far as its cost goes."""

    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int

    @staticmethod
    def read(folder: Path) -> "Shape":
        try:
            config = json.loads((folder / "config.json").read_text())
            heads = config["num_attention_heads"]
            return Shape(
                layers=config["num_hidden_layers"],
                width=config["hidden_size"],
                mlp_width=config["intermediate_size"],
                heads=heads,
                kv_heads=config.get("num_key_value_heads") or heads,
                head_size=config.get("head_dim") or config["hidden_size"] // heads,
                vocabulary=config["vocab_size"],
            )
        except (OSError, KeyError, ValueError) as error:
            raise BenchError(f"{folder} does not hold a Llama-shaped model: {error!r}") from error

    @property
    def layer_weights(self) -> int:
        attention = 2 * (self.heads + self.kv_heads) * self.head_size * self.width
        return self.layers * (attention + 3 * self.width * self.mlp_width)

    @property
    def output_weights(self) -> int:
        return self.vocabulary * self.width

    def step_cost(self, streams: int, past: int, new: int) -> Cost:
        """One pass that adds `new` tokens to each stream's `past`, and takes logits for the last of them."""
        pairs = new * past + new * (new + 1) // 2
        attention = 2 * self.layers * self.heads * self.head_size * pairs
        products = streams * (new * self.layer_weights + attention + self.output_weights)
        cached = 2 * self.layers * self.kv_heads * self.head_size * streams * (past + new)
        return Cost(2 * products, BYTES_PER_VALUE * (self.layer_weights + self.output_weights + cached))

    def cost_per_token(self, work: Workload) -> Cost:
        steps = [] if work.kind == Kind.DECODE else [self.step_cost(work.streams, 0, work.prompt)]
        # Over HTTP, the first of the counted tokens comes from the prompt's pass.
        decode_steps = work.generate - 1 if work.kind == Kind.HTTP else work.generate
        steps += [self.step_cost(work.streams, work.prompt + i, 1) for i in range(decode_steps)]
        return Cost(
            sum(step.flops for step in steps) / work.counted_tokens,
            sum(step.bytes for step in steps) / work.counted_tokens,
        )

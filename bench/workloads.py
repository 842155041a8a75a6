"""The rows of the benchmark, and the least arithmetic and memory traffic that each one needs."""

import dataclasses
import enum
import json
from pathlib import Path
from typing import Any

from bench.programs import BenchError

BYTES_PER_VALUE = 2  # of the KV cache, and of weights that are not quantized

PLAIN = "16-bit"
# Tenon's types of weights, and llama.cpp's nearest.
PEER_TYPES = {PLAIN: ["f16", "bf16"], "int8": ["Q8_0"], "int4": ["Q4_0"]}


class Kind(enum.StrEnum):
    PREFILL = "prefill"  # prompt tokens a second
    DECODE = "decode"  # generated tokens a second, once every prompt is in
    HTTP = "http"  # generated tokens a second, from the first request to the last reply


class Subject(enum.StrEnum):
    """The model that a row runs on."""

    CHOSEN = ""  # by --model
    LARGE = "Llama-3.2-1B shape"
    EXPERTS = "Granite 3.1 1B-A400M"
    RECURRENT = "Qwen3.5-0.8B shape"


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    kind: Kind
    streams: int
    prompt: int
    generate: int
    shared: int = 0  # tokens that come before every stream's own prompt
    subject: Subject = Subject.CHOSEN

    @property
    def length(self) -> int:
        return self.shared + self.prompt + self.generate

    @property
    def counted_tokens(self) -> int:
        return self.streams * (self.prompt if self.kind == Kind.PREFILL else self.generate)

    @property
    def title(self) -> str:
        if self.subject != Subject.CHOSEN:
            return f"{self.subject}, {dataclasses.replace(self, subject=Subject.CHOSEN).title.lower()}"
        if self.kind == Kind.PREFILL:
            return f"Prefill {self.prompt}"
        if self.shared:
            return (
                f"HTTP, empty cache, {self.streams} requests sharing {self.shared:,} tokens, "
                f"each {self.prompt} more in and {self.generate} out"
            )
        if self.kind == Kind.HTTP:
            return f"HTTP, {self.streams} streams, {self.prompt} in and {self.generate} out"
        if self.name == "depth":
            return f"Decode at depth {self.prompt}"
        return f"Decode, {self.streams} stream{'s' if self.streams > 1 else ''}"

    def capped(self, *, streams: int, prompt: int, generate: int, shared: int = 0) -> "Workload":
        return dataclasses.replace(
            self,
            streams=min(self.streams, streams),
            prompt=min(self.prompt, prompt),
            generate=min(self.generate, generate),
            shared=min(self.shared, shared),
        )


WORKLOADS = (
    Workload("prefill", Kind.PREFILL, streams=1, prompt=512, generate=0),
    Workload("decode", Kind.DECODE, streams=1, prompt=32, generate=128),
    Workload("batch", Kind.DECODE, streams=16, prompt=32, generate=64),
    Workload("depth", Kind.DECODE, streams=1, prompt=4096, generate=64),
    Workload("http", Kind.HTTP, streams=64, prompt=128, generate=128),
    Workload("shared", Kind.HTTP, streams=16, prompt=32, generate=32, shared=1000),
    Workload("prefill-1b", Kind.PREFILL, streams=1, prompt=512, generate=0, subject=Subject.LARGE),
    Workload("decode-1b", Kind.DECODE, streams=1, prompt=32, generate=32, subject=Subject.LARGE),
    Workload("batch-1b", Kind.DECODE, streams=16, prompt=16, generate=16, subject=Subject.LARGE),
    Workload("prefill-moe", Kind.PREFILL, streams=1, prompt=512, generate=0, subject=Subject.EXPERTS),
    Workload("decode-moe", Kind.DECODE, streams=1, prompt=32, generate=128, subject=Subject.EXPERTS),
    Workload("batch-moe", Kind.DECODE, streams=16, prompt=32, generate=64, subject=Subject.EXPERTS),
    Workload("prefill-recurrent", Kind.PREFILL, streams=1, prompt=512, generate=0, subject=Subject.RECURRENT),
    Workload("decode-recurrent", Kind.DECODE, streams=1, prompt=32, generate=64, subject=Subject.RECURRENT),
    Workload("batch-recurrent", Kind.DECODE, streams=16, prompt=32, generate=32, subject=Subject.RECURRENT),
)

# The least ratios of Tenon's speed to llama.cpp's. A row runs for the types that have one.
TARGETS = {
    "prefill": {PLAIN: 1.3, "int8": 1.8, "int4": 2.2},
    "decode": {PLAIN: 1.3, "int8": 1.6, "int4": 1.8},
    "batch": {PLAIN: 1.8, "int8": 2.1, "int4": 2.4},
    "depth": {PLAIN: 2.2, "int8": 2.3, "int4": 3.0},
    "http": {PLAIN: 1.5, "int8": 1.8, "int4": 2.2},
    "shared": {PLAIN: 3.0},
    "prefill-1b": {PLAIN: 2.0, "int8": 3.5, "int4": 3.5},
    "decode-1b": {PLAIN: 1.05, "int8": 1.35, "int4": 1.3},
    "batch-1b": {PLAIN: 2.2, "int8": 3.0, "int4": 3.0},
    "prefill-moe": {PLAIN: 1.4, "int8": 2.0, "int4": 2.0},
    "decode-moe": {PLAIN: 1.4, "int8": 1.5, "int4": 1.5},
    "batch-moe": {PLAIN: 1.4, "int8": 2.0, "int4": 2.0},
    "prefill-recurrent": {PLAIN: 1.5, "int4": 1.5},
    "decode-recurrent": {PLAIN: 1.3, "int4": 1.3},
    "batch-recurrent": {PLAIN: 2.0, "int4": 2.0},
}


@dataclasses.dataclass(frozen=True)
class Cost:
    flops: float
    bytes: float


@dataclasses.dataclass(frozen=True)
class Recurrence:
    """Qwen3.5's recurrent layers, which take the place of attention in all but one of each `interval`."""

    interval: int
    key_heads: int
    value_heads: int
    head_size: int
    taps: int

    @staticmethod
    def read(config: dict[str, Any]) -> "Recurrence":
        keys = ["num_key_heads", "num_value_heads", "key_head_dim", "conv_kernel_dim"]
        return Recurrence(config["full_attention_interval"], *(config[f"linear_{key}"] for key in keys))

    @property
    def value_width(self) -> int:
        return self.value_heads * self.head_size

    @property
    def convolved_width(self) -> int:
        return 2 * self.key_heads * self.head_size + self.value_width


@dataclasses.dataclass(frozen=True)
class Shape:
    """A Llama-shaped model, as far as its cost goes. A dense MLP counts as one expert."""

    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    experts: int = 1
    active_experts: int = 1
    recurrence: Recurrence | None = None  # With it, attention has gates.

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
                experts=config.get("num_local_experts", 1),
                active_experts=config.get("num_experts_per_tok", 1),
                recurrence=Recurrence.read(config) if "linear_num_key_heads" in config else None,
            )
        except (OSError, KeyError, ValueError) as error:
            raise BenchError(f"{folder} does not hold a Llama-shaped model: {error!r}") from error

    @property
    def attention_layers(self) -> int:
        return self.layers // (self.recurrence.interval if self.recurrence else 1)

    @property
    def state_values(self) -> int:
        each = self.recurrence.value_width * self.recurrence.head_size if self.recurrence else 0
        return (self.layers - self.attention_layers) * each

    def layer_weights(self, tokens: int = 1) -> float:
        """Those that so many tokens use between them, if each chooses its experts at random."""
        attention = (3 if self.recurrence else 2) * self.heads + 2 * self.kv_heads
        mixing = self.attention_layers * attention * self.head_size
        if rule := self.recurrence:
            channels = rule.convolved_width + 2 * (rule.value_width + rule.value_heads)
            mixing += (self.layers - self.attention_layers) * channels
        router = self.experts * self.width if self.experts > 1 else 0
        used = self.experts * (1 - (1 - self.active_experts / self.experts) ** tokens)
        return mixing * self.width + self.layers * (router + used * 3 * self.width * self.mlp_width)

    @property
    def output_weights(self) -> int:
        return self.vocabulary * self.width

    def step_cost(
        self, streams: int, past: int, new: int, shared: int = 0, bytes_per_weight: float = BYTES_PER_VALUE
    ) -> Cost:
        """One pass that adds `new` tokens to each stream's `past`, and takes logits for the last of them.

        The first `shared` tokens of the past are the same in every stream, and are read once.
        """
        pairs = new * past + new * (new + 1) // 2
        attention = (
            2 * self.attention_layers * self.heads * self.head_size * pairs + 3 * new * self.state_values
        )
        products = streams * (new * self.layer_weights() + attention + self.output_weights)
        cached = (
            2
            * self.attention_layers
            * self.kv_heads
            * self.head_size
            * (shared + streams * (past - shared + new))
        )
        weights = self.layer_weights(streams * new) + self.output_weights
        states = 2 * 4 * streams * self.state_values  # in float32, read and written
        return Cost(2 * products, bytes_per_weight * weights + BYTES_PER_VALUE * cached + states)

    def cost_per_token(self, work: Workload, bytes_per_weight: float = BYTES_PER_VALUE) -> Cost:
        def step(past: int, new: int) -> Cost:
            return self.step_cost(work.streams, work.shared + past, new, work.shared, bytes_per_weight)

        steps = [] if work.kind == Kind.DECODE else [step(0, work.prompt)]
        if work.shared:
            steps.append(self.step_cost(1, 0, work.shared, bytes_per_weight=bytes_per_weight))
        # Over HTTP, the first of the counted tokens comes from the prompt's pass.
        decode_steps = work.generate - 1 if work.kind == Kind.HTTP else work.generate
        steps += [step(work.prompt + i, 1) for i in range(decode_steps)]
        return Cost(
            sum(cost.flops for cost in steps) / work.counted_tokens,
            sum(cost.bytes for cost in steps) / work.counted_tokens,
        )


@dataclasses.dataclass(frozen=True)
class Model:
    name: str
    folder: Path
    random: bool = False  # The folder holds only a configuration, and each engine gets random weights.

    @property
    def shape(self) -> Shape:
        return Shape.read(self.folder)

"""Shapes with random weights. Tenon makes its own at load; llama.cpp needs them in a file."""

import functools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from bench import cache
from bench.workloads import Model, Recurrence, Shape, Subject

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
FOLDERS = {Subject.LARGE: EXAMPLES / "llama-3.2-1b", Subject.RECURRENT: EXAMPLES / "qwen3.5-0.8b"}
TINY = {
    "vocab_size": 1024,
    "eos_token_id": 1023,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
}


Size = tuple[int, ...]


def find(subject: Subject, tiny: bool) -> Model:
    example = FOLDERS[subject]
    if not tiny:
        return Model(f"the {subject}", example, random=True)
    folder = cache.ROOT / f"tiny-{example.name}"
    with cache.making(folder / "config.json") as partial:
        partial.write_text(json.dumps(json.loads((example / "config.json").read_text()) | TINY))
    return Model("a tiny shape", folder, random=True)


def _attention_sizes(shape: Shape) -> dict[str, Size]:
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    sizes: dict[str, Size] = {
        "attn_q.weight": (queries, shape.width),
        "attn_k.weight": (keys, shape.width),
        "attn_v.weight": (keys, shape.width),
        "attn_output.weight": (shape.width, queries),
    }
    if shape.recurrence:
        sizes["attn_q.weight"] = (2 * queries, shape.width)
        sizes["attn_q_norm.weight"] = sizes["attn_k_norm.weight"] = (shape.head_size,)
    return sizes


def _recurrent_sizes(rule: Recurrence, width: int) -> dict[str, Size]:
    """Products that share their input are joined, as llama.cpp's converter joins them."""
    return {
        "attn_qkv_gate.weight": (rule.convolved_width + rule.value_width, width),
        "ssm_beta_alpha.weight": (2 * rule.value_heads, width),
        "ssm_conv1d.weight": (rule.convolved_width, rule.taps),
        "ssm_dt.bias": (rule.value_heads,),
        "ssm_a": (rule.value_heads,),
        "ssm_norm.weight": (rule.head_size,),
        "ssm_out.weight": (width, rule.value_width),
    }


def tensor_sizes(shape: Shape) -> Iterator[tuple[str, Size]]:
    """By llama.cpp's names. There is no output matrix, as the shapes tie it to the embedding."""
    rule = shape.recurrence
    common = {
        "attn_norm.weight": (shape.width,),
        "post_attention_norm.weight" if rule else "ffn_norm.weight": (shape.width,),
        "ffn_gate.weight": (shape.mlp_width, shape.width),
        "ffn_up.weight": (shape.mlp_width, shape.width),
        "ffn_down.weight": (shape.width, shape.mlp_width),
    }
    yield "token_embd.weight", (shape.vocabulary, shape.width)
    for index in range(shape.layers):
        mixing = (
            _recurrent_sizes(rule, shape.width)
            if rule and (index + 1) % rule.interval
            else _attention_sizes(shape)
        )
        yield from ((f"blk.{index}.{name}", size) for name, size in (mixing | common).items())
    yield "output_norm.weight", (shape.width,)


def _is_float32(name: str, size: Size) -> bool:
    return len(size) == 1 or "conv1d" in name


def _describe_recurrence(writer: gguf.GGUFWriter, rule: Recurrence) -> None:
    writer.add_full_attention_interval(rule.interval)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_ssm_conv_kernel(rule.taps)
    writer.add_ssm_inner_size(rule.value_width)
    writer.add_ssm_state_size(rule.head_size)
    writer.add_ssm_time_step_rank(rule.value_heads)
    writer.add_ssm_group_count(rule.key_heads)


def _describe_tokenizer(writer: gguf.GGUFWriter, tokenizer: Path) -> None:
    """One like Qwen's, whose last token ends a reply."""
    file = json.loads(tokenizer.read_text())
    ordinary = sorted(file["model"]["vocab"], key=file["model"]["vocab"].get)
    added = [token["content"] for token in file["added_tokens"] if token["id"] >= len(ordinary)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(ordinary + added)
    writer.add_token_types([gguf.TokenType.NORMAL] * len(ordinary) + [gguf.TokenType.CONTROL] * len(added))
    writer.add_token_merges([" ".join(pair) for pair in file["model"]["merges"]])
    writer.add_eos_token_id(len(ordinary) + len(added) - 1)


def _type_of(name: str, size: Size, weight_type: str) -> gguf.GGMLQuantizationType:
    """As llama-quantize chooses."""
    types = gguf.GGMLQuantizationType
    if _is_float32(name, size):
        return types.F32
    if weight_type == "Q4_0" and name == "token_embd.weight":
        return types.Q6_K if size[1] % gguf.QK_K == 0 else types.Q8_0
    return types[weight_type.upper()]


@functools.cache
def _random_blocks(kind: gguf.GGMLQuantizationType, inputs: int) -> Any:
    """A prime number of them, so that the rows of a matrix that repeats them differ."""
    count, (values, size) = 200_003, gguf.GGML_QUANT_SIZES[kind]
    rng = np.random.default_rng(inputs)
    # At this scale, activations neither overflow nor fall to subnormals, which are slow.
    scale = inputs**-0.5
    if kind != gguf.GGMLQuantizationType.Q6_K:
        return gguf.quantize(rng.standard_normal((count, values), np.float32) * scale, kind).view(np.uint8)
    # The gguf package cannot make these. They end with a factor for random integers, whose deviation is 1370.
    blocks = rng.integers(0, 256, (count, size), np.uint8)
    blocks[:, -2:] = np.array([scale / 1370], np.float16).view(np.uint8)
    return blocks


def random_bytes(size: Size, kind: gguf.GGMLQuantizationType) -> Any:
    """Of a matrix."""
    return np.resize(_random_blocks(kind, size[1]), gguf.quant_shape_to_byte_shape(size, kind))


def write_gguf(shape: Shape, weight_type: str, file: Path, tokenizer: Path | None = None) -> None:
    """One tensor at a time. Only a server needs a tokenizer."""
    writer = gguf.GGUFWriter(file, "qwen35" if shape.recurrence else "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{weight_type.upper()}"])
    if tokenizer:
        _describe_tokenizer(writer, tokenizer)
    else:
        writer.add_tokenizer_model("none")
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(131072)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.mlp_width)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_rope_dimension_count(shape.head_size // (4 if shape.recurrence else 1))
    if shape.recurrence:
        _describe_recurrence(writer, shape.recurrence)
    writer.add_layer_norm_rms_eps(1e-5)
    for name, size in tensor_sizes(shape):
        kind = _type_of(name, size, weight_type)
        stored = gguf.quant_shape_to_byte_shape(size, kind)
        writer.add_tensor_info(name, stored, np.dtype(np.uint8), math.prod(stored), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, size in tensor_sizes(shape):
        if len(size) == 1:
            # A state decays only if its rate is negative.
            writer.write_tensor_data(np.full(size, -1 if name.endswith("ssm_a") else 1, np.float32))
        else:
            writer.write_tensor_data(random_bytes(size, _type_of(name, size, weight_type)))
    writer.close()

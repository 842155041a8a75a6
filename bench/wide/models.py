"""Shapes with random weights and a real tokenizer, so that both engines can serve them."""

import functools
import json
import shutil
from pathlib import Path
from typing import Any

import gguf

from bench import cache, large_model, peer_build
from bench.programs import progress
from bench.wide.contest import Setup
from bench.workloads import Model

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
# As changes to Llama-3.2-1B's configuration.
SHAPES: dict[str, dict[str, int]] = {
    "Llama-3.2-1B shape": {},
    "Llama-3.1-8B shape": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
    "Qwen2.5-0.5B shape": {
        "vocab_size": 151936,
        "hidden_size": 896,
        "intermediate_size": 4864,
        "num_hidden_layers": 24,
        "num_attention_heads": 14,
        "num_key_value_heads": 2,
    },
    "4 narrow layers": large_model.TINY | {"vocab_size": 16384, "intermediate_size": 1024},
}


@functools.cache
def _qwen_vocabulary() -> tuple[list[str], list[str]]:
    """Its tokens and merges, which llama.cpp's source has for its own tests."""
    fields = gguf.GGUFReader(peer_build.SOURCE / "models/ggml-vocab-qwen2.gguf").fields
    tokens, merges = (fields[f"tokenizer.ggml.{name}"].contents() for name in ("tokens", "merges"))
    return tokens, merges


def _write_tokenizer(folder: Path, size: int) -> None:
    """Qwen's, cut to `size`. A token is only ever merged from earlier ones."""
    from transformers import Qwen2Tokenizer

    tokens, merges = _qwen_vocabulary()
    ordinary = [token for token in tokens if token not in SPECIAL_TOKENS][: size - len(SPECIAL_TOKENS)]
    ids = {token: index for index, token in enumerate(ordinary)}
    pairs = [
        (left, right) for left, right in map(str.split, merges) if {left, right, left + right} <= ids.keys()
    ]
    make: Any = Qwen2Tokenizer  # whose annotations are narrower than what it takes
    tokenizer = make(ids, pairs, unk_token=None, eos_token=None, pad_token=None)
    tokenizer.add_tokens(SPECIAL_TOKENS, special_tokens=True)
    tokenizer.eos_token = SPECIAL_TOKENS[-1]
    tokenizer.save_pretrained(folder)
    shutil.copy(peer_build.SOURCE / "models/templates/Qwen-Qwen3-0.6B.jinja", folder / "chat_template.jinja")


def shaped(setup: Setup, name: str) -> Model:
    config = json.loads((large_model.EXAMPLES / "llama-3.2-1b/config.json").read_text())
    config |= large_model.TINY if setup.quick else SHAPES[name]
    config["eos_token_id"] = config["vocab_size"] - 1
    folder = cache.ROOT / "shapes" / cache.digest(config)
    if not folder.exists():
        peer_build.build()
        progress(f"Making the files of the {name}")
        with cache.making(folder) as partial:
            _write_tokenizer(partial, config["vocab_size"])
            (partial / "config.json").write_text(json.dumps(config))
    return Model(name, folder, random=True)

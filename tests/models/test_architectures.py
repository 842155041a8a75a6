"""Every architecture against transformers, on small random checkpoints that transformers writes."""

import json
import random

import pytest
import torch
from support import older_configs, oracle
from support.server import serve
from transformers import GPT2Config, LlamaConfig, MistralConfig, Qwen2Config, Qwen3Config

VOCABULARY = 211
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
GPT2 = {"vocab_size": VOCABULARY, "n_embd": 60, "n_layer": 2, "n_head": 3, "n_positions": 300}
GPT2 |= {"bos_token_id": 0, "eos_token_id": 0}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def llama_with_rope(**rope):
    return LlamaConfig(**SHAPE, head_dim=32, rope_parameters={"rope_theta": 500.0} | rope)


CONFIGS = {
    "llama": LlamaConfig(**SHAPE),
    "llama-biases-tied": LlamaConfig(**SHAPE, attention_bias=True, mlp_bias=True, tie_word_embeddings=True),
    "llama-linear": llama_with_rope(rope_type="linear", factor=3.0),
    "llama-llama3": llama_with_rope(**LLAMA3),
    "llama-yarn": llama_with_rope(**YARN),
    "llama-yarn-tuned": llama_with_rope(
        **YARN, beta_fast=4.0, beta_slow=0.5, truncate=False, mscale=1.0, mscale_all_dim=0.5
    ),
    "mistral": MistralConfig(**SHAPE, sliding_window=37, head_dim=16),
    "mistral-no-window": MistralConfig(**SHAPE, sliding_window=None),
    "qwen2": Qwen2Config(**SHAPE, tie_word_embeddings=True, sliding_window=20),
    "qwen2-window": Qwen2Config(**SHAPE, use_sliding_window=True, sliding_window=20, max_window_layers=1),
    "qwen3": Qwen3Config(**SHAPE, head_dim=24),
    "qwen3-bias-yarn": Qwen3Config(
        **SHAPE, attention_bias=True, rope_parameters=YARN | {"rope_theta": 1e4, "attention_factor": 0.9}
    ),
    "gpt2": GPT2Config(**GPT2),
    "gpt2-unusual": GPT2Config(
        **GPT2,
        n_inner=50,
        activation_function="gelu",
        scale_attn_by_inverse_layer_idx=True,
        tie_word_embeddings=False,
    ),
}
PROMPT = random.Random(0).choices(range(VOCABULARY), k=270)
NEW_TOKENS = 8


def generate(folder, *flags):
    with serve(folder, "--skip-tokenizer-init", *flags) as server:
        reply = server.complete(
            PROMPT,
            max_tokens=NEW_TOKENS,
            temperature=0,
            ignore_eos=True,
            prompt_logprobs=5,
            return_token_ids=True,
        )
    assert "no use for" not in server.log
    return reply["choices"][0]


def check_against_transformers(folder):
    choice = generate(folder, "--dtype", "float32")
    expected = oracle.logprobs(oracle.load(folder), PROMPT + choice["token_ids"])
    assert max(oracle.differences(expected, PROMPT, choice["prompt_logprobs"])) < 1e-3
    assert choice["token_ids"] == expected[-NEW_TOKENS - 1 : -1].argmax(-1).tolist()
    return choice


@pytest.mark.parametrize("name", CONFIGS)
def test_architecture(name, tmp_path):
    choice = check_against_transformers(oracle.write_random_model(tmp_path, CONFIGS[name]))
    older_configs.respell(tmp_path)
    assert generate(tmp_path, "--tensor-parallel-size", 3) == choice


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["qwen2", "gpt2"])
def test_sharded_16_bit_checkpoints(name, dtype, tmp_path):
    oracle.write_random_model(tmp_path, CONFIGS[name], dtype, max_shard_size="60KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    widened = check_against_transformers(tmp_path)
    # Widening a weight is exact, so in float16 only the cache's type makes a difference.
    rounds_inputs = dtype == torch.bfloat16
    assert (generate(tmp_path, "--kv-cache-dtype", "float32") != widened) == rounds_inputs
    assert generate(tmp_path)["prompt_logprobs"] != widened["prompt_logprobs"]


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_narrowing_at_load_equals_a_narrow_checkpoint(name, tmp_path):
    wide = oracle.write_random_model(tmp_path / "wide", CONFIGS[name])
    model = oracle.load(wide)
    for parameter in model.parameters():
        if parameter.dim() > 1:  # Norms and biases stay in float32.
            parameter.data = parameter.data.bfloat16().float()
    model.save_pretrained(tmp_path / "rounded")
    rounded = generate(tmp_path / "rounded", "--dtype", "bfloat16")
    assert generate(wide, "--dtype", "bfloat16") == rounded


def test_rope_flags_override_the_configuration(tmp_path):
    scaled = oracle.write_random_model(tmp_path / "scaled", CONFIGS["llama-yarn"])
    plain = oracle.write_random_model(tmp_path / "plain", llama_with_rope(rope_theta=7.0))
    assert generate(plain) != generate(scaled)
    assert generate(plain, "--rope-theta", 500, "--rope-scaling", json.dumps(YARN)) == generate(scaled)

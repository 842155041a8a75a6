"""Small random checkpoints of the Phi-3 family, written without torch.

Norms and biases are random too, and attention is far from uniform.
"""

import json

import numpy as np
from safetensors.numpy import save_file

VOCABULARY = 211

# Blocks are shrunken, so that a short sequence is sparse.
SMALL = {
    "architectures": ["Phi3SmallForCausalLM"],
    "model_type": "phi3small",
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "ff_intermediate_size": 100,
    "num_hidden_layers": 3,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "attention_bias": False,  # As in the published files, where it means nothing.
    "hidden_act": "gegelu",
    "gegelu_limit": 20.0,
    "layer_norm_epsilon": 1e-5,
    "mup_use_scaling": True,
    "mup_embedding_multiplier": 10.0,
    "mup_attn_multiplier": 1.0,
    "mup_width_multiplier": 8.0,
    "dense_attention_every_n_layers": 2,
    "blocksparse_block_size": 8,
    "blocksparse_num_local_blocks": 3,
    "blocksparse_vert_stride": 8,
    "blocksparse_homo_head_pattern": False,
    "max_position_embeddings": 2048,
    "rope_embedding_base": 1000000,
    "rope_position_scale": 1.0,
}
REAL_BLOCKS = {"blocksparse_block_size": 64, "blocksparse_num_local_blocks": 16, "blocksparse_vert_stride": 8}


def rope_factors(rotated):
    """Longrope's two lists, for a head of which `rotated` dimensions rotate."""
    pairs = range(rotated // 2)
    return {"short_factor": [1.05 + 0.1 * k for k in pairs], "long_factor": [1.5 + 2.0 * k for k in pairs]}


def save(folder, config, weights, dtype=np.float32):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | {"torch_dtype": np.dtype(dtype).name}))
    save_file({name: value.astype(dtype) for name, value in weights.items()}, folder / "model.safetensors")
    return folder


class _Weights(dict):
    def __init__(self, biases):
        self._rng = np.random.default_rng(0)
        self._biases = biases

    def normal(self, name, shape, deviation, mean=0):
        self[name] = self._rng.normal(mean, deviation, shape)

    def _bias(self, name, size):
        if self._biases:
            self.normal(f"{name}.bias", size, 0.3)

    def norm(self, name, size, gain=1):
        self.normal(f"{name}.weight", size, 0.3 * gain, mean=gain)
        self._bias(name, size)

    def linear(self, name, outputs, inputs, gain=1.5):
        self.normal(f"{name}.weight", (outputs, inputs), gain / inputs**0.5)
        self._bias(name, outputs)


def _fused_rows(config):
    heads = config["num_attention_heads"]
    return (heads + 2 * config["num_key_value_heads"]) * config["hidden_size"] // heads


def phi3_weights(config):
    width, inner, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    weights = _Weights(biases=False)
    weights.normal("model.embed_tokens.weight", (vocabulary, width), 1)
    for layer in (f"model.layers.{index}" for index in range(config["num_hidden_layers"])):
        weights.norm(f"{layer}.input_layernorm", width)
        weights.linear(f"{layer}.self_attn.qkv_proj", _fused_rows(config), width)
        weights.linear(f"{layer}.self_attn.o_proj", width, width)
        weights.norm(f"{layer}.post_attention_layernorm", width)
        weights.linear(f"{layer}.mlp.gate_up_proj", 2 * inner, width)
        weights.linear(f"{layer}.mlp.down_proj", width, inner)
    weights.norm("model.norm", width)
    weights.linear("lm_head", vocabulary, width)
    return weights


def phi3_small_weights(config):
    """The gains undo the mup multipliers, and carry some of gegelu's inputs past its limit."""
    width, inner = config["hidden_size"], config["ff_intermediate_size"]
    weights = _Weights(biases=True)
    weights.normal("model.embed_tokens.weight", (config["vocab_size"], width), 0.1)
    for layer in (f"model.layers.{index}" for index in range(config["num_hidden_layers"])):
        weights.norm(f"{layer}.input_layernorm", width)
        weights.linear(f"{layer}.self_attn.query_key_value", _fused_rows(config), width, gain=2.5)
        weights.linear(f"{layer}.self_attn.dense", width, width, gain=0.7)
        weights.norm(f"{layer}.post_attention_layernorm", width)
        weights.linear(f"{layer}.mlp.up_proj", 2 * inner, width, gain=10)
        weights.linear(f"{layer}.mlp.down_proj", width, inner, gain=1 / 70)
    weights.norm("model.final_layernorm", width, gain=120 / width**0.5)
    return weights

"""Experts that are configured or stored wrongly, and architectures that do not run, get one clear line."""

import json

import pytest
from safetensors.torch import load_file
from support import decoders
from support.command import failure_of, tenon
from support.quantized_checkpoints import edit_config, save

LAYER = "model.layers.1"


@pytest.mark.parametrize(
    ("family", "changes", "words"),
    [
        ("mixtral", {"num_experts_per_tok": 8}, ["num_experts_per_tok", "8", "7"]),
        ("mixtral", {"num_experts_per_tok": 0}, ["num_experts_per_tok is 0"]),
        ("gpt-oss", {"num_local_experts": 0}, ["num_local_experts is 0"]),
        ("gemma4-moe", {"top_k_experts": 8}, ["top_k_experts", "8", "7"]),
        ("qwen3-moe", {"decoder_sparse_step": 0}, ["decoder_sparse_step is 0"]),
        ("glm4-moe", {"n_group": 5}, ["n_group", "5", "12"]),
        ("glm4-moe", {"topk_group": 5}, ["topk_group", "5", "4"]),
        ("glm4-moe", {"topk_group": 1, "num_experts_per_tok": 4}, ["topk_group is 1", "4 experts"]),
        ("gpt-oss", {"layer_types": [decoders.FULL]}, ["layer_types"]),
        ("gemma3", {"layer_types": ["linear_attention"] * 3}, ["linear_attention"]),
        ("gemma4-e2b", {"num_kv_shared_layers": 5}, ["num_kv_shared_layers"]),
    ],
)
def test_bad_configuration(tmp_path, family, changes, words):
    decoders.config_of(family).save_pretrained(tmp_path)
    edit_config(tmp_path, **changes)
    message = failure_of(tenon("plan", tmp_path), status=2).replace(str(tmp_path), "")
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("family", "name", "damage", "words"),
    [
        ("qwen3-moe", "mlp.experts.6.up_proj.weight", lambda _: None, "lack"),
        ("mixtral", "block_sparse_moe.experts.0.w1.weight", lambda _: None, "lack"),
        ("mixtral", "block_sparse_moe.experts.3.w2.weight", lambda t: t.T, "has shape [44, 72]"),
        ("granite-moe", "block_sparse_moe.input_linear.weight", lambda t: t[1:], "lack"),
        ("granite-moe", "block_sparse_moe.output_linear.weight", lambda t: t.repeat(2, 1, 1), "holds"),
        ("gemma4-moe", "experts.down_proj", lambda t: t.flatten(0, 1), "has shape [504, 44]"),
        ("gpt-oss", "mlp.experts.gate_up_proj", lambda t: t.mT, "has shape [72, 88]"),
        ("gpt-oss", "mlp.experts.down_proj_bias", lambda t: t[0], "has shape [72]"),
        ("gpt-oss", "self_attn.sinks", lambda _: None, "lack"),
    ],
)
def test_bad_tensor(tmp_path, family, name, damage, words):
    good = decoders.write(tmp_path / "good", decoders.random_model(family))
    tensors, name = load_file(good / "model.safetensors"), f"{LAYER}.{name}"
    bad = save(good, tmp_path / "bad", tensors | {name: damage(tensors[name])})
    message = failure_of(tenon("serve", bad, "--port", 0, "--skip-tokenizer-init", timeout=30))
    # One expert's part of a stack is named as it would be if it were stored singly.
    assert (name if tensors[name].dim() < 3 else LAYER) in message and words in message


@pytest.mark.parametrize(
    ("name", "model_type", "nearest"),
    [
        ("Gemma3nForCausalLM", "gemma3n_text", "Gemma3ForCausalLM"),
        ("Qwen2MoeForCausalLM", "qwen2_moe", "Qwen3MoeForCausalLM"),
        ("GraniteMoeHybridForCausalLM", "granitemoehybrid", "GraniteMoeForCausalLM"),
        ("Glm4MoeLiteForCausalLM", "glm4_moe_lite", "Glm4MoeForCausalLM"),
    ],
)
def test_an_unsupported_architecture_is_refused_by_name(tmp_path, name, model_type, nearest):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": [name], "model_type": model_type}))
    message = failure_of(tenon("plan", tmp_path), status=2)
    assert name in message and f"nearest that it runs is {nearest}," in message

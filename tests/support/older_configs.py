"""config.json as earlier releases of transformers wrote it, which is how most models are published."""

import json


def _respell_gemma4(config):
    layer, *_ = config.pop("per_layer_config").values()
    config["global_head_dim"] = layer["head_dim"]
    config["num_global_key_value_heads"] = layer.get("num_key_value_heads")


def _respell_as_transformers_4(config):
    config["torch_dtype"] = config.pop("dtype")
    if "linear_attention" in (types := config.pop("layer_types", None) or []):
        config["full_attention_interval"] = types.index("full_attention") + 1
    if config["model_type"] == "qwen3_moe" and "num_local_experts" in config:
        config["num_experts"] = config.pop("num_local_experts")
    if rope := config.pop("rope_parameters", None):
        key = "type"
        if "sliding_attention" in rope:  # Gemma 3 came after that key was renamed.
            config["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
            rope, key = rope["full_attention"], "rope_type"
        config["rope_theta"] = rope.pop("rope_theta")
        rope[key] = rope.pop("rope_type")
        config["rope_scaling"] = None if rope[key] == "default" else rope


def respell(folder):
    config = json.loads((folder / "config.json").read_text())
    (_respell_gemma4 if config["model_type"] == "gemma4_text" else _respell_as_transformers_4)(config)
    (folder / "config.json").write_text(json.dumps(config))

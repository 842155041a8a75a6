"""Small random checkpoints of the models with experts, or with layers of several kinds."""

import copy

import torch
import transformers

from support import oracle  # noqa: F401  It quietens transformers, and gives torch one thread.
from support.phi3_checkpoints import VOCABULARY

WINDOW = 37
WINDOWED, FULL = "sliding_attention", "full_attention"
# No width is a multiple of 16, and few counts of ranks divide the heads or the experts' width.
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "max_position_embeddings": 512,
}
EXPERTS = {"num_local_experts": 7, "num_experts_per_tok": 3, "intermediate_size": 44}
QWEN3_MOE = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 44}
GRANITE = {
    "head_dim": 12,
    "embedding_multiplier": 5.0,
    "residual_multiplier": 0.6,
    "attention_multiplier": 0.2,
    "logits_scaling": 0.8,
    "tie_word_embeddings": True,
}
GLM4_MOE = {"n_routed_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 44}
GEMMA = {"sliding_window": WINDOW, "query_pre_attn_scalar": 19}
GEMMA4 = {
    "sliding_window": WINDOW,
    "layer_types": [WINDOWED, WINDOWED, FULL],
    "global_head_dim": 40,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 4.0,
}

# Three value heads share a key head, so most counts of ranks cut a group.
RECURRENT = {
    "num_hidden_layers": 4,
    "full_attention_interval": 3,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 20,
    "head_dim": 32,
}
RECURRENT_MOE = RECURRENT | QWEN3_MOE | {"shared_expert_intermediate_size": 40}
THREE_AXES = {"rope_type": "default", "rope_theta": 900.0, "mrope_section": [2, 1, 1]}

# A family's model type, and where it differs from SHAPE. Caps and limits are low enough to be reached.
FAMILIES = {
    "mixtral": ("mixtral", EXPERTS),
    "mixtral-window-one-expert": ("mixtral", EXPERTS | {"sliding_window": WINDOW, "num_experts_per_tok": 1}),
    "qwen3-moe": ("qwen3_moe", QWEN3_MOE | {"norm_topk_prob": True}),
    "qwen3-moe-some-dense": (
        "qwen3_moe",
        QWEN3_MOE | {"num_hidden_layers": 6, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
    ),
    "qwen3.5": ("qwen3_5_text", RECURRENT | {"rope_parameters": THREE_AXES, "tie_word_embeddings": True}),
    "qwen3.5-moe": (
        "qwen3_5_moe_text",
        RECURRENT_MOE | {"rope_parameters": THREE_AXES, "attention_bias": True},
    ),
    "qwen3-next": (
        "qwen3_next",
        RECURRENT_MOE | {"mlp_only_layers": [1], "norm_topk_prob": False, "linear_conv_kernel_dim": 3},
    ),
    "granite": ("granite", GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "granite-moe": ("granitemoe", GRANITE | EXPERTS),
    "glm4-moe": (
        "glm4_moe",
        GLM4_MOE
        | {"n_group": 4, "topk_group": 2, "n_shared_experts": 2, "routed_scaling_factor": 2.5}
        | {"use_qk_norm": True, "attention_bias": True},
    ),
    "glm4-moe-plain": ("glm4_moe", GLM4_MOE | {"norm_topk_prob": False, "first_k_dense_replace": 2}),
    "gpt-oss": ("gpt_oss", EXPERTS | {"sliding_window": WINDOW, "max_position_embeddings": 131072}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0}),
    "gemma3": (
        "gemma3_text",
        GEMMA
        | {
            "sliding_window_pattern": 2,
            "rope_parameters": {
                WINDOWED: {"rope_type": "default", "rope_theta": 300.0},
                FULL: {"rope_type": "linear", "factor": 8.0, "rope_theta": 7000.0},
            },
        },
    ),
    "gemma4": (
        "gemma4_text",
        GEMMA4 | {"attention_k_eq_v": True, "global_head_dim": 512, "num_global_key_value_heads": 1},
    ),
    "gemma4-moe": (
        "gemma4_text",
        GEMMA4
        | {"enable_moe_block": True, "num_experts": 7, "top_k_experts": 3, "moe_intermediate_size": 44}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 3},
    ),
    "gemma4-e2b": (
        "gemma4_text",
        GEMMA4
        | {"num_hidden_layers": 6, "layer_types": [WINDOWED, FULL, WINDOWED, WINDOWED, WINDOWED, FULL]}
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
        | {"hidden_size_per_layer_input": 16, "vocab_size_per_layer_input": VOCABULARY},
    ),
}


def config_of(family, **changes):
    model_type, settings = FAMILIES[family]
    return transformers.AutoConfig.for_model(model_type, **copy.deepcopy(SHAPE | settings | changes))


def mean_and_deviation(config, name, tensor):
    if name.endswith("embed_tokens.weight") and not config.tie_word_embeddings:
        return 0, 1
    if name.endswith("sinks"):
        return 3, 2  # Enough to take a share of the softmax from hundreds of keys.
    if name.endswith("A_log"):
        return -2, 2  # Some heads forget at once, and some remember hundreds of tokens.
    if name.endswith("bias"):
        return 0, 0.3
    if config.model_type == "gpt_oss" and tensor.dim() == 3:
        # Inputs come first. Gates and ups pass their limit of 7.
        return 0, (4 if name.endswith("gate_up_proj") else 0.2) / tensor.shape[1] ** 0.5
    if name.endswith("router.proj.weight"):
        return 0, 1.5  # Its input has unit length.
    if tensor.dim() > 1:
        return 0, 1.5 / tensor.shape[-1] ** 0.5
    if config.model_type == "gemma4_text" and name.endswith("q_norm.weight"):
        scale = 1.5 / len(tensor) ** 0.5  # Nothing else scales the scores.
        return scale, 0.3 * scale
    adds_one = config.model_type.startswith(("gemma2", "gemma3", "qwen3_5", "qwen3_next"))
    return (0 if adds_one and "linear_attn" not in name else 1), 0.3


@torch.no_grad()
def random_model(family, **changes):
    """Every stored tensor is random: norms, biases, sinks and scalars too."""
    torch.manual_seed(0)
    config = config_of(family, **changes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, tensor in model.state_dict().items():
        tensor.normal_(*mean_and_deviation(config, name, tensor))
    return model


@torch.no_grad()
def route_by_token(model):
    """Gives routing margins that no rounding can cross, for Mixtral, Qwen3 MoE and gpt-oss.

    The first channels of a token's embedding rank the experts, each router reads them in an order of its own,
    and the layers add almost nothing to them.
    """
    count = model.config.num_experts
    for name, tensor in model.state_dict().items():
        if name.endswith("embed_tokens.weight"):
            tensor[:, :count] = torch.rand(len(tensor), count).argsort() * 0.5 - (count - 1) / 4
        elif name.endswith(("gate.weight", "router.weight")):
            tensor.zero_()[:, :count] = torch.eye(count)[torch.randperm(count)]
        elif name.endswith("post_attention_layernorm.weight"):
            tensor[:count] = 1
        elif name.endswith("router.bias"):
            tensor /= 32
        elif "o_proj" in name or "down_proj" in name:
            outputs_last = name.endswith("bias") or (
                model.config.model_type == "gpt_oss" and tensor.dim() == 3
            )
            tensor.narrow(-1 if outputs_last else -2, 0, count).div_(128)
    return model


def write(folder, model, dtype=torch.float32, published=True):
    """Unless `published`, tensors have the names that transformers holds them by, and experts are in 3-D."""
    model.to(dtype).save_pretrained(folder, save_original_format=published)
    return folder

"""Small random checkpoints of Qwen's vision-language models, saved with their processors.

A patch is 2 pixels on a side, so a token is 4. The largest image has more patches than four attention
segments, and fills several blocks of the encoder cache. Qwen2.5-VL's windows are 3 tokens on a side.
"""

import torch
import transformers

from support.media_checkpoints import COLOURS, randomise, train_tokenizer

START, END, IMAGE, VIDEO = "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"
TOKEN_SIDE, MOST_TOKENS = 4, 150
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {% for part in message.content %}"
    "{% if part.type == 'image' %}" + START + IMAGE + END + "{% elif part.type == 'video' %}"
    f"{START}{VIDEO}{END}"
    "{% else %}{{ part.text }}{% endif %}{% endfor %}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)

_WIDTH = 60
_TEXT = {
    "hidden_size": _WIDTH,
    "intermediate_size": 75,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "max_position_embeddings": 32768,
    # A low base, so that every pair turns far enough for a wrong axis to show.
    "rope_parameters": {"rope_type": "default", "rope_theta": 50.0, "mrope_section": [5, 4, 3]},
}
_EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
_RECURRENT = {
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "head_dim": 48,
    "rope_parameters": _TEXT["rope_parameters"] | {"partial_rotary_factor": 0.5},
}
_TOWER = {
    "depth": 4,
    "hidden_size": 60,
    "num_heads": 5,
    "intermediate_size": 70,
    "patch_size": 2,
    "out_hidden_size": _WIDTH,
}
_WINDOWS = {"window_size": 3 * TOKEN_SIDE, "fullatt_block_indexes": [1], "tokens_per_second": 2}
_TABLE = {"num_position_embeddings": 49}
_DEEPSTACK = _TABLE | {"deepstack_visual_indexes": [0, 1, 3]}

# For each, its configuration's class, and what it adds to the language model and to the tower.
FAMILIES = {
    "qwen2.5-vl": (
        "Qwen2_5_VLConfig",
        {"hidden_size": 96, "head_dim": None},
        _WINDOWS | {"out_hidden_size": 96},
    ),
    "qwen3-vl": ("Qwen3VLConfig", {}, _DEEPSTACK),
    "qwen3-vl-moe": ("Qwen3VLMoeConfig", _EXPERTS | {"tie_word_embeddings": False}, _DEEPSTACK),
    "qwen3.5": ("Qwen3_5Config", _RECURRENT, _TABLE),
    "qwen3.5-moe": (
        "Qwen3_5MoeConfig",
        _RECURRENT | _EXPERTS | {"shared_expert_intermediate_size": 27},
        _TABLE,
    ),
}


def _processor(family, tokenizer):
    cell = TOKEN_SIDE**2
    image = COLOURS | {"patch_size": 2, "size": {"shortest_edge": cell, "longest_edge": MOST_TOKENS * cell}}
    if family == "qwen2.5-vl":
        whole, video = transformers.Qwen2_5_VLProcessor, transformers.Qwen2VLVideoProcessor(**image)
    else:
        # These count the pixels of all the frames.
        size = {"shortest_edge": 2 * cell, "longest_edge": 2 * MOST_TOKENS * cell}
        whole, video = (
            transformers.Qwen3VLProcessor,
            transformers.Qwen3VLVideoProcessor(**image | {"size": size}),
        )
    return whole(transformers.Qwen2VLImageProcessorPil(**image), tokenizer, video, chat_template=TEMPLATE)


@torch.no_grad()
def write(family, folder, text_changes=(), tower_changes=()):
    """Returns `folder`."""
    tokenizer = train_tokenizer(START, END, IMAGE, VIDEO)
    tokenizer.backend_tokenizer.post_processor = None  # Qwen has no start token.
    kind, text, tower = FAMILIES[family]
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    text = _TEXT | ids | {"vocab_size": len(tokenizer)} | text | dict(text_changes)
    markers = {"vision_start": START, "vision_end": END, "image": IMAGE, "video": VIDEO}
    config = getattr(transformers, kind)(
        text_config={key: value for key, value in text.items() if value is not None},
        vision_config=_TOWER | tower | dict(tower_changes),
        **{f"{name}_token_id": tokenizer.convert_tokens_to_ids(token) for name, token in markers.items()},
    )
    model = randomise(transformers.AutoModelForImageTextToText.from_config(config))
    for name, parameter in model.named_parameters():
        if ".experts." in name:
            parameter.normal_(0, 1.3 / parameter.shape[-1] ** 0.5)
        elif family.startswith("qwen3.5") and "visual" not in name and name.endswith("norm.weight"):
            parameter.sub_(int("linear_attn" not in name))  # These norms add one.
    model.save_pretrained(folder)
    _processor(family, tokenizer).save_pretrained(folder)
    return folder

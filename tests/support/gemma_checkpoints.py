"""Small random checkpoints of Gemma 3 and Gemma 4 with their image towers, saved with their processors.

An image takes more positions than the decoder's window, and more patches than an attention segment.
"""

import torch
import transformers

from support import decoders
from support.media_checkpoints import chat_template, train_tokenizer

GEMMA3_TOKENS, GEMMA4_TOKENS = 49, 70
START, SOFT, END = "<start_of_image>", "<image_soft_token>", "<end_of_image>"
# For the sound and video that these checkpoints lack.
OTHER_TOKENS = {"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"}
VIDEO = "<|video|>"


def _tokenizer():
    tokenizer = train_tokenizer(START, SOFT, END, VIDEO, *OTHER_TOKENS.values())
    # As in Gemma's vocabulary, each run of line breaks is one token.
    tokenizer.add_tokens(["\n" * count for count in range(2, 6)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer,
        extra_special_tokens={"boi_token": START, "image_token": SOFT, "eoi_token": END} | OTHER_TOKENS,
        **tokenizer.special_tokens_map,
    )


def _text_config(family, tokenizer, **changes):
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    return decoders.config_of(
        family, vocab_size=len(tokenizer), max_position_embeddings=32768, **ids | changes
    )


def _mean_and_deviation(model, name, tensor):
    if name.endswith(("_min", "_max")):
        return (1.2 if name.endswith("_max") else -1.2), 0.2  # Near enough to be reached.
    if "position_embedding" in name:
        return 0, 0.5
    if name.endswith("patch_embedding.weight"):
        return 0, 1.5 / tensor[0].numel() ** 0.5
    if name.endswith("std_bias"):
        return 0, 3
    if model.config.model_type == "gemma3" and "vision_tower" in name and name.endswith("weight"):
        return (1, 0.3) if tensor.dim() == 1 else (0, 1.3 / tensor.shape[-1] ** 0.5)
    return decoders.mean_and_deviation(model.config.text_config, name, tensor)


@torch.no_grad()
def _save(folder, config, processor):
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for name, tensor in model.state_dict().items():
        tensor.normal_(*_mean_and_deviation(model, name, tensor))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def write_gemma3(folder):
    """14 x 14 patches are pooled to 7 x 7."""
    tokenizer = _tokenizer()
    config = transformers.Gemma3Config(
        text_config=_text_config("gemma3", tokenizer),
        vision_config={
            "hidden_size": 50,
            "intermediate_size": 70,
            "num_hidden_layers": 2,
            "num_attention_heads": 5,
            "image_size": 42,
            "patch_size": 3,
            "vision_use_head": False,
        },
        mm_tokens_per_image=GEMMA3_TOKENS,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
    )
    processor = transformers.Gemma3Processor(
        transformers.Gemma3ImageProcessorPil(size={"height": 42, "width": 42}),
        tokenizer,
        chat_template=chat_template("{{ bos_token }}", START),
        image_seq_length=GEMMA3_TOKENS,
    )
    return _save(folder, config, processor)


def _write_gemma4(folder, tokenizer, text_config, **vision_changes):
    """The plan has room for twice the tokens that the processor makes of an image."""
    vision = {
        "hidden_size": 50,
        "intermediate_size": 70,
        "num_hidden_layers": 2,
        "num_attention_heads": 5,
        "num_key_value_heads": 5,
        "head_dim": 12,
        "patch_size": 2,
        "position_embedding_size": 3 * 2 * GEMMA4_TOKENS,
    }
    config = transformers.Gemma4Config(
        text_config=text_config,
        vision_config=vision | vision_changes,
        vision_soft_tokens_per_image=2 * GEMMA4_TOKENS,
        boi_token_id=tokenizer.boi_token_id,
        eoi_token_id=tokenizer.eoi_token_id,
        image_token_id=tokenizer.image_token_id,
    )
    processor = transformers.Gemma4Processor(
        transformers.Gemma4AudioFeatureExtractor(),
        transformers.Gemma4ImageProcessorPil(patch_size=2, max_soft_tokens=GEMMA4_TOKENS),
        tokenizer,
        transformers.Gemma4VideoProcessor(),
        chat_template=chat_template("{{ bos_token }}", SOFT),
    )
    return _save(folder, config, processor)


def write_gemma4(folder):
    """Like the larger models: the tokens of an image attend to one another, and features are standardized."""
    tokenizer = _tokenizer()
    text = _text_config("gemma4", tokenizer, use_bidirectional_attention="vision", global_head_dim=40)
    return _write_gemma4(folder, tokenizer, text, standardize=True)


def write_gemma4_e2b(folder):
    """Clipped projections in the tower; inputs for each layer and shared KV caches in the decoder."""
    tokenizer = _tokenizer()
    text = _text_config("gemma4-e2b", tokenizer, vocab_size_per_layer_input=len(tokenizer))
    return _write_gemma4(folder, tokenizer, text, use_clipped_linears=True)


WRITERS = {"gemma3": write_gemma3, "gemma4": write_gemma4, "gemma4-e2b": write_gemma4_e2b}

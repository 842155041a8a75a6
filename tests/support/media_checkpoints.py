"""Small random vision and audio checkpoints, saved by transformers with their processors.

Each `write_*` takes a folder and returns it. Sizes are awkward on purpose: head counts do not divide by 3 or
4, widths are not multiples of 16, and a piece has more than the 128 positions of an attention segment.
"""

import json
import shutil

import safetensors.torch
import tokenizers
import torch
import transformers

from support.prompts import PROMPTS

torch.set_num_threads(1)
transformers.logging.disable_progress_bar()

BOS, EOS, PAD = "<|begin_of_text|>", "<|eot_id|>", "<|pad|>"
# The side of a picture that needs no resizing. Idefics3 first scales the longer side to two crops.
LLAVA_SIDE, MLLAMA_TILE, IDEFICS3_CROP = 36, 24, 48
LLAVA_TOKENS, IDEFICS3_TOKENS = 144, 16
# Ultravox's pieces, in samples: 3.2 s, which is 160 positions and 20 tokens.
ULTRAVOX_PIECE = 51_200

TEXT = {
    "hidden_size": 60,
    "intermediate_size": 75,
    "num_hidden_layers": 3,
    "num_attention_heads": 10,
    "num_key_value_heads": 5,
    # So long that a request can be left running for as long as a test needs.
    "max_position_embeddings": 32768,
    "rms_norm_eps": 1e-5,
}
COLOURS = {"image_mean": [0.48, 0.45, 0.40], "image_std": [0.26, 0.25, 0.28]}


def chat_template(start, image):
    return (
        start + "{% for message in messages %}{{ message.role }}: "
        "{% for part in message.content %}"
        "{% if part.type == 'image' %}" + image + "{% else %}{{ part.text }}{% endif %}"
        "{% endfor %}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )


# Like Llama's, which Ultravox keeps, it knows only strings.
TEXT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role + ': ' + message.content + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


def train_tokenizer(*extra_tokens):
    """Byte-level BPE that adds a start token. `extra_tokens` take the last ids."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=330, initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(PROMPTS, trainer)
    tokenizer.add_special_tokens([BOS, EOS, PAD, *extra_tokens])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single=f"{BOS} $A", special_tokens=[(BOS, tokenizer.token_to_id(BOS))]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=BOS, eos_token=EOS, pad_token=PAD
    )


def _text_config(tokenizer, **changes):
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    return TEXT | ids | {"vocab_size": len(tokenizer)} | changes


@torch.no_grad()
def randomise(model):
    """Leaves no norm at one, no bias at zero, and no gate shut or wide open."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if name.endswith("gate"):
            parameter.uniform_(0.4, 1.2).mul_(torch.randn(1).sign())
        elif "embed" in name and "patch" not in name:
            parameter.normal_(0, 0.5)
        elif parameter.dim() > 1:
            parameter.normal_(0, 1.3 / parameter[0].numel() ** 0.5)
        elif name.endswith("bias"):
            parameter.normal_(0, 0.1)
        else:
            parameter.normal_(1, 0.3)
    return model


def _save(folder, model, processor):
    randomise(model).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def write_llava(folder, **changes):
    """`changes` are LlavaConfig's. As in LLaVA-1.5, the start token comes from the tokenizer."""
    tokenizer = train_tokenizer("<image>")
    config = transformers.LlavaConfig(
        # As in LLaVA-1.5, the matrices have more rows than the tokenizer has tokens.
        text_config=transformers.LlamaConfig(**_text_config(tokenizer, vocab_size=len(tokenizer) + 7)),
        vision_config=transformers.CLIPVisionConfig(
            hidden_size=50,
            intermediate_size=70,
            num_hidden_layers=3,
            num_attention_heads=5,
            image_size=LLAVA_SIDE,
            patch_size=3,
        ),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        image_seq_length=LLAVA_TOKENS + (changes.get("vision_feature_select_strategy") == "full"),
        **changes,
    )
    processor = transformers.LlavaProcessor(
        transformers.CLIPImageProcessorPil(
            size={"shortest_edge": LLAVA_SIDE},
            crop_size={"height": LLAVA_SIDE, "width": LLAVA_SIDE},
            **COLOURS,
        ),
        tokenizer,
        patch_size=3,
        vision_feature_select_strategy=config.vision_feature_select_strategy,
        num_additional_image_tokens=1,
        chat_template=chat_template("", "<image>"),
    )
    return _save(folder, transformers.LlavaForConditionalGeneration(config), processor)


def write_mllama(folder, **vision_changes):
    """A tile has 37 positions, padded to 40. The image token is the first id without a logit."""
    tokenizer = train_tokenizer("<|python_tag|>", "<|image|>")
    image_token = tokenizer.convert_tokens_to_ids("<|image|>")
    vision = {
        "hidden_size": 70,
        "intermediate_size": 45,
        "num_hidden_layers": 4,
        "num_global_layers": 2,
        "attention_heads": 7,
        "image_size": MLLAMA_TILE,
        "patch_size": 4,
        "intermediate_layers_indices": [0, 2],
    } | vision_changes
    features = vision["hidden_size"] * (1 + len(vision["intermediate_layers_indices"]))
    config = transformers.MllamaConfig(
        text_config=_text_config(
            tokenizer, vocab_size=image_token, num_hidden_layers=5, cross_attention_layers=[1, 3]
        ),
        vision_config=vision | {"vision_output_dim": features},
        image_token_index=image_token,
    )
    processor = transformers.MllamaProcessor(
        transformers.MllamaImageProcessorPil(
            size={"height": MLLAMA_TILE, "width": MLLAMA_TILE}, max_image_tiles=4, **COLOURS
        ),
        tokenizer,
        chat_template=chat_template("{{ bos_token }}", "<|image|>"),
    )
    return _save(folder, transformers.MllamaForConditionalGeneration(config), processor)


def write_idefics3(folder):
    """A crop has 144 patches, which shuffle into 16 tokens. Its two heads have size 80."""
    grid = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    markers = ["<global-img>", "<fake_token_around_image>", "<image>", "<end_of_utterance>"]
    tokenizer = train_tokenizer(*grid, *markers)
    config = transformers.Idefics3Config(
        text_config=transformers.LlamaConfig(**_text_config(tokenizer)),
        vision_config={
            "hidden_size": 160,
            "intermediate_size": 45,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "image_size": IDEFICS3_CROP,
            "patch_size": 4,
        },
        scale_factor=3,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
    )
    processor = transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessorPil(
            size={"longest_edge": 2 * IDEFICS3_CROP}, max_image_size={"longest_edge": IDEFICS3_CROP}
        ),
        tokenizer,
        image_seq_len=IDEFICS3_TOKENS,
        chat_template=chat_template("{{ bos_token }}", "<image>"),
    )
    return _save(folder, transformers.Idefics3ForConditionalGeneration(config), processor)


def _projector(audio_width, width, text_width, ln_mid):
    projector = torch.nn.Module()
    projector.ln_pre = torch.nn.RMSNorm(8 * audio_width)
    projector.linear_1 = torch.nn.Linear(8 * audio_width, width, bias=False)
    projector.linear_2 = torch.nn.Linear(width // 2, text_width, bias=False)
    if ln_mid:
        projector.ln_mid = torch.nn.RMSNorm(width // 2)
    else:
        projector.ln_post = torch.nn.RMSNorm(text_width)
    return projector


def write_ultravox(
    folder, ln_mid=False, piece_samples=ULTRAVOX_PIECE, text_model_id=None, audio_model_id=None
):
    """With an id, that part is saved beside `folder`, in `llama` or `whisper`, and config.json names it.

    The weights are the same in every layout.
    """
    tokenizer = train_tokenizer("<|reserved_special_token_0|>")
    tokenizer.chat_template = TEXT_TEMPLATE
    llama = randomise(transformers.LlamaForCausalLM(transformers.LlamaConfig(**_text_config(tokenizer))))
    whisper_config = transformers.WhisperConfig(
        d_model=50,
        encoder_layers=2,
        encoder_attention_heads=5,
        encoder_ffn_dim=70,
        max_source_positions=piece_samples // 320,
        decoder_layers=1,
        decoder_attention_heads=2,
        decoder_ffn_dim=8,
        max_target_positions=8,
        vocab_size=8,
        begin_suppress_tokens=None,
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0),
    )
    whisper = randomise(transformers.WhisperForConditionalGeneration(whisper_config))
    config = {
        "architectures": ["UltravoxModel"],
        "model_type": "ultravox",
        "hidden_size": 86,
        "stack_factor": 8,
        "projector_act": "swiglu",
        "vocab_size": len(tokenizer),
        "torch_dtype": "float32",
        "text_model_id": text_model_id and str(text_model_id),
        "audio_model_id": audio_model_id and str(audio_model_id),
    }
    # v0.4's index is an ordinary token that it never used. Later ones are one past the embedding table.
    config |= {"projector_ln_mid": True, "audio_token_index": len(tokenizer)} if ln_mid else {}
    config.setdefault("audio_token_index", tokenizer.convert_tokens_to_ids("e"))

    parts = {"multi_modal_projector": randomise(_projector(50, 86, TEXT["hidden_size"], ln_mid))}
    if text_model_id:
        llama.save_pretrained(folder.parent / "llama")
    else:
        parts["language_model"] = llama
        config["text_config"] = llama.config.to_dict() | {"architectures": ["LlamaForCausalLM"]}
    if audio_model_id:
        whisper.save_pretrained(folder.parent / "whisper")
        transformers.WhisperFeatureExtractor().save_pretrained(folder.parent / "whisper")
    else:
        parts["audio_tower"] = whisper.model.encoder
        config["audio_config"] = whisper_config.to_dict()

    tokenizer.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    safetensors.torch.save_file(torch.nn.ModuleDict(parts).state_dict(), folder / "model.safetensors")
    return folder


def copy_with(source, folder, rename=lambda name: name, **changes):
    """A copy whose tensors are renamed, or dropped if `rename` gives None.

    `changes` go into config.json, where a dictionary is merged with the one that it meets.
    """
    shutil.copytree(source, folder, dirs_exist_ok=True)
    tensors = safetensors.torch.load_file(source / "model.safetensors")
    renamed = {rename(name): value for name, value in tensors.items() if rename(name)}
    safetensors.torch.save_file(renamed, folder / "model.safetensors")
    config = json.loads((source / "config.json").read_text())
    for key, value in changes.items():
        config[key] = config[key] | value if isinstance(value, dict) else value
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def respell(prefixes):
    """For `copy_with`: replaces the first of `prefixes` with which a name begins."""

    def rename(name):
        old = next(prefix for prefix in prefixes if name.startswith(prefix))
        return prefixes[old] + name.removeprefix(old)

    return rename


WRITERS = {
    "llava": write_llava,
    "mllama": write_mllama,
    "idefics3": write_idefics3,
    "ultravox": write_ultravox,
}

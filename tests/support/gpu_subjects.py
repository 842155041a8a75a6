"""Small random checkpoints with 16-bit weights, and how closely a GPU must follow transformers on them.

The truth is the reference in float32, on the same weights. The yardstick is that same reference run in 16
bits: a back end that rounds no more than it must is no further from the truth than that.
"""

import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers

from support import decoders, gemma_checkpoints, media_oracle, oracle, phi3_checkpoints, phi3_small, qwen_vl
from support import media_checkpoints as checkpoints
from support.pictures import clip, picture
from support.prompts import PROMPTS
from support.ultravox import UltravoxReference

# Both errors are samples of rounding noise, so neither bounds the other exactly. A root mean square over
# hundreds of numbers varies little from sample to sample, and a maximum more.
RMS_FACTOR, MAX_FACTOR = 1.5, 2.5
# A cache of 2,048 tokens keeps start-up short on a large card.
FLAGS = [
    *("--max-model-len", 1024, "--num-gpu-blocks-override", 128, "--max-num-seqs", media_oracle.SEATS),
    *("--max-num-batched-tokens", 512, "--enable-prompt-tokens-details", "--server-dev-mode"),
]

# Five KV heads leave a remainder on 3 ranks, and no width is a multiple of a tile's.
SHAPE = {
    "hidden_size": 70,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 10,
    "num_key_value_heads": 5,
    "max_position_embeddings": 1024,
}
LONGROPE = {"rope_type": "longrope", "rope_theta": 500.0} | phi3_checkpoints.rope_factors(96)
TEXT_CONFIGS = {
    "llama": (transformers.LlamaConfig, SHAPE | {"head_dim": 64}),
    "mistral": (transformers.MistralConfig, SHAPE | {"head_dim": 128, "sliding_window": 37}),
    "qwen2": (transformers.Qwen2Config, SHAPE | {"hidden_size": 120, "tie_word_embeddings": True}),
    "qwen3": (transformers.Qwen3Config, SHAPE | {"head_dim": 24, "num_key_value_heads": 1}),
    "gpt2": (transformers.GPT2Config, {"n_embd": 60, "n_layer": 2, "n_head": 3, "n_positions": 1024}),
    "phi3": (
        transformers.Phi3Config,
        SHAPE
        | {"hidden_size": 192, "num_attention_heads": 2, "num_key_value_heads": 2}
        # Every prompt is longer, so transformers too takes the long factors.
        | {"original_max_position_embeddings": 4, "rope_parameters": LONGROPE},
    ),
}
# In 16 bits a near tie between experts may fall the other way. So a token's embedding alone chooses these
# families' experts, by clear margins, and in the other families every token takes them all.
ROUTED_BY_TOKEN = ["mixtral", "qwen3-moe", "gpt-oss"]
# In 16 bits, transformers needs experts whose width is a multiple of 8.
WIDTH, MOE_WIDTH = {"intermediate_size": 40}, {"moe_intermediate_size": 40}
DECODERS = {
    **{family: {} for family in ["qwen3.5", "granite", "gemma2", "gemma3", "gemma4", "gemma4-e2b"]},
    "mixtral": WIDTH,
    "qwen3-moe": MOE_WIDTH,
    "gpt-oss": WIDTH,
    "granite-moe": WIDTH | {"num_local_experts": 3},
    "glm4-moe-plain": MOE_WIDTH | {"n_routed_experts": 3},
    "gemma4-moe": MOE_WIDTH | {"num_experts": 3},
    "qwen3.5-moe": MOE_WIDTH | {"num_experts": 3},
    "qwen3-next": MOE_WIDTH | {"num_experts": 3},
}
TEXT_FAMILIES = [*TEXT_CONFIGS, "phi3-small", *DECODERS]
GEMMAS_WITH_IMAGES = {f"{family}-images": write for family, write in gemma_checkpoints.WRITERS.items()}
QWENS_WITH_IMAGES = {
    f"{f}-images": functools.partial(qwen_vl.write, f) for f in ["qwen3-vl", "qwen2.5-vl", "qwen3.5"]
}
# Quantized checkpoints pack whole words.
TEXT_CONFIGS["aligned"] = (
    transformers.LlamaConfig,
    SHAPE | {"hidden_size": 96, "intermediate_size": 160, "num_attention_heads": 6, "num_key_value_heads": 3},
)
# Past one segment of attention, and past several of Phi-3-small's shrunken blocks.
TEXT_TURNS = [[PROMPTS[-1][:330]], [PROMPTS[1]], ["A"]]


class TextReference:
    def __init__(self, tokenizer, logprobs_of_ids):
        self._tokenizer, self._logprobs_of_ids = tokenizer, logprobs_of_ids

    def prompt_ids(self, turn):
        chat = [{"role": "user", "content": turn[0]}]
        text = self._tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        return self._tokenizer.encode(text, add_special_tokens=False)

    def logprobs(self, turn, generated):
        return self._logprobs_of_ids(self.prompt_ids(turn) + generated)


@dataclasses.dataclass
class Subject:
    folder: Path
    dtype: str
    turns: list
    # Takes a torch dtype.
    reference: Callable

    def serve(self, bank, *flags, **ranks):
        # Each seat takes a recurrent state.
        has_state = "linear_attention" in (self.folder / "config.json").read_text()
        room = ["--num-gpu-blocks-override", 512] if has_state else []
        return bank.serve(self.folder, *FLAGS, *room, "--dtype", self.dtype, *flags, **ranks)

    def errors(self, turns, answers, narrow=None):
        """Tenon's and the yardstick's, for each log-probability in `answers`."""
        exact, narrow = self.reference(torch.float32), narrow or self.reference(getattr(torch, self.dtype))
        ours, theirs = [], []
        for turn, answer in zip(turns, answers, strict=True):
            assert answer.prompt_ids == exact.prompt_ids(turn)
            truth, yardstick = (r.logprobs(turn, answer.ids) for r in (exact, narrow))
            for position, listed in enumerate(answer.prompt_scores + answer.scores):
                # Llama 3.2 Vision's image token has no logit.
                for token in filter(lambda token: token < truth.shape[1], listed):
                    ours.append(listed[token] - truth[position, token].item())
                    theirs.append((yardstick - truth)[position, token].item())
        return torch.tensor(ours), torch.tensor(theirs)

    def assert_agrees(self, answers):
        assert all(len(a.prompt_scores) == len(a.prompt_ids) - 1 and a.scores for a in answers)
        assert_within(*self.errors(self.turns, answers))


def assert_within(ours, theirs):
    rms = [errors.square().mean().sqrt().item() for errors in (ours, theirs)]
    largest = [errors.abs().max().item() for errors in (ours, theirs)]
    print(f"{len(ours)} errors, Tenon's and transformers': RMS {rms}, largest {largest}")
    assert rms[0] <= RMS_FACTOR * rms[1] and largest[0] <= MAX_FACTOR * largest[1], "beyond the bound"


def _write_decoder(folder, family, **changes):
    changes = DECODERS[family] | changes
    if family == "gemma4-e2b":
        changes["vocab_size_per_layer_input"] = changes["vocab_size"]
    if family != "gpt-oss":
        changes["max_position_embeddings"] = SHAPE["max_position_embeddings"]
    model = decoders.random_model(family, **changes)
    decoders.write(folder, decoders.route_by_token(model) if family in ROUTED_BY_TOKEN else model)


def _write_text(folder, family):
    tokenizer = checkpoints.train_tokenizer()
    tokenizer.chat_template = checkpoints.TEXT_TEMPLATE
    tokenizer.save_pretrained(folder)
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    if family == "phi3-small":
        phi3_small.write_random_model(folder, vocab_size=len(tokenizer))
        return lambda dtype: TextReference(
            tokenizer, functools.partial(phi3_small.logprobs, folder, dtype=dtype)
        )
    if family == "gpt-oss-aligned":
        _write_decoder(
            folder, "gpt-oss", vocab_size=len(tokenizer), hidden_size=96, intermediate_size=64, **ids
        )
    elif family in DECODERS:
        _write_decoder(folder, family, vocab_size=len(tokenizer), **ids)
    else:
        kind, settings = TEXT_CONFIGS[family]
        # A copy, since transformers writes into rope_parameters.
        oracle.write_random_model(
            folder, kind(**json.loads(json.dumps(settings)), **ids, vocab_size=len(tokenizer))
        )
    return lambda dtype: TextReference(
        tokenizer, functools.partial(oracle.logprobs, oracle.load(folder, dtype))
    )


def _pictures(family):
    tile, crop = checkpoints.MLLAMA_TILE, checkpoints.IDEFICS3_CROP
    # None needs resizing by its family's rules but Idefics3's whole view.
    sizes = {
        "llava": [(checkpoints.LLAVA_SIDE,) * 2] * 2,
        "mllama": [(2 * tile, 2 * tile), (tile, tile)],
        "idefics3": [(2 * crop, crop), (crop, 2 * crop)],
    }
    sizes |= dict.fromkeys(GEMMAS_WITH_IMAGES | QWENS_WITH_IMAGES, ((90, 37), (23, 71)))
    return [picture(seed, *size) for seed, size in enumerate(sizes[family])]


def narrow(folder, dtype):
    """Rounds every tensor of a checkpoint, and has its configuration say so."""
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    rounded = {name: value.to(getattr(torch, dtype)) for name, value in tensors.items()}
    safetensors.torch.save_file(rounded, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"dtype": dtype, "torch_dtype": dtype}))


def write_subject(folder, family, dtype):
    if family in [*TEXT_FAMILIES, "aligned", "gpt-oss-aligned"]:
        turns, reference = TEXT_TURNS, _write_text(folder, family)
    elif family == "ultravox":
        checkpoints.write_ultravox(folder)
        long, short = clip(0, checkpoints.ULTRAVOX_PIECE + 5000), clip(1, 9000)
        turns = [[long, short, "Is <|audio|> louder than <|audio|>?"], [PROMPTS[1]], [short, "<|audio|> Hm?"]]
        reference = functools.partial(UltravoxReference, folder)
    else:
        pytest.importorskip("PIL", reason="transformers needs Pillow for pictures")
        (checkpoints.WRITERS | GEMMAS_WITH_IMAGES | QWENS_WITH_IMAGES)[family](folder)
        first, second = _pictures(family)
        turns = [["Some words come first. ", first, " And?"], [PROMPTS[1]], [second, "What is it?"]]
        reference = functools.partial(media_oracle.VisionReference, folder)
    narrow(folder, dtype)
    return Subject(folder, dtype, turns, functools.cache(reference))

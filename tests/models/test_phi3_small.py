"""Phi-3-small against a dense-mask reference, on sequences long enough to be sparse."""

import math

import numpy as np
import pytest
import torch
from support import phi3_checkpoints, phi3_tiktoken
from support import phi3_small as reference
from support.phi3_checkpoints import REAL_BLOCKS, SMALL, rope_factors
from support.scores import NEW_TOKENS, TOLERANCE, ask, random_prompt, score
from support.server import serve

PROMPT = random_prompt(280)
# Decoding carries this one into a new block of 64.
REAL_PROMPT = random_prompt(1400)
FAR_OFF = 100 * TOLERANCE


def test_reference_gegelu():
    inputs = torch.tensor([1, 0, 30, 25, -1, 2, 7, -1, 1, -25], dtype=torch.float64)
    expected = [0.84580, 420, -0.46261, 0, -19 * 0.845796]
    assert reference.gegelu(inputs, 20).tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("head", "distant"),
    [
        (0, [7, 15, 23]),
        (8, [7, 15, 23]),
        (1, [6, 14, 22]),
        (6, [1, 9, 17]),
        (7, [0, 8, 16, 24]),
        (31, [0, 8, 16, 24]),
    ],
)
def test_reference_mask(head, distant):
    mask = reference.sparse_mask(SMALL | REAL_BLOCKS | {"num_attention_heads": 32}, head, 41 * 64)
    blocks, query = [*distant, *range(25, 41)], 40 * 64 + 9
    assert mask[query].tolist() == [j <= query and j // 64 in blocks for j in range(len(mask))]
    assert mask[:1024, :1024].equal(torch.ones(1024, 1024, dtype=torch.bool).tril())


def test_reference_layers_and_masked_ids():
    assert [reference.is_dense(SMALL, layer) for layer in range(4)] == [False, True, False, True]
    assert sorted(phi3_tiktoken.MASKED_TOKENS.values()) == reference.MASKED_IDS
    assert len(reference.MASKED_IDS) == 91


def check(folder, prompt, *flags, long_rope=False):
    scores = score(folder, prompt, "--dtype", "float32", *flags)
    assert max(scores.errors(reference.logprobs(folder, scores.ids, long_rope))) < TOLERANCE
    return scores


def assert_would_notice(folder, scores, **mistake):
    """With the mistake the reference is far off, in prefill and in decode."""
    assert min(scores.errors(reference.logprobs(folder, scores.ids, **mistake))) > FAR_OFF


def test_the_real_block_sizes(tmp_path):
    scores = check(reference.write_random_model(tmp_path, **REAL_BLOCKS, num_hidden_layers=2), REAL_PROMPT)
    assert_would_notice(tmp_path, scores, dense_attention_every_n_layers=1)


def blocks(size, local, stride):
    return dict(zip(REAL_BLOCKS, [size, local, stride], strict=True))


# Each must make a difference too: the test also holds it against the reference with SMALL's settings.
VARIANTS = {
    "blocks-of-1": blocks(1, 9, 3),
    "blocks-of-5": blocks(5, 2, 3),
    "blocks-of-16": blocks(16, 1, 4),
    "blocks-of-48": blocks(48, 2, 2),
    "blocks-of-130": blocks(130, 1, 2),
    "stride-of-1": blocks(8, 3, 1),
    "heads-step-by-2": blocks(4, 3, 17),
    "same-pattern-for-all-heads": {"blocksparse_homo_head_pattern": True},
    "all-sparse-by-null": {"dense_attention_every_n_layers": None},
    "all-sparse-by-0": {"dense_attention_every_n_layers": 0},
    "all-dense": {"dense_attention_every_n_layers": 1},
    "third-layer-dense": {"dense_attention_every_n_layers": 3},
    "mup-multipliers": {
        "mup_embedding_multiplier": 4.0,
        "mup_attn_multiplier": 1.5,
        "mup_width_multiplier": 5.0,
    },
    "no-mup-scaling": {"mup_use_scaling": False, "mup_attn_multiplier": 3.0},
    "null-embedding-multiplier": {"mup_embedding_multiplier": None},
    "zero-embedding-multiplier": {"mup_embedding_multiplier": 0.0},
    "lower-gegelu-limit": {"gegelu_limit": 7.0},
    "norm-epsilon": {"layer_norm_epsilon": 0.5},
    "rope-base": {"rope_embedding_base": 500},
    "rope-position-scale": {"rope_position_scale": 0.5},
}


@pytest.mark.parametrize("name", VARIANTS)
def test_settings(name, tmp_path):
    scores = check(reference.write_random_model(tmp_path, **VARIANTS[name]), PROMPT)
    assert_would_notice(tmp_path, scores, **SMALL)


@pytest.mark.parametrize(("width", "heads", "kv_heads"), [(128, 8, 2), (256, 2, 1), (72, 6, 6), (120, 15, 3)])
def test_shapes(width, heads, kv_heads, tmp_path):
    shape = {"hidden_size": width, "num_attention_heads": heads, "num_key_value_heads": kv_heads}
    scores = check(reference.write_random_model(tmp_path, **shape), PROMPT)
    assert_would_notice(tmp_path, scores, dense_attention_every_n_layers=1)
    assert_would_notice(tmp_path, scores, blocksparse_homo_head_pattern=True)
    assert_would_notice(tmp_path, scores, gegelu_limit=math.inf)


@pytest.mark.parametrize(("regime", "original_length"), [("short", 320), ("long", 256)])
@pytest.mark.parametrize(
    "scaling",
    [{"type": "su"}, {"type": "longrope", "short_mscale": 1.1, "long_mscale": 1.3}],
    ids=["su", "mscale"],
)
def test_longrope(scaling, regime, original_length, tmp_path):
    scaling = scaling | rope_factors(16) | {"original_max_position_embeddings": original_length}
    # The position scale is only for a model without rope_scaling.
    reference.write_random_model(tmp_path, rope_scaling=scaling, rope_position_scale=0.5)
    scores = check(tmp_path, PROMPT, long_rope=regime == "long")
    assert_would_notice(tmp_path, scores, long_rope=regime != "long")


@pytest.mark.parametrize(
    ("settings", "masked"),
    [
        ({"vocab_size": 100352}, reference.MASKED_IDS),
        ({"vocab_size": 100352, "dummy_token_indices": [100351, 100250, 100266]}, [100250, 100266, 100351]),
        ({"dummy_token_indices": list(range(120, 211, 2))}, list(range(120, 211, 2))),
    ],
    ids=["default", "listed", "listed-small"],
)
def test_masked_ids(settings, masked, tmp_path):
    reference.write_random_model(
        tmp_path, hidden_size=32, num_attention_heads=2, num_hidden_layers=1, **settings
    )
    size = (SMALL | settings)["vocab_size"]
    scores = score(tmp_path, list(range(size - 110, size)))
    # JSON has no infinity, so the API reports -9999.
    assert sorted(token for (_, token), logprob in scores.prefill.items() if logprob == -9999) == masked
    assert not set(masked) & set(scores.ids[-NEW_TOKENS:])
    assert max(scores.errors(reference.logprobs(tmp_path, scores.ids).clamp(min=-9999))) < TOLERANCE
    assert score(tmp_path, scores.ids[:-NEW_TOKENS], "--tensor-parallel-size", 3) == scores


def test_tensors_that_some_checkpoints_add(tmp_path):
    weights = phi3_checkpoints.phi3_small_weights(SMALL)
    plain = score(phi3_checkpoints.save(tmp_path, SMALL, weights), PROMPT)
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"]
    weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(8)
    assert score(phi3_checkpoints.save(tmp_path, SMALL, weights), PROMPT) == plain


@pytest.fixture(scope="module", params=["shrunken", "real"])
def eight_kv_heads(request, tmp_path_factory):
    """A checkpoint, a prompt, and its scores on one rank. Most of 8 ranks then start off the stride."""
    sizes, prompt = (REAL_BLOCKS, REAL_PROMPT) if request.param == "real" else (blocks(5, 3, 8), PROMPT)
    shape = {"num_attention_heads": 16, "num_key_value_heads": 8, "num_hidden_layers": 2}
    folder = reference.write_random_model(tmp_path_factory.mktemp("model"), **sizes, **shape)
    return folder, prompt, score(folder, prompt, "--no-enable-prefix-caching")


@pytest.mark.parametrize(
    "flags",
    [
        "--max-num-batched-tokens 1",
        "--max-num-batched-tokens 7",
        "--max-num-batched-tokens 129 --block-size 64",
        "--no-enable-chunked-prefill",
        "--threads 1",
        "--tensor-parallel-size 8",
    ],
)
def test_same_bits_under_other_flags(eight_kv_heads, flags):
    folder, prompt, alone = eight_kv_heads
    assert score(folder, prompt, *flags.split()) == alone


def test_same_bits_from_the_prefix_cache(eight_kv_heads):
    folder, prompt, alone = eight_kv_heads
    with serve(folder, "--skip-tokenizer-init", "--enable-prefix-caching") as server:
        ask(server, [prompt[:-50] + random_prompt(60, seed=1)], prompt_logprobs=None)
        before = server.get("/load")["computed_tokens"]
        (cached,) = ask(server, [prompt], prompt_logprobs=None)
        assert server.get("/load")["computed_tokens"] - before < 100
    assert (cached.ids, cached.decode) == (alone.ids, alone.decode)


def write_scripted_model(folder, successors):
    """After each key of `successors`, the model's first choices are the listed ids, in that order."""
    config = SMALL | {"vocab_size": phi3_tiktoken.SIZE, "hidden_size": 32, "num_attention_heads": 2}
    config |= {"num_hidden_layers": 1, "eos_token_id": phi3_tiktoken.USED_TOKENS["<|endoftext|>"]}
    weights = phi3_checkpoints.phi3_small_weights(config)
    for name, value in weights.items():
        value[:] = name.endswith("layernorm.weight")
    # Each token has its own channel, and an MLP unit that fires on it and writes its successors' channels.
    channels = sorted({*successors, *(id for ids in successors.values() for id in ids)})
    for channel, token in enumerate(channels):
        weights["model.embed_tokens.weight"][token, channel] = 1
        weights["model.layers.0.mlp.up_proj.weight"][2 * channel, channel] = 1
        for place, successor in enumerate(successors.get(token, []), 1):
            weights["model.layers.0.mlp.down_proj.weight"][channels.index(successor), channel] = 100 / place
    return phi3_checkpoints.save(folder, config, weights)


def test_a_chat_reply_stops_at_the_end_of_its_turn(tmp_path):
    template = (
        "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}<|end|>\n{% endfor %}"
        "<|assistant|>{{ '\\n' }}"
    )
    newline, hello, world, masked, end = phi3_tiktoken.encode("\nHello world<|fim_prefix|><|end|>")
    successors = {newline: [hello], hello: [world], world: [masked, end], end: [hello]}
    write_scripted_model(phi3_tiktoken.save(tmp_path, chat_template=template), successors)

    request = {"messages": [{"role": "user", "content": "Grüße 🎉"}], "max_tokens": 5, "temperature": 0}
    with serve(tmp_path) as server:
        reply = server.post("/v1/chat/completions", **request, return_token_ids=True)
        unstopped = server.post("/v1/chat/completions", **request, ignore_eos=True)
    prompt = "<|endoftext|><|user|>\nGrüße 🎉<|end|>\n<|assistant|>\n"
    assert reply["prompt_token_ids"] == phi3_tiktoken.encode(prompt)
    (choice,) = reply["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Hello world", "stop")
    assert choice["token_ids"] == [hello, world, end]
    assert unstopped["choices"][0]["message"]["content"] == "Hello worldHello world"

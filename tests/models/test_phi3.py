"""Phi-3 mini and medium, and Phi-4-mini, against transformers."""

import json

import pytest
from support import oracle
from support.phi3_checkpoints import VOCABULARY, rope_factors
from support.scores import TOLERANCE, ask, random_prompt, score
from support.server import serve
from transformers import Phi3Config

ORIGINAL_LENGTH = 128
COMMON = {
    "vocab_size": VOCABULARY,
    "intermediate_size": 100,
    "num_hidden_layers": 3,
    "max_position_embeddings": 1024,
    "original_max_position_embeddings": ORIGINAL_LENGTH,
    "eos_token_id": 2,
    "pad_token_id": None,
}
MINI = COMMON | {"hidden_size": 96, "num_attention_heads": 4}
MEDIUM = COMMON | {"hidden_size": 160, "num_attention_heads": 20, "num_key_value_heads": 10}
PHI4_MINI = COMMON | {"hidden_size": 96, "num_attention_heads": 3, "num_key_value_heads": 1}
SHORT_PROMPT, LONG_PROMPT = random_prompt(100), random_prompt(270)


def longrope(rotated, **more):
    return {"rope_parameters": {"rope_type": "longrope", "rope_theta": 500.0} | rope_factors(rotated) | more}


PLAIN = {
    "mini": MINI,
    "mini-window": MINI | {"sliding_window": 37},
    "medium-window": MEDIUM | {"sliding_window": 47},
    "partial-rotation": PHI4_MINI | {"partial_rotary_factor": 0.5},
}
LONGROPE = {
    "mini": MINI | longrope(24) | {"sliding_window": 2048},
    "medium": MEDIUM | longrope(8) | {"sliding_window": 1024},
    "phi-4-mini": PHI4_MINI | longrope(24, partial_rotary_factor=0.75) | {"tie_word_embeddings": True},
    "given-factor": MINI | longrope(24, factor=3.0),
    "given-attention-factor": MINI | longrope(24, attention_factor=0.9) | {"sliding_window": 37},
}


def write_model(folder, settings):
    # A copy, since transformers writes into rope_parameters.
    return oracle.write_random_model(folder, Phi3Config(**json.loads(json.dumps(settings))))


def rewrite_as_transformers_4(folder, longrope_name):
    """As the published files are: the original length is a top-level key only."""
    config = json.loads((folder / "config.json").read_text())
    config["torch_dtype"] = config.pop("dtype")
    rope = config.pop("rope_parameters")
    config["rope_theta"] = rope.pop("rope_theta")
    config["partial_rotary_factor"] = rope.pop("partial_rotary_factor")
    rope.pop("original_max_position_embeddings", None)
    config["rope_scaling"] = None if rope.pop("rope_type") == "default" else rope | {"type": longrope_name}
    (folder / "config.json").write_text(json.dumps(config))


def check_against_transformers(folder, prompt, *flags):
    scores = score(folder, prompt, "--dtype", "float32", *flags)
    assert max(scores.errors(oracle.logprobs(oracle.load(folder), scores.ids))) < TOLERANCE
    return scores


@pytest.mark.parametrize("name", PLAIN)
def test_without_rope_scaling(name, tmp_path):
    scores = check_against_transformers(write_model(tmp_path, PLAIN[name]), LONG_PROMPT)
    rewrite_as_transformers_4(tmp_path, None)
    assert score(tmp_path, LONG_PROMPT) == scores


@pytest.mark.parametrize("regime", ["short", "long"])
@pytest.mark.parametrize("name", LONGROPE)
def test_longrope(name, regime, tmp_path):
    prompt = LONG_PROMPT if regime == "long" else SHORT_PROMPT
    scores = check_against_transformers(write_model(tmp_path, LONGROPE[name]), prompt)
    saved = (tmp_path / "config.json").read_text()
    for spelling in ["su", "longrope"]:
        (tmp_path / "config.json").write_text(saved)
        rewrite_as_transformers_4(tmp_path, spelling)
        assert score(tmp_path, prompt) == scores


NGRAMS = '{"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 2, "prompt_lookup_min": 1}'


@pytest.mark.parametrize("flags", [["-sc", "None"], ["-pp", 2], ["--speculative-config", NGRAMS]], ids=str)
def test_a_sequence_that_passes_the_original_length_is_computed_again(tmp_path, flags):
    """transformers chooses the factors by the length of all that it is given."""
    model = oracle.load(write_model(tmp_path, LONGROPE["medium"]))
    prompt = LONG_PROMPT[: ORIGINAL_LENGTH - 5]
    with serve(tmp_path, "--skip-tokenizer-init", "--dtype", "float32", *flags) as server:
        (scores,) = ask(server, [prompt], prompt_logprobs=None)
        # The two share blocks' tokens, but not their keys.
        crowded, longer = ask(server, [prompt, LONG_PROMPT], prompt_logprobs=None)
    assert crowded == scores
    for each in (scores, longer):
        for (position, token), logprob in each.decode.items():
            assert abs(oracle.logprobs(model, each.ids[: position + 1])[-1, token] - logprob) < TOLERANCE
    assert min(scores.decode)[0] < ORIGINAL_LENGTH - 1 and max(scores.decode)[0] > ORIGINAL_LENGTH

"""Phi-3 mini and medium, and Phi-4-mini, against transformers."""

import json

import pytest
from support import oracle
from support.phi3_checkpoints import VOCABULARY, rope_factors
from support.phi3_scores import TOLERANCE, random_prompt, rope_regimes, score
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
    assert rope_regimes(scores.log) == []
    rewrite_as_transformers_4(tmp_path, None)
    assert score(tmp_path, LONG_PROMPT) == scores


@pytest.mark.parametrize("regime", ["short", "long"])
@pytest.mark.parametrize("name", LONGROPE)
def test_longrope(name, regime, tmp_path):
    """transformers chooses by the length of the sequence, so each prompt is on its regime's side."""
    prompt, flags = (
        (LONG_PROMPT, []) if regime == "long" else (SHORT_PROMPT, ["--max-model-len", ORIGINAL_LENGTH])
    )
    scores = check_against_transformers(write_model(tmp_path, LONGROPE[name]), prompt, *flags)
    assert rope_regimes(scores.log) == [regime]
    saved = (tmp_path / "config.json").read_text()
    for spelling in ["su", "longrope"]:
        (tmp_path / "config.json").write_text(saved)
        rewrite_as_transformers_4(tmp_path, spelling)
        assert score(tmp_path, prompt, *flags) == scores


def test_the_regime_follows_max_model_len_and_not_the_request(tmp_path):
    model = oracle.load(write_model(tmp_path, LONGROPE["medium"]))
    scores = score(tmp_path, SHORT_PROMPT, "--max-model-len", ORIGINAL_LENGTH + 1)
    assert rope_regimes(scores.log) == ["long"]
    assert min(scores.errors(oracle.logprobs(model, scores.ids))) > 100 * TOLERANCE
    # Tokens that follow change nothing before them but transformers' choice of regime.
    assert max(scores.errors(oracle.logprobs(model, scores.ids + LONG_PROMPT))) < TOLERANCE

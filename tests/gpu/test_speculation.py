"""Guesses that a device checks, draws for and drafts."""

import json
import re
import urllib.request

import pytest

MODEL = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "vocab_size": 64,
    "max_position_embeddings": 128,
}
FLAGS = ["--load-format", "dummy", "--skip-tokenizer-init", "--num-gpu-blocks-override", 32]
# Biases make the text repeat itself, and a draft with the model's first layer agree with it, but not always.
COMMON = {"max_tokens": 24, "seed": 2, "logit_bias": {"5": 20, "6": 18}, "return_token_ids": True}
REQUESTS = [
    {"temperature": 0, "frequency_penalty": 0.2, "logprobs": 2},
    {"temperature": 0.9, "n": 2, "repetition_penalty": 1.02, "min_tokens": 12, "stop_token_ids": [6]},
    {"temperature": 0.9, "allowed_token_ids": [5, 6], "logprobs": 1},  # sampled on the host
]


def replies(server):
    return [server.complete([5, 5, 5, 5, 6, 5, 5], **COMMON | fields)["choices"] for fields in REQUESTS]


def assert_some_were_accepted(server):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{server.url}/metrics") as page:
        counts = dict(re.findall(r"spec_decode_num_(\w+)_tokens_total\S* (\d+)$", page.read().decode(), re.M))
    assert 10 < int(counts["accepted"]) < int(counts["draft"])


def write_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(MODEL | changes))
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def expected(bank, model):
    with bank.serve(model, *FLAGS) as server:
        return replies(server)


@pytest.mark.parametrize("method", ["ngram", "draft_model"])
@pytest.mark.parametrize(
    "ranks", [{}, pytest.param({"pp": 2}, marks=pytest.mark.slow)], ids=["one", "stages"]
)
def test_guesses_change_no_bit(bank, model, expected, tmp_path, method, ranks):
    draft = {"model": str(write_config(tmp_path, num_hidden_layers=1))} if method == "draft_model" else {}
    with bank.serve(model, *FLAGS, "-sc", json.dumps({"method": method} | draft), **ranks) as server:
        assert replies(server) == expected
        assert_some_were_accepted(server)


def test_a_recurrent_state_takes_back_draft_tokens(bank, tmp_path):
    sizes = dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim", "head_dim"], 16)
    heads = {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "num_key_value_heads": 1}
    model = write_config(tmp_path, model_type="qwen3_5_text", full_attention_interval=2, **sizes, **heads)
    with bank.serve(model, *FLAGS) as server:
        expected = replies(server)
    with bank.serve(model, *FLAGS, "-sc", json.dumps({"method": "ngram"})) as server:
        assert replies(server) == expected
        assert_some_were_accepted(server)

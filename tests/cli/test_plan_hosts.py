"""`tenon plan --hosts`. The bytes are worked out here from config.json; tests/hosts measures them."""

import json
import re

import pytest
from support.plans import EXAMPLES, advice, plan, text_of

SMALL, LARGE = EXAMPLES / "llama-3.2-1b", EXAMPLES / "llama-3.1-70b"
ON_CPU = ["--device", "cpu", "--max-model-len", 512]
ON_GPUS = ["--gpu", "h100", "--max-model-len", 8192]


def shapes(model):
    """The width of a row, what one token's gathers join, and the vocabulary."""
    config = json.loads((model / "config.json").read_text())
    hidden = config["hidden_size"]
    joined = config["num_hidden_layers"] * (3 * hidden + config["intermediate_size"])
    return hidden, joined, config["vocab_size"]


def network(model, *flags):
    report = plan(model, *flags)["network_per_token"]
    return report["prompt_bytes"], report["generated_bytes"]


def test_one_host_has_no_network():
    alone = plan(SMALL, *ON_CPU, "-tp", 2)
    assert (alone["hosts"], alone["network_per_token"]) == ([], None)
    assert [rank["process"] for rank in alone["ranks"]] == [0, 0]
    twice = plan(SMALL, *ON_CPU, "-tp", 2, "--hosts", "a,a")
    assert (twice["hosts"], twice["network_per_token"]) == (["a", "a"], None)


def test_ranks_are_listed_by_host():
    flags = [*ON_GPUS, "-tp", 8, "-pp", 2, "--hosts", "a,b,c,d"]
    assert [rank["process"] for rank in plan(LARGE, *flags)["ranks"]] == [rank // 4 for rank in range(16)]
    text = text_of(LARGE, *flags)
    assert re.findall(r"^On (\w) \(process \d\)\n  ranks? (\d+)", text, re.MULTILINE) == [
        (host, str(4 * index)) for index, host in enumerate("abcd")
    ]
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize("ranks", [2, 4])
def test_cpu_ranks_of_one_process_share_what_it_receives(ranks):
    hidden, joined, vocabulary = shapes(SMALL)
    body = 4 * (hidden + joined)
    # A prompt's tokens leave the last layer before its first gather.
    prompt = body - 4 * joined // json.loads((SMALL / "config.json").read_text())["num_hidden_layers"]
    assert network(SMALL, *ON_CPU, "-tp", ranks, "--hosts", "a,b") == (prompt, body + 4 * vocabulary // 2)


def test_a_cpu_pipeline_hands_over_one_row_and_returns_the_logits():
    hidden, _, vocabulary = shapes(SMALL)
    flags = [*ON_CPU, "-tp", 2, "-pp", 2, "--hosts", "a,b"]
    assert network(SMALL, *flags) == (4 * hidden, 4 * (hidden + vocabulary))
    assert plan(SMALL, *flags)["network_per_token"]["exchanges"] == 1


def test_gpus_gather_around_a_ring_and_hand_over_a_row_each():
    hidden, joined, vocabulary = shapes(LARGE)
    prompt = 2 * 2 * 7 * (hidden + joined // 8)  # two links, 16 bits, and the seven other parts
    assert network(LARGE, *ON_GPUS, "-tp", 8, "--hosts", "a,b") == (prompt, prompt + 4 * vocabulary // 2)
    assert network(LARGE, *ON_GPUS, "-tp", 4, "-pp", 2, "--hosts", "a,b") == (2 * 4 * hidden,) * 2


def test_an_encoder_on_its_own_host_costs_a_token_nothing():
    flags = [*ON_CPU, "--mm-encoder-devices", "cpu", "--hosts", "a,b"]
    assert network(EXAMPLES / "llava-1.5-7b", *flags) == (0, 0)
    assert [rank["process"] for rank in plan(EXAMPLES / "llava-1.5-7b", *flags)["ranks"]] == [0, 1]


@pytest.mark.parametrize(
    ("model", "flags"),
    [(LARGE, [*ON_GPUS, "-tp", 8, "--hosts", "a,b"]), (SMALL, [*ON_CPU, "-tp", 4, "--hosts", "a,b,c,d"])],
)
def test_stages_are_suggested_when_the_network_would_dominate(model, flags):
    report = plan(model, *flags)
    assert report["network_per_token"]["seconds"] > report["network_per_token"]["compute_seconds"]
    assert advice(report)[0]["--pipeline-parallel-size"] == "2"
    assert "network" in report["suggestions"][0]["reason"]
    staged = plan(model, *flags, *report["suggestions"][0]["flags"])
    assert staged["fits"] and not staged["suggestions"]
    assert staged["network_per_token"]["seconds"] < staged["network_per_token"]["compute_seconds"]

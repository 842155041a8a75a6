"""Real checkpoints against transformers."""

import statistics

import pytest
import tokenizers
import torch
from support import models, oracle
from support.prompts import PROMPTS
from support.server import serve

NEW_TOKENS = 24


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(models.CHAT_MODEL, id="default"),
        pytest.param(models.GPT2_MODEL, id="gpt2", marks=pytest.mark.slow),
    ],
)
def folder(request):
    return models.download(request.param)


@pytest.fixture(scope="module")
def greedy(folder):
    """Tenon's float32 choice for each prompt, with all of its ids and the oracle's view of them."""
    with serve(folder, "--dtype", "float32", "--generation-config", "vllm") as server:
        choices = server.complete(
            PROMPTS,
            max_tokens=NEW_TOKENS,
            temperature=0,
            ignore_eos=True,
            logprobs=0,
            prompt_logprobs=5,
            return_token_ids=True,
        )["choices"]
    assert len(choices) == 20
    model = oracle.load(folder)
    all_ids = [choice["prompt_token_ids"] + choice["token_ids"] for choice in choices]
    return [(choice, ids, oracle.logprobs(model, ids)) for choice, ids in zip(choices, all_ids, strict=True)]


def test_prompts_are_tokenized_as_the_tokenizer_file_says(folder, greedy):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    expected = [tokenizer.encode(prompt).ids for prompt in PROMPTS]
    assert [choice["prompt_token_ids"] for choice, _, _ in greedy] == expected


def test_greedy_tokens_equal_transformers(greedy):
    # Each token is transformers' favourite after those before it, so its greedy search gives the same.
    for choice, _, expected in greedy:
        assert choice["token_ids"] == expected[-NEW_TOKENS - 1 : -1].argmax(-1).tolist()


def test_float32_logprobs_agree_within_a_thousandth(greedy):
    gaps = []
    for choice, _, expected in greedy:
        gaps += oracle.differences(expected, choice["prompt_token_ids"], choice["prompt_logprobs"])
        best = expected[-NEW_TOKENS - 1 : -1].max(-1).values.tolist()
        gaps += [abs(a - b) for a, b in zip(choice["logprobs"]["token_logprobs"], best, strict=True)]
    print(f"largest of {len(gaps)} differences: {max(gaps):.2g}")
    assert max(gaps) < 1e-3


def test_the_default_dtype_stays_close(folder, greedy):
    with serve(folder) as server:
        choices = server.complete([ids for _, ids, _ in greedy], max_tokens=0, prompt_logprobs=0)["choices"]
    gaps = [
        gap
        for choice, (_, ids, expected) in zip(choices, greedy, strict=True)
        for gap in oracle.differences(expected, ids, choice["prompt_logprobs"])
    ]
    print(f"mean of {len(gaps)} differences: {statistics.mean(gaps):.2g}")
    assert statistics.mean(gaps) < 0.02


@pytest.mark.slow
def test_bfloat16_is_as_close_as_it_is_in_transformers(folder, greedy):
    with serve(folder, "--dtype", "bfloat16") as server:
        choices = server.complete([ids for _, ids, _ in greedy], max_tokens=0, prompt_logprobs=0)["choices"]
    narrow = oracle.load(folder, torch.bfloat16)
    ours, theirs = [], []
    for choice, (_, ids, expected) in zip(choices, greedy, strict=True):
        ours += oracle.differences(expected, ids, choice["prompt_logprobs"])
        theirs += (oracle.logprobs(narrow, ids) - expected)[range(len(ids) - 1), ids[1:]].abs().tolist()
    print(f"mean differences: {statistics.mean(ours):.2g}, and transformers' {statistics.mean(theirs):.2g}")
    assert statistics.mean(ours) <= statistics.mean(theirs)

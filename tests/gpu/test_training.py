"""Sleep, reloading and the modes of log-probabilities, with the model on a GPU."""

import math

import pytest


def test_a_reload_and_a_sleep_keep_the_bits(bank, subject_of):
    def ask(**fields):
        body = {"max_tokens": 3, "seed": 1, "logprobs": 5, "return_tokens_as_token_ids": True} | fields
        return server.complete([5, 9, 14], **body)["choices"][0]["logprobs"]

    flags = ["--enable-sleep-mode", "--server-dev-mode", "--logprobs-mode", "processed_logprobs"]
    with subject_of("llama").serve(bank, *flags, tp=2) as server:
        expected = ask()
        server.post("/sleep")
        server.post("/wake_up")
        assert ask() == expected
        server.post("/collective_rpc", method="reload_weights")
        assert ask() == expected
        for listed in ask(top_k=2, temperature=0.5)["top_logprobs"]:
            assert sum(map(math.exp, listed.values())) == pytest.approx(1, abs=1e-5)

"""A trained model with experts, against transformers and through the OpenAI client."""

import pytest
from support import models, oracle
from support.prompts import PROMPTS
from support.server import serve

pytestmark = pytest.mark.slow

NEW_TOKENS = 8
FLAGS = ["--max-model-len", 1024, "--max-num-seqs", 8, "--served-model-name", "granite"]


@pytest.fixture(scope="module")
def folder():
    return models.download(models.EXPERTS_MODEL)


def test_float32_logprobs_agree_within_a_thousandth(folder):
    fields = {"temperature": 0, "ignore_eos": True, "prompt_logprobs": 5, "logprobs": 0}
    with serve(folder, *FLAGS, "--dtype", "float32") as server:
        prompts = [*PROMPTS[:3], PROMPTS[-1]]
        choices = server.complete(prompts, max_tokens=NEW_TOKENS, return_token_ids=True, **fields)["choices"]
    model, gaps = oracle.load(folder), []
    for choice in choices:
        expected = oracle.logprobs(model, choice["prompt_token_ids"] + choice["token_ids"])
        best = expected[-NEW_TOKENS - 1 : -1].max(-1)
        assert choice["token_ids"] == best.indices.tolist()
        gaps += oracle.differences(expected, choice["prompt_token_ids"], choice["prompt_logprobs"])
        gaps += [
            abs(a - b)
            for a, b in zip(choice["logprobs"]["token_logprobs"], best.values.tolist(), strict=True)
        ]
    print(f"largest of {len(gaps)} differences: {max(gaps):.2g}")
    assert max(gaps) < 1e-3


@pytest.mark.parametrize("flags", [[], ["--quantization", "int4", "-tp", 3]], ids=["16-bit", "int4"])
def test_it_answers_through_the_openai_client(folder, flags):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with serve(folder, *FLAGS, *flags) as server:
        reply = server.openai().chat.completions.create(
            model="granite", messages=question, temperature=0, max_tokens=100
        )
    (choice,) = reply.choices
    assert "Paris" in choice.message.content and choice.finish_reason == "stop"

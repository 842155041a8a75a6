"""What only real weights and a real tokenizer can show."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.server import serve

PASSAGE = (
    "The lighthouse keeper climbed the stairs every evening at dusk, lit the great lamp, wound the clockwork "
    "that turned the lens, and wrote the weather, the wind and the passing ships in a book. One night,"
)
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def real(real_model):
    with serve(real_model, "--served-model-name", "real", "--enable-prompt-tokens-details") as running:
        yield running


def cached_tokens(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_chat_model_answers_through_the_openai_client(real):
    stream = real.openai().chat.completions.create(
        model="real", messages=QUESTION, temperature=0, max_tokens=12, stream=True
    )
    assert "Paris" in "".join(chunk.choices[0].delta.content for chunk in stream)


def test_model_without_a_template_refuses_chat_clearly(model, tmp_path):
    model.tokenizer.save(str(tmp_path / "tokenizer.json"))
    with serve(model.folder, "--tokenizer", tmp_path) as server:
        error = server.http.post("/v1/chat/completions", json={"messages": QUESTION}).json()["error"]
        assert (error["code"], error["param"]) == (400, "messages") and "--chat-template" in error["message"]


def test_same_bits_alone_eight_at_once_and_from_the_cache(real):
    def run(salt):
        return real.complete(PASSAGE, temperature=0, max_tokens=6, logprobs=3, cache_salt=salt)

    alone = run("alone")
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(run, [f"together {i % 2}" for i in range(8)]))
    again, salted = run("alone"), run("other")
    assert cached_tokens(alone) == cached_tokens(salted) == 0 < cached_tokens(again)
    for reply in [*together, again, salted]:
        assert reply["choices"] == alone["choices"]


def test_scoring_gives_an_entry_for_each_prompt_token_also_when_the_prefix_is_cached(real):
    def score():
        return real.complete(PASSAGE, echo=True, logprobs=1, max_tokens=0, cache_salt="scoring")

    first = score()
    real.complete(PASSAGE, max_tokens=1, cache_salt="scoring")
    assert cached_tokens(real.complete(PASSAGE, max_tokens=1, cache_salt="scoring")) > 0
    assert score()["choices"] == first["choices"]

    (choice,) = first["choices"]
    logprobs = choice["logprobs"]
    assert choice["text"] == "".join(logprobs["tokens"]) == PASSAGE
    assert (choice["finish_reason"], first["usage"]["completion_tokens"]) == ("length", 0)
    assert {len(values) for values in logprobs.values()} == {first["usage"]["prompt_tokens"]}
    assert logprobs["token_logprobs"][0] is logprobs["top_logprobs"][0] is None
    assert all(value < 0 for value in logprobs["token_logprobs"][1:])


def test_empty_prompt_is_refused_when_the_tokenizer_adds_no_start_token(real):
    assert real.post("/tokenize", prompt="")["tokens"] == []
    error = real.http.post("/v1/completions", json={"prompt": ""}).json()["error"]
    assert (error["code"], error["param"]) == (400, "prompt")

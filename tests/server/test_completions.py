"""The shape and text of completions, on a model whose output is known."""

import itertools
import json

import numpy as np
import pytest
from support.server import serve

# The client warns that OpenAI has retired this route.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

PATH = "/v1/completions"
ANSWER = " world the model token"


def choice_of(server, prompt="hello", **fields):
    (choice,) = server.complete(prompt, **{"temperature": 0} | fields)["choices"]
    return choice


def streamed_choices(server, prompt="hello", **fields):
    return [chunk["choices"][0] for chunk in server.stream(PATH, prompt=prompt, temperature=0, **fields)]


def test_reply_has_the_openai_shape(client):
    reply = client.completions.create(model="alias", prompt="hello", temperature=0, user="someone")
    assert (reply.object, reply.model) == ("text_completion", "org/bigram")
    assert reply.id.startswith("cmpl-") and reply.created > 1e9
    assert reply.usage.to_dict() == {"prompt_tokens": 2, "completion_tokens": 5, "total_tokens": 7}
    (choice,) = reply.choices
    assert (choice.index, choice.text, choice.logprobs) == (0, ANSWER, None)
    assert (choice.finish_reason, choice.stop_reason) == ("stop", None)


def test_stream_has_a_chunk_for_each_token_and_then_usage(client):
    options = {"include_usage": True}
    *chunks, last = client.completions.create(
        model="alias", prompt="hello", temperature=0, stream=True, stream_options=options
    )
    assert [chunk.choices[0].text for chunk in chunks] == [" world", " the", " model", " token", ""]
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * 4 + ["stop"]
    assert {(chunk.id, chunk.usage) for chunk in chunks} == {(last.id, None)}
    assert (last.choices, last.usage.total_tokens) == ([], 7)


def test_continuous_usage_counts_up(server):
    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks = server.stream(PATH, prompt="hello", temperature=0, stream_options=options)
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == [1, 2, 3, 4, 5, 5]


def test_id_is_unique_unless_the_request_names_it(server):
    assert server.complete("hello")["id"] != server.complete("hello")["id"]
    assert server.complete("hello", request_id='a"b')["id"] == 'cmpl-a"b'
    assert (
        server.http.post(PATH, json={"prompt": "hello"}, headers={"X-Request-Id": "x"}).json()["id"]
        == "cmpl-x"
    )


def test_prompts_of_every_form_keep_their_order(server, model):
    texts = ["hello", "question"]
    ids = [model.tokenizer.encode(text).ids for text in texts]
    for prompts in (texts, ids):
        reply = server.complete(prompts, n=2, temperature=0, return_token_ids=True)
        assert [(c["index"], c["text"]) for c in reply["choices"]] == list(
            enumerate([ANSWER, ANSWER, "😀 answer", "😀 answer"])
        )
        assert [c["prompt_token_ids"] for c in reply["choices"]] == [ids[0], ids[0], ids[1], ids[1]]
        assert reply["usage"] == {"prompt_tokens": 4, "completion_tokens": 22, "total_tokens": 26}
    assert choice_of(server, ids[0])["text"] == ANSWER


def test_streamed_choices_join_to_the_whole_ones(server):
    request = {
        "prompt": ["of", "and"],
        "n": 3,
        "seed": 5,
        "echo": True,
        "logprobs": 2,
        "return_token_ids": True,
    }
    parts = [chunk["choices"][0] for chunk in server.stream(PATH, **request)]
    for whole in server.post(PATH, **request)["choices"]:
        own = [part for part in parts if part["index"] == whole["index"]]
        assert "".join(part["text"] for part in own) == whole["text"]
        assert [token for part in own for token in part["token_ids"]] == whole["token_ids"]
        assert own[0]["prompt_token_ids"] == whole["prompt_token_ids"]
        assert own[-1]["finish_reason"] == whole["finish_reason"]
        for name, values in whole["logprobs"].items():
            assert [value for part in own for value in part["logprobs"][name]] == values


def test_max_tokens_is_16_unless_given_and_gives_way_to_the_prompt(server):
    def length(prompt_length, **fields):
        choice = choice_of(server, [5] * prompt_length, ignore_eos=True, return_token_ids=True, **fields)
        assert choice["finish_reason"] == "length"
        return len(choice["token_ids"])

    assert length(1) == 16
    assert length(1, max_tokens=3) == 3
    assert length(200, max_tokens=None) == length(200, max_tokens=56) == 56
    assert length(250) == 6


def test_start_token_is_added_unless_declined(server, model):
    assert choice_of(server, return_token_ids=True)["prompt_token_ids"] == model.ids("<s> ▁hello")
    bare = choice_of(server, return_token_ids=True, add_special_tokens=False)
    assert bare["prompt_token_ids"] == model.ids("▁hello")


@pytest.mark.parametrize(("count", "kept"), [(3, 3), (-1, 246), (250, 250)])
def test_truncation_keeps_the_end_of_the_prompt(server, count, kept):
    prompt = list(range(300, 600))
    fields = {"max_tokens": 10} if count == -1 else {}
    choice = choice_of(server, prompt, truncate_prompt_tokens=count, return_token_ids=True, **fields)
    assert choice["prompt_token_ids"] == prompt[-kept:]


def test_stop_string_across_tokens_is_never_sent_and_other_text_is_sent_at_once(server):
    parts = streamed_choices(server, stop=["ld tha", "e model to"])
    assert [part["text"] for part in parts] == [" wor", "ld th", "", ""]
    whole = choice_of(server, stop=["ld tha", "e model to"])
    for ending in (parts[-1], whole):
        assert (ending["finish_reason"], ending["stop_reason"]) == ("stop", "e model to")
    assert whole["text"] == " world th"


@pytest.mark.parametrize(
    ("fields", "text", "finish_reason", "stop_reason"),
    [
        ({"stop": "mod"}, " world the ", "stop", "mod"),
        ({"stop": "mod", "include_stop_str_in_output": True}, " world the mod", "stop", "mod"),
        ({"stop": "mod", "max_tokens": 3}, " world the ", "stop", "mod"),
        ({"stop": "the end", "max_tokens": 2}, " world the", "length", None),
        ({"stop": "tokens"}, ANSWER, "stop", None),
        ({"stop": "hello"}, ANSWER, "stop", None),
        ({"stop": "o", "min_tokens": 1}, " world the m", "stop", "o"),
        ({"stop": []}, ANSWER, "stop", None),
    ],
)
def test_stop_strings(server, fields, text, finish_reason, stop_reason):
    whole, parts = choice_of(server, **fields), streamed_choices(server, **fields)
    assert whole["text"] == "".join(part["text"] for part in parts) == text
    for ending in (whole, parts[-1]):
        assert (ending["finish_reason"], ending["stop_reason"]) == (finish_reason, stop_reason)


def test_stop_token_is_reported_and_shown_only_on_request(server, model):
    (stop,) = model.ids("▁model")
    choice = choice_of(server, stop_token_ids=[stop], return_token_ids=True)
    assert (choice["text"], choice["stop_reason"], choice["token_ids"][-1]) == (" world the", stop, stop)
    assert (
        choice_of(server, stop_token_ids=[stop], include_stop_str_in_output=True)["text"]
        == " world the model"
    )


def test_every_end_id_stops_and_ignore_eos_ignores_them_all(server, model):
    for prompt, end in [("token", "</s>"), ("def", "▁return")]:
        choice = choice_of(server, prompt, return_token_ids=True)
        assert (choice["token_ids"], choice["text"]) == (model.ids(end), "")
        assert (choice["finish_reason"], choice["stop_reason"]) == ("stop", None)
    choice = choice_of(server, "token", ignore_eos=True, max_tokens=4, return_token_ids=True)
    assert (choice["token_ids"], choice["finish_reason"]) == (model.ids("</s> ▁def ▁return ▁class"), "length")


def test_special_tokens_are_hidden_unless_asked_for(server):
    fields = {"ignore_eos": True, "max_tokens": 2}
    assert choice_of(server, "token", **fields)["text"] == " def"
    assert choice_of(server, "token", skip_special_tokens=False, **fields)["text"] == "</s> def"


def test_spaces_between_special_tokens_can_be_left_out(model, tmp_path):
    # Only a tokenizer with no decoder puts spaces there.
    (tmp_path / "tokenizer.json").write_text(
        json.dumps(json.loads(model.tokenizer.to_str()) | {"decoder": None})
    )
    fields = {"allowed_token_ids": model.ids("<s>"), "max_tokens": 2, "skip_special_tokens": False}
    with serve(model.folder, "--tokenizer", tmp_path) as server:
        assert choice_of(server, **fields)["text"] == " <s> <s>"
        assert choice_of(server, spaces_between_special_tokens=False, **fields)["text"] == " <s><s>"


def test_character_split_over_tokens_is_sent_whole(server):
    assert [part["text"] for part in streamed_choices(server, "question")] == [
        "",
        "",
        "",
        "😀",
        " answer",
        "",
    ]
    cut = choice_of(server, "question", max_tokens=2, logprobs=0)
    assert set(cut["text"]) == {"\ufffd"}
    assert "".join(cut["logprobs"]["tokens"]) == cut["text"]


def test_logprobs_are_the_models_own_whatever_the_sampling(server, model):
    (last,) = model.ids("▁of")
    fields = {"temperature": 0.5, "top_k": 50, "repetition_penalty": 1.5, "seed": 1, "ignore_eos": True}
    choice = choice_of(
        server, [last], logprobs=3, return_token_ids=True, return_tokens_as_token_ids=True, **fields
    )
    logprobs = choice["logprobs"]
    assert logprobs["tokens"] == [f"token_id:{token}" for token in choice["token_ids"]]
    for place, (before, token) in enumerate(itertools.pairwise([last, *choice["token_ids"]])):
        expected = model.logprobs(before)
        shown = {f"token_id:{other}": expected[other] for other in [token, *np.argsort(-expected)[:3]]}
        assert logprobs["top_logprobs"][place] == pytest.approx(shown, abs=1e-4)
        value = logprobs["token_logprobs"][place]
        assert value == logprobs["top_logprobs"][place][f"token_id:{token}"] == float(np.float32(value))


def test_alternatives_with_the_same_text_stay_apart(server, model):
    top = choice_of(server, list(range(300, 500)), echo=True, logprobs=20, max_tokens=0)["logprobs"][
        "top_logprobs"
    ]
    assert {len(entries) for entries in top[1:]} <= {20, 21}
    assert any(key.startswith("bytes:\\x") for entries in top[1:] for key in entries)


@pytest.mark.parametrize("prompt", ["hello", "Hello café 😀 你好\n  world hello", "it is question"])
def test_echoed_sentencepiece_tokens_join_to_the_text(server, prompt):
    choice = choice_of(server, prompt, echo=True, logprobs=1, max_tokens=4)
    tokens, offsets = choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"]
    assert choice["text"] == prompt + choice_of(server, prompt, max_tokens=4)["text"]
    assert "".join(tokens) == choice["text"] == choice_of(server, prompt, echo=True, max_tokens=4)["text"]
    assert offsets == list(itertools.accumulate(map(len, tokens[:-1]), initial=0))
    for token, top in zip(tokens[1:], choice["logprobs"]["top_logprobs"][1:], strict=True):
        assert token in top


def test_echo_decodes_a_prompt_of_ids(server, model):
    assert choice_of(server, model.ids("<s> ▁hello"), echo=True)["text"] == "<s> hello" + ANSWER


def test_prompt_logprobs_give_ranks_and_keep_their_own_count(server, model):
    prompt = model.ids("▁of ▁and ▁hello ▁world")
    choice = choice_of(server, prompt, prompt_logprobs=2, echo=True, logprobs=5, max_tokens=1)
    first, *positions = choice["prompt_logprobs"]
    assert first is None
    for (before, token), entries in zip(itertools.pairwise(prompt), positions, strict=True):
        expected = model.logprobs(before)
        order = list(np.argsort(-expected))
        assert {int(key): entry["rank"] for key, entry in entries.items()} == {
            other: order.index(other) + 1 for other in [token, *order[:2]]
        }
        assert entries[str(token)]["logprob"] == pytest.approx(expected[token], abs=1e-4)
    assert positions[-1][str(prompt[-1])]["decoded_token"] == " world"
    assert all(len(top) >= 5 for top in choice["logprobs"]["top_logprobs"][1:])


def test_prompt_of_full_length_is_scored_and_a_large_reply_arrives_whole(server):
    prompts = [list(range(start, start + 256)) for start in range(300, 308)]
    response = server.http.post(PATH, json={"prompt": prompts, "prompt_logprobs": 20, "max_tokens": 0})
    assert response.headers["transfer-encoding"] == "chunked"
    choices = json.loads(response.content)["choices"]
    assert [len(choice["prompt_logprobs"]) for choice in choices] == [256] * 8
    assert {len(entries) for choice in choices for entries in choice["prompt_logprobs"][1:]} <= {20, 21}

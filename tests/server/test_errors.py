"""A bad request gets a 400 that names the field, and harms nobody else."""

import json
import random

import pytest

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
GOOD = {
    COMPLETIONS: {"prompt": "hello"},
    CHAT: {"messages": [{"role": "user", "content": "hi"}]},
    "/tokenize": {"prompt": "hello"},
    "/detokenize": {"tokens": [5]},
}
BAD_ANYWHERE = {
    "model": [5],
    "n": [0, 129, 1.5, "2", 2**32 + 1],
    "temperature": [-1, "hot", 1e300, True],
    "top_p": [0, 1.5],
    "top_k": [-2, 2**40],
    "min_p": [-0.1, 2],
    "presence_penalty": [3],
    "frequency_penalty": [-3],
    "repetition_penalty": [0],
    "logit_bias": [[1], {"x": 1}, {"1.5": 1}, {"5": "up"}, {"-1": 1}, {"99999": 1}, {str(2**32 + 5): 1}],
    "seed": ["x", 0.5, 2**64],
    "stop": [5, "", [""], [None], [["a"]], ["a"] * 65, "a" * 1025],
    "stop_token_ids": [5, [99999], [-1], ["5"], [2**32 + 5], [5] * 2001],
    "allowed_token_ids": [[], [99999], [-1]],
    "bad_words": [[""], [5], ["a"] * 1025],
    "max_tokens": [0, -1, 256, 2**31 - 1, 2**31, "9"],
    "min_tokens": [-1, 1000],
    "truncate_prompt_tokens": [0, -2],
    "prompt_logprobs": [21, -1, -2],
    "priority": [1, "high"],
    "stream": ["yes", 1],
    "stream_options": [5, {"include_usage": True}, {"include_usage": 1}],
    "cache_salt": [5, "a" * 1025],
    "request_id": [5],
    "user": [5],
    "ignore_eos": ["true"],
    "echo": [0],
    "best_of": [2],
    "use_beam_search": [True],
    "suffix": ["x"],
    "response_format": [{"type": "other"}],
    "structured_outputs": [{"regex": "("}],
    "guided_json": [0.5],
    "guided_choice": [[0.5]],
    "tools": [[{"type": "function", "function": {"name": "f"}}]],
    "tool_choice": ["required"],
    "mm_processor_kwargs": [{"size": 1}],
    "chat_template": ["{{ 1 }}"],
}
BAD = {
    COMPLETIONS: BAD_ANYWHERE
    | {
        "prompt": [
            None,
            5,
            {},
            [],
            [[]],
            [99999],
            [-1],
            [2**32 + 5],
            [5, "a"],
            ["a", 5],
            [5] * 256,
            ["a"] * 2049,
        ],
        "logprobs": [21, -2, True],
    },
    CHAT: BAD_ANYWHERE
    | {
        "messages": [
            None,
            "hi",
            [],
            ["hi"],
            [None],
            [{"content": "hi"}],
            [{"role": "user", "content": 5}],
            [{"role": "user", "content": [{"type": "text"}]}],
            [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}],
            [{"role": "assistant", "tool_calls": [{"id": "1"}]}],
            [{"role": "user", "content": "😀" * 100}],
            [{"role": "a" * 1025, "content": "hi"}],
            [{"role": "villain", "content": "hi"}],
        ],
        "max_completion_tokens": [0, 256],
        "logprobs": [5],
        "top_logprobs": [2],
        "chat_template_kwargs": [5, {"messages": []}, {f"k{i}": 1 for i in range(257)}],
    },
    "/tokenize": {"prompt": [None, [5], ["a"]], "messages": [[]], "add_special_tokens": ["no"]},
    "/detokenize": {"tokens": [None, "5", [99999], [-1], [1.5]]},
}


def assert_refused(response, field, status=400):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert (error["param"], error["code"]) == (field, status), error
    assert error["type"] == ("NotFoundError" if status == 404 else "BadRequestError")
    assert (field or "") in error["message"]


@pytest.mark.parametrize(("path", "field"), [(path, field) for path in BAD for field in BAD[path]])
def test_bad_value_is_refused_by_name(server, path, field):
    for value in BAD[path][field]:
        assert_refused(server.http.post(path, json=GOOD[path] | {field: value}), field)
    server.post(path, **GOOD[path])


@pytest.mark.parametrize(
    ("path", "fields", "field"),
    [
        (CHAT, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        (CHAT, {"continue_final_message": True, "add_generation_prompt": True}, "continue_final_message"),
        (COMPLETIONS, {"echo": True, "logprobs": 21}, "logprobs"),
        (COMPLETIONS, {"echo": True, "logprobs": 2, "prompt_logprobs": -2}, "prompt_logprobs"),
        (COMPLETIONS, {"prompt": "", "add_special_tokens": False}, "prompt"),
        (COMPLETIONS, {"prompt": [[5], [99999]], "stream": True}, "prompt"),
        (COMPLETIONS, {"prompt": ["a"] * 17, "n": 128}, "n"),
        (COMPLETIONS, {"n": 128, "bad_words": ["😀" * 100] * 200}, "n"),
    ],
)
def test_bad_combination_is_refused_and_starts_no_work(server, path, fields, field):
    before = server.wait_for_load(server_load=0, running=0, waiting=0, host_pool_used=0)
    assert_refused(server.http.post(path, json=GOOD[path] | fields), field)
    assert server.get("/load") == before


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (b"", None),
        (b"[]", None),
        (b'{"prompt": "a"', None),
        (b'{"prompt": "a"} x', None),
        (b'{"prompt": "\xff"}', "prompt"),
        (b'{"prompt": "\\ud800"}', "prompt"),
        (b'{"prompt": "a", "temperature": NaN}', "temperature"),
        (b'{"prompt": "a", "temperature": 1e999}', "temperature"),
        pytest.param(b'{"prompt": ' + b"[" * 100_000, "prompt", id="deep"),
        pytest.param(b'{"prompt": [' + b"0," * 2**22 + b"0]}", None, id="wide"),
    ],
)
def test_malformed_json_is_refused(server, body, field):
    assert_refused(server.http.post(COMPLETIONS, content=body), field)


def test_unknown_fields_and_neutral_values_pass(server):
    neutral = {"best_of": 1, "tools": [], "tool_choice": "none", "response_format": {"type": "text"}}
    neutral |= {"length_penalty": 1.0, "suffix": None, "stop": None, "n": 1.0, "parallel_tool_calls": False}
    # So many keys would take minutes if each were compared with all the others.
    unknown = {f"key{i}": i for i in range(300_000)}
    assert server.post(CHAT, **GOOD[CHAT], max_tokens=1, **neutral, novelty=unknown)["choices"]


def test_last_of_a_repeated_key_wins(server):
    response = server.http.post("/detokenize", content=b'{"tokens": "x", "tokens": []}')
    assert response.json() == {"prompt": ""}


@pytest.mark.filterwarnings("ignore:deprecated")
def test_openai_client_raises_its_typed_errors(client):
    import openai

    with pytest.raises(openai.NotFoundError, match="`other` does not exist"):
        client.completions.create(model="other", prompt="hello")
    with pytest.raises(openai.BadRequestError, match="maximum context length is 256 tokens") as caught:
        client.completions.create(model="alias", prompt="hello", max_tokens=255)
    assert caught.value.param == "max_tokens"


def test_random_values_never_get_a_server_error(server):
    rng = random.Random(0)
    values = [None, True, 0, 1, 2, -1, 0.5, 1e-45, 3e38, "", "a", "😀", [], [5], ["a"], [[5]], {}, {"5": 1}]
    switches = ["return_token_ids", "include_stop_str_in_output", "skip_special_tokens", "add_special_tokens"]
    statuses = set()
    for _ in range(600):
        path = rng.choice([COMPLETIONS, CHAT])
        fields = {field: rng.choice(values) for field in rng.sample([*BAD[path], *switches], 2)}
        response = server.http.post(path, json=GOOD[path] | {"max_tokens": 2} | fields)
        assert response.status_code in (200, 400, 404), (fields, response.text)
        for frame in response.text.removesuffix("data: [DONE]\n\n").split("\n\n"):
            assert not frame or json.loads(frame.removeprefix("data: "))
        statuses.add(response.status_code)
    assert {200, 400} <= statuses

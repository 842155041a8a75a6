"""Structured output on the bigram model, whose babble tries whatever a grammar lets through."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from support import bigram, tokenizer_kinds
from support.schemas import RECURSIVE, SCHEMAS, record, short
from support.server import serve

CHAT = [{"role": "user", "content": "hello"}]
REGEXES = [
    r"\d{3}-\d{4}",
    r"^(yes|no|maybe)[.!]?$",
    r"[a-f0-9]{2}(:[a-f0-9]{2}){2,4}",
    r".{5}",
    r"[^a-z\s]{3}\.\w{1,4}",
    r"(é|😀|[α-ω]){2,4}",  # noqa: RUF001
    ' a\n\t"b"\\\\[.]',
    "[éa]{3}ée",
    r"\x41B[\x01a\u00e9b]{3}[\x00-\x1fa]",
    r"(?:ab)?c{0,2}",
]


def choices(server, prompt="hello the", **fields):
    return server.complete(prompt, **{"seed": 0, "max_tokens": 250, "n": 16} | fields)["choices"]


def texts(server, **fields):
    replies = choices(server, **fields)
    assert {choice["finish_reason"] for choice in replies} == {"stop"}
    return [choice["text"] for choice in replies]


@pytest.mark.parametrize("schema", [*SCHEMAS.values(), RECURSIVE], ids=[*SCHEMAS, "recursive"])
def test_output_satisfies_the_schema(server, schema):
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    replies = choices(server, n=48, temperature=3, structured_outputs={"json": schema})
    whole = [choice["text"] for choice in replies if choice["finish_reason"] == "stop"]
    assert len(whole) >= 24
    assert len(set(whole)) > 1
    for text in whole:
        validator.validate(json.loads(text))


@pytest.mark.parametrize("regex", REGEXES)
def test_output_matches_the_regex(server, regex):
    for text in texts(server, n=48, temperature=3, structured_outputs={"regex": regex}):
        assert re.fullmatch(regex, text, re.ASCII), text


def test_every_choice_comes_up_and_nothing_else(server):
    listed = ["a", "ab", 'say "x" \\', "", "née\n😀", "a|b*", "\x01"]
    assert set(texts(server, n=128, temperature=100, structured_outputs={"choice": listed})) == set(listed)


@pytest.mark.parametrize(
    "grammar",
    [
        'root ::= "(" root ")" | digit\ndigit ::= [0-9]',
        'start: "(" start ")" | DIGIT\nDIGIT: /[0-9]/',
    ],
)
def test_a_grammar_balances_brackets(server, model, grammar):
    bias = {model.ids("(")[0]: 2}
    replies = texts(server, n=64, logit_bias=bias, structured_outputs={"grammar": grammar})
    assert any(text.startswith("(") for text in replies)
    for text in replies:
        assert re.fullmatch(r"\(*\d\)*", text)
        assert text.count("(") == text.count(")")


def test_every_spelling_gives_the_same_reply(server):
    schema = SCHEMAS["person"]
    same = [
        [
            {"structured_outputs": {"json": schema}},
            {"structured_outputs": {"json": json.dumps(schema), "regex": None, "json_object": False}},
            {
                "guided_json": schema,
                "guided_decoding_backend": "xgrammar",
                "response_format": {"type": "text"},
            },
            {"response_format": {"type": "json_schema", "json_schema": {"name": "p", "schema": schema}}},
        ],
        [{"structured_outputs": {"json_object": True}}, {"response_format": {"type": "json_object"}}],
        [{"structured_outputs": {"regex": "[ab]{9}"}}, {"guided_regex": "[ab]{9}"}],
        [{"structured_outputs": {"choice": ["x", "y"]}}, {"guided_choice": ["x", "y"]}],
        [{"structured_outputs": {"grammar": "root ::= [ab]"}}, {"guided_grammar": "root ::= [ab]"}],
    ]
    free = choices(server, max_tokens=30)
    for first, *others in same:
        expected = choices(server, max_tokens=30, **first)
        assert expected != free
        assert all(choices(server, max_tokens=30, **other) == expected for other in others)


def test_json_object_is_any_object(server, model):
    bias = dict.fromkeys(model.ids('" }'), 5)
    replies = choices(server, n=64, logit_bias=bias, response_format={"type": "json_object"})
    values = [json.loads(choice["text"]) for choice in replies if choice["finish_reason"] == "stop"]
    assert all(isinstance(value, dict) for value in values)
    assert any(values)


def test_chat_streams_the_same_text(server):
    body = {"messages": CHAT, "seed": 3, "structured_outputs": {"json": SCHEMAS["pattern"]}}
    text = server.post("/v1/chat/completions", **body)["choices"][0]["message"]["content"]
    jsonschema.validate(json.loads(text), SCHEMAS["pattern"])
    chunks = server.stream("/v1/chat/completions", **body)
    assert "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks) == text


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"disable_any_whitespace": True}, '{"a": 1, "b": 2}'),
        ({"whitespace_pattern": r"[\n ]*"}, '{"a":1,"b":2}'),
        ({"whitespace_pattern": ""}, '{"a":1,"b":2}'),
    ],
)
def test_white_space_can_be_fixed(server, options, expected):
    schema = record(a={"const": 1}, b={"const": 2})
    assert set(texts(server, structured_outputs={"json": schema} | options)) == {expected}


def test_a_flag_fixes_white_space_for_all(model):
    with serve(model.folder, "--guided-decoding-disable-any-whitespace", "--threads", 1) as fixed:
        assert set(texts(fixed, guided_json=record(a={"const": 1}))) == {'{"a": 1}'}


def test_long_runs_of_white_space_are_within_the_limits(server, model):
    fields = {"logit_bias": {model.ids("▁")[0]: 100}, "n": 2, "temperature": 0.1}
    assert choices(server, guided_json=SCHEMAS["map"], **fields)[0]["text"].count(" " * 32) > 1


def test_strings_of_bounded_length_hold_no_control_character(server, model):
    bias = dict.fromkeys(model.ids("<0x09> <0x01> <0x0A>"), 100)
    for text in texts(server, logit_bias=bias, guided_json=short(5)):
        assert isinstance(json.loads(text), str)


def test_bytes_always_make_valid_characters(server, model):
    bias = dict.fromkeys(model.ids("<0xED> <0xE0> <0xF4> <0xF0> <0xC0>"), 100)
    for text in texts(server, logit_bias=bias, temperature=3, guided_regex=".{8}"):
        assert len(text) == 8
        assert "\N{REPLACEMENT CHARACTER}" not in text


def test_min_tokens_gives_way_at_the_end_of_a_grammar(server):
    assert set(texts(server, min_tokens=50, guided_choice=["yes", "no"])) == {"yes", "no"}
    assert set(texts(server, min_tokens=50, guided_regex="a{1,6}")) == {"aaaaaa"}


def test_ignore_eos_pads_with_end_tokens(server, model):
    fields = {"ignore_eos": True, "max_tokens": 12, "bad_words": ["return"], "return_token_ids": True}
    for choice in choices(server, guided_choice=["yes"], **fields):
        assert (choice["text"], choice["finish_reason"], len(choice["token_ids"])) == ("yes", "length", 12)
        assert choice["token_ids"][-5:] == model.ids("</s>") * 5


def test_a_stop_token_waits_for_the_end(server, model):
    [stop] = model.ids("x")
    replies = choices(server, guided_regex="[xy]{4}", stop_token_ids=[stop], logit_bias={stop: 100})
    for choice in replies:
        assert re.match("[xy]{4}", choice["text"])
        assert choice["stop_reason"] == stop


def test_bans_that_leave_the_format_nothing_fail_the_request(server, model):
    assert set(texts(server, guided_regex="[ab]c?", allowed_token_ids=model.ids("a"))) == {"a"}
    fields = {"prompt": "hello", "guided_regex": "[ab]c", "allowed_token_ids": model.ids("a")}
    error = server.http.post("/v1/completions", json=fields).json()["error"]
    assert error["code"] == 400 and "leave no token" in error["message"]


def test_a_crowd_and_preemption_change_nothing(model, server):
    def reply(running, seed):
        fields = {"seed": seed, "n": 2, "max_tokens": 100, "logprobs": 1, "temperature": 3}
        return choices(running, guided_regex="[a-z]{90}[0-9]{3}" if seed % 3 else None, **fields)

    with serve(model.folder, "--num-gpu-blocks-override", 16, "--threads", 2) as small:
        with ThreadPoolExecutor(12) as pool:
            crowded = list(pool.map(lambda seed: reply(small, seed), range(12)))
        together = choices(small, n=32, guided_regex="[0-9]{90}")
        assert small.get("/load")["preemptions"] > 0
    assert crowded == [reply(server, seed) for seed in range(12)]
    assert together == choices(server, n=32, guided_regex="[0-9]{90}")


def test_logits_beyond_a_byte_level_vocabulary_are_never_drawn(tmp_path):
    tokens = tokenizer_kinds.save("qwen2", tmp_path).get_vocab_size()
    (tmp_path / "config.json").write_text(json.dumps(bigram.config(vocab_size=tokens + 1001)))
    with serve(tmp_path, "--load-format", "dummy", "--threads", 1) as padded:
        for choice in choices(padded, guided_regex="[^a]{3}é", return_token_ids=True):
            assert re.fullmatch("[^a]{3}é", choice["text"])
            assert max(choice["token_ids"]) < tokens

"""Formats that are refused, and the limits on compiling and following a grammar."""

import contextlib
import functools
import json
import select

import pytest
from support.schemas import record
from support.server import serve

STRING = {"type": "string"}
OBJECT = {"type": "object", "properties": {"a": STRING}}


def refusal(server, status=400, **fields):
    response = server.http.post("/v1/completions", json={"prompt": "hello", "max_tokens": 200} | fields)
    assert response.status_code == status, response.text
    return response.json()["error"]


def nested(depth, wrap, innermost=STRING):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), innermost)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"response_format": "json"}, "must be an object"),
        ({"response_format": {}}, "response_format.type is required"),
        ({"response_format": {"type": "structural_tag"}}, '"json_schema"'),
        ({"response_format": {"type": "json_schema", "json_schema": {}}}, "schema is required"),
        ({"structured_outputs": {"regexp": "a"}}, "structured_outputs.regexp is not supported"),
        ({"structured_outputs": {"structural_tag": "{}"}}, "is not supported"),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "together with structured_outputs.regex"),
        ({"guided_regex": "a", "response_format": {"type": "json_object"}}, "together with response_format"),
        ({"structured_outputs": {"regex": "a", "whitespace_pattern": ""}}, "only to JSON"),
        ({"structured_outputs": {"json": {}, "whitespace_pattern": " +"}}, "empty string"),
        ({"guided_decoding_backend": "outlines"}, "is not supported"),
        ({"guided_choice": []}, "must not be empty"),
        ({"guided_choice": ["a", 1]}, "guided_choice[1] must be a string"),
        ({"guided_json": "{"}, "cannot be used"),
        ({"guided_json": 3}, "must be an object, not number"),
        ({"guided_json": False}, "nothing satisfies"),
        ({"guided_regex": "(a"}, "not closed"),
        ({"guided_regex": r"(a)\1"}, "backreferences"),
        ({"guided_regex": "a(?=a)a"}, "lookahead"),
        ({"guided_regex": "a^b"}, "no text matches"),
        ({"guided_regex": "a{4294967298}"}, "count is above"),
        ({"guided_grammar": "root ::= other"}, "other"),
        ({"guided_grammar": 'root ::= "a"\0 "b"'}, "NUL"),
        ({"guided_grammar": "root ::= Token(99999999)"}, "99999999"),
        ({"guided_grammar": "start: %json {}"}, "%json"),
        ({"guided_grammar": ""}, "cannot be used"),
    ],
)
def test_bad_fields(server, fields, words):
    error = refusal(server, **fields)
    assert words in error["message"]
    assert error["param"] == next(iter(fields))


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"type": "array", "uniqueItems": True}, '"uniqueItems" at #/properties/p'),
        ({"type": "array", "contains": STRING}, '"contains"'),
        ({"not": {"items": STRING}}, '"items"'),
        (
            OBJECT | {"required": ["b"], "additionalProperties": False},
            "at #/properties/p/additionalProperties",
        ),
        (OBJECT | {"required": [1]}, "array of strings"),
        ({"type": "object", "minProperties": 2}, '"minProperties"'),
        ({"type": "number", "multipleOf": 0.12345}, "multipleOf"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "nothing satisfies the schema at #/properties/p"),
        (STRING | {"pattern": "(?!a)."}, "lookahead"),
        (STRING | {"pattern": 1}, "must be a string"),
        ({"enum": [1], "type": "string"}, "nothing satisfies the schema at #/properties/p"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, '"integer"'),
        ({"anyOf": []}, '"anyOf"'),
        ({"$ref": "other.json"}, "into this schema"),
        ({"$ref": "#/$defs/absent"}, "there is nothing"),
        ({"$ref": "#/properties/p"}, "cannot be used"),
        ({"$ref": "#/properties/p", "minimum": 1}, "refers to itself"),
        ({"type": "text"}, '"text"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_enforced_is_refused_by_name(server, schema, words):
    assert words in refusal(server, guided_json=record(p=schema))["message"]


def chain(length):
    rules = [f'r{i} ::= "a" | r{i + 1}' for i in range(length)]
    return "\n".join(["root ::= r0", *rules, f'r{length} ::= "b"'])


def doubling(levels):
    definitions = {f"{i}": {"anyOf": [{"$ref": f"#/$defs/{i + 1}"}] * 2} for i in range(levels)}
    return {"$defs": definitions | {f"{levels}": {}}, "$ref": "#/$defs/0", "minimum": 0}


LIMITS = {
    "size": ({"guided_regex": "a" * 262145}, "262145 bytes, and the limit is 262144"),
    "depth": ({"guided_json": json.dumps(nested(70, lambda inner: {"items": inner}))}, "64"),
    "members": ({"guided_json": record(**{f"p{i}": {} for i in range(4097)})}, "4097 members"),
    "branches": ({"guided_json": doubling(25)}, "too much"),
    "brackets": ({"guided_regex": "(" * 100000 + "a" + ")" * 100000}, "cannot be used"),
    "brackets in a pattern": ({"guided_json": {"pattern": "(" * 100000 + "a" + ")*" * 50000}}, "cannot be"),
    "states": ({"guided_json": {"pattern": "(((a{100}){100}){100}){100}"}}, "cannot be used"),
    "counts": ({"guided_regex": "(a{9999}){9999}"}, "smaller counts"),
    "memory": (
        {"guided_grammar": "root ::= " + " ".join(f'"{i}"{{0,128}}' for i in range(15000))},
        "too much memory",
    ),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits(server, name):
    fields, words = LIMITS[name]
    assert words in refusal(server, **fields)["message"]


def test_a_long_chain_of_rules_does_not_overflow_the_stack(server):
    response = server.http.post("/v1/completions", json={"prompt": "a", "guided_grammar": chain(10000)})
    assert "too much" in response.text or response.json()["choices"][0]["text"] in "ab"


def test_a_grammar_with_no_way_on_fails_its_request(server):
    assert (
        "cannot be completed"
        in refusal(server, guided_grammar='root ::= "a" root2\nroot2 ::= root2')["message"]
    )


def test_a_grammar_too_ambiguous_to_follow_fails_its_request(server, model):
    grammar = 'root ::= s "!"\ns ::= s s s | s s | [a-z ]'
    assert (
        "less ambiguous"
        in refusal(server, guided_grammar=grammar, allowed_token_ids=model.ids("▁question"))["message"]
    )


def test_compiling_holds_up_neither_other_requests_nor_shutdown(model):
    with serve(model.folder, "--threads", 1) as server:
        server.complete("hello", guided_choice=["known"])
        slow = [{"prompt": "a", "guided_json": {"pattern": f".{{{i}}}" * 300}} for i in range(90, 96)]
        with contextlib.ExitStack() as stack:
            waiting = [stack.enter_context(server.request(**body)).sock for body in slow]
            assert server.complete("hello", temperature=0)["choices"][0]["text"] == " world the model token"
            assert server.complete("hello", guided_choice=["known"])["choices"][0]["text"] == "known"
            answered, _, _ = select.select(waiting, [], [], 0)
            assert len(answered) < len(waiting) - 2


def test_a_format_needs_a_tokenizer(endless_model):
    with serve(*endless_model) as server:
        assert "needs a tokenizer" in refusal(server, prompt=[1], guided_regex="a")["message"]

"""/openapi.json is valid, and is true of the server: its routes, its request fields and its replies."""

import re

import jsonschema
import openapi_spec_validator
import pytest
from support import speech
from support.openapi import check_reply, fields_of, request_schema
from support.paths import ROOT
from support.server import serve

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
MESSAGES = [{"role": "user", "content": "hi"}]
LEAST = {
    COMPLETIONS: {"prompt": "hello"},
    CHAT: {"messages": MESSAGES, "max_tokens": 8},
    "/detokenize": {"tokens": [7]},
    "/tokenize": {"prompt": "hello"},
    "/v1/responses": {"input": "hi", "max_output_tokens": 8},
    "/v1/messages": {"messages": MESSAGES, "max_tokens": 8},
}
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"const": {}}}}


@pytest.fixture(scope="module")
def document(server):
    return server.get("/openapi.json")


def test_it_is_valid(document, server):
    openapi_spec_validator.OpenAPIV31SpecValidator(document).validate()
    assert document["info"]["version"] == server.get("/version")["version"]


def test_it_has_the_routes_and_their_methods(document, server):
    source = (ROOT / "src/server/routes.cpp").read_text()
    routed = set(re.findall(r'"(/[a-z][a-z0-9/._]*[a-z])"', source))
    assert len(routed) > 10 and routed <= set(document["paths"])
    for path, operations in document["paths"].items():
        for method in ["get", "post", "delete"]:
            status = server.http.request(method, path.replace("{name}", "alias")).status_code
            # Some routes are off by default, and no response has been stored.
            answers = (404,) if "It needs VLLM_" in str(operations) or path.endswith("{id}") else (200, 400)
            assert status in (answers if method in operations else (405,)), (method, path)


def test_it_says_which_routes_need_no_key(document, endless_model):
    with serve(*endless_model, "--api-key", "sesame") as server:
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                assert (server.http.request(method, path).status_code == 401) == ("security" not in operation)


@pytest.mark.parametrize("path", LEAST)
def test_the_server_reads_each_field(document, server, path):
    fields = fields_of(document, request_schema(document, path)) - {"user"}
    for name in fields:
        wrong = [[[0.5]]] if name != "guided_json" else 0.5
        response = server.http.post(path, json=LEAST[path] | {name: wrong})
        assert response.status_code == 400 and name in response.json()["error"]["message"], name


def test_it_has_each_field_that_the_server_reads(document):
    code = "".join(
        path.read_text()
        for part in ["server", "server/agents", "frontend"]
        for path in (ROOT / "src" / part).glob("*.cpp")
    )
    read = set(re.findall(r'\b(?:request|body)\["(\w+)"\]', code))
    described = set().union(
        *(
            fields_of(document, request_schema(document, p))
            for p in [
                *LEAST,
                "/v1/load_lora_adapter",
                "/collective_rpc",
                "/pooling",
                "/rerank",
                speech.TRANSCRIPTIONS,
            ]
        )
    )
    assert len(read) > 25 and read - described == set()


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (COMPLETIONS, {"logprobs": 2, "echo": True, "prompt_logprobs": 1, "return_token_ids": True}),
        (COMPLETIONS, {"prompt": [[7], [8]], "n": 2, "stop": ["the"], "seed": 1, "top_k": None}),
        (CHAT, {"logprobs": True, "top_logprobs": 2, "prompt_logprobs": 1, "return_token_ids": True}),
        (CHAT, {"tools": [TOOL], "tool_choice": TOOL}),
        (CHAT, {"structured_outputs": {"choice": ["a"]}, "response_format": {"type": "text"}}),
        ("/tokenize", {"return_token_strs": True}),
        ("/detokenize", {}),
        ("/v1/responses", {"instructions": "Be brief.", "metadata": {"a": "b"}}),
        ("/v1/messages", {"system": "Be brief.", "stop_sequences": ["the"]}),
    ],
)
def test_requests_and_replies_match_it(document, server, path, fields):
    body = LEAST[path] | fields
    schema = request_schema(document, path) | {"components": document["components"]}
    jsonschema.Draft202012Validator(schema).validate(body)
    check_reply(document, path, "post", server.post(path, **body))
    if path in (CHAT, COMPLETIONS):
        for event in server.stream(path, **body, stream_options={"include_usage": True}):
            check_reply(document, path, "post", event)


@pytest.mark.parametrize("path", ["/v1/models", "/v1/models/{name}", "/version", "/load", "/plan"])
def test_the_other_replies_match_it(document, server, path):
    check_reply(document, path, "get", server.get(path.replace("{name}", "alias")))


def test_a_transcript_and_an_encoders_plan_match_it(document, tmp_path):
    with serve(speech.write_small_whisper(tmp_path), "--load-format", "dummy", "--threads", 1) as server:
        reply = speech.transcribe(server, speech.encode(speech.noise(1)), response_format="verbose_json")
        check_reply(document, speech.TRANSCRIPTIONS, "post", reply)
        check_reply(document, "/plan", "get", server.get("/plan"))

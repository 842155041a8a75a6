"""Anthropic's Messages API, held to the types of Anthropic's SDK and to what the chat route does."""

import json

import anthropic
import pydantic
import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from support import dummy_media
from support.agent_apis import (
    BLOCKS,
    CONTEXT,
    FIXED,
    SCRIPTS,
    assert_prompt_is_chats,
    last_event_at_shutdown,
    serve_agent_model,
    stream_of,
)
from support.pictures import data_url, picture
from support.tool_calls import CONVERSATION, WEATHER
from support.tool_calls import TOOLS as CHAT_TOOLS

PATH = "/v1/messages"
TOOLS = [
    {"name": "get_weather", "description": "Tells <the> weather.", "input_schema": WEATHER},
    {"name": "get_time", "description": "Tells the time."},
]
EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)


@pytest.fixture(autouse=True)
def without_tracing(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_OPEN_TELEMETRY", "false")


def client_of(server, key="unused"):
    http = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0, http_client=http)


def asking(content, **fields):
    return {"model": "m", "messages": [{"role": "user", "content": content}], "max_tokens": 100} | fields


def blocks(message):
    return [
        (block["name"], json.dumps(block["input"], ensure_ascii=False))
        if block["type"] == "tool_use"
        else ("reasoning" if block["type"] == "thinking" else "text", block[block["type"]])
        for block in message["content"]
    ]


def joined(events):
    """The message of a stream, whose every event must be valid and in its place."""
    for event in events:
        EVENT.validate_python(event, strict=True)
    start, *middle, ending, stop = events
    assert [e["type"] for e in (start, ending, stop)] == ["message_start", "message_delta", "message_stop"]
    indices = [event["index"] for event in middle]
    assert indices == sorted(indices)
    content = []
    for index in range(len(set(indices))):
        opening, *deltas, closing = (event for event in middle if event["index"] == index)
        assert (opening["type"], closing["type"]) == ("content_block_start", "content_block_stop")
        block = dict(opening["content_block"])
        for event in deltas:
            (key,) = event["delta"].keys() - {"type"}
            block[key] = block.get(key, "") + event["delta"][key]
        arguments = block.pop("partial_json", "")
        content.append(block | ({"input": json.loads(arguments)} if arguments.endswith("}") else {}))
    return start["message"] | ending["delta"] | {"content": content, "usage": ending["usage"]}


def outcome(server, body):
    """The blocks, stop reason and stop sequence, which streaming must not change."""
    whole = server.post(PATH, **body)
    Message.model_validate(whole, strict=True)
    first, second = (
        (blocks(message), message["stop_reason"], message["stop_sequence"], message["usage"]["output_tokens"])
        for message in (whole, joined(stream_of(server, PATH, body)))
    )
    assert first == second
    return first[:3]


def prompt_of(server, **body):
    usage = server.post(PATH, **body | {"max_tokens": 1})["usage"]
    return usage["input_tokens"] + usage["cache_read_input_tokens"], usage["cache_read_input_tokens"]


def test_the_sdk_finishes_a_streamed_tool_loop(scripted):
    calls = []

    @anthropic.beta_tool
    def get_weather(city: str) -> str:
        calls.append(city)
        return f"Rain in {city}"

    @anthropic.beta_tool
    def get_time() -> str:
        calls.append("time")
        return "Noon"

    turns = []
    with client_of(scripted) as client:
        body = asking("calls", system="Help.", thinking={"type": "enabled", "budget_tokens": 1024})
        for stream in client.beta.messages.tool_runner(**body, tools=[get_weather, get_time], stream=True):
            for event in stream:
                if event.type.startswith(("message_", "content_block_")):  # The SDK adds others of its own.
                    EVENT.validate_python(event.to_dict(), strict=True)
            turns.append(stream.get_final_message().to_dict())
    assert [blocks(turn) for turn in turns] == list(BLOCKS.values()) and sorted(calls) == [
        "Zürich",
        "time",
        "time",
    ]
    assert [turn["stop_reason"] for turn in turns] == ["tool_use", "tool_use", "end_turn"]
    assert [turn["usage"]["cache_read_input_tokens"] > 0 for turn in turns[1:]] == [True, True]


CALLS = BLOCKS["calls"]


@pytest.mark.parametrize(
    ("script", "fields", "expected"),
    [
        ("calls", {}, (CALLS, "tool_use", None)),
        ("again", {}, (BLOCKS["again"], "tool_use", None)),
        ("plain", {}, (BLOCKS["plain"], "end_turn", None)),
        ("plain", {"stop_sequences": ["ord"]}, ([("text", "Just w")], "stop_sequence", "ord")),
        ("calls", {"max_tokens": 8}, ([*CALLS[:2], ("get_weather", "{}")], "max_tokens", None)),
        ("calls", {"thinking": {"type": "adaptive", "display": "omitted"}}, (CALLS[1:], "tool_use", None)),
        (
            "calls",
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
            (CALLS[:3], "tool_use", None),
        ),
        (
            "again",
            {"tool_choice": {"type": "none"}},
            ([("reasoning", "So "), ("text", "".join(SCRIPTS["again"][1:]))], "end_turn", None),
        ),
    ],
)
def test_a_message_is_the_same_streamed_or_not(scripted, script, fields, expected):
    assert outcome(scripted, asking(script, tools=TOOLS) | fields) == expected


def test_a_message_cut_at_any_token_is_valid(scripted):
    for length in range(1, len(SCRIPTS["calls"]) + 1):
        assert outcome(scripted, asking("calls", tools=TOOLS, max_tokens=length))[1] == "max_tokens"


@pytest.mark.parametrize(
    "choice", [{"type": "any", "disable_parallel_tool_use": True}, {"type": "tool", "name": "f"}]
)
def test_a_call_can_be_forced(server, choice):
    body = asking(
        "hi", model="alias", seed=0, tools=[{"name": "f", "input_schema": FIXED}], tool_choice=choice
    )
    assert outcome(server, body) == ([("f", '{"answer": 42}')], "tool_use", None)


def test_text_can_be_held_to_a_schema(server):
    shape = {"format": {"type": "json_schema", "schema": FIXED}}
    ((_, written),) = outcome(server, asking("hi", model="alias", seed=0, output_config=shape))[0]
    assert json.loads(written) == FIXED["const"]


def text(words):
    return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}


def test_blocks_give_chats_prompt(scripted):
    question, turn, rain, noon = CONVERSATION
    messages = [
        *[{"role": "system", "content": "Be\nbrief."}, question],
        *[turn | {"content": "Let me see.", "reasoning": "Hmm"}, rain, noon | {"content": "Error:\nNoon"}],
        {"role": "user", "content": "So?\nWell?"},
    ]
    chat = {"messages": messages, "tools": CHAT_TOOLS, "reasoning_effort": "low"}
    said = [
        *[{"type": "thinking", "thinking": "Hmm", "signature": "x"}, text("Let me see.")],
        {"type": "tool_use", "id": "call00001", "name": "get_weather", "input": {"city": "Zürich"}},
        {"type": "tool_use", "id": "call00002", "name": "get_time", "input": {}},
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "call00001", "content": [text("Rain")]},
        {"type": "tool_result", "tool_use_id": "call00002", "content": "Noon", "is_error": True},
    ]
    body = {
        "system": [text("x-anthropic-billing-header: cch=1;"), text("Be"), text("brief.")],
        "messages": [
            *[question, {"role": "assistant", "content": said}],
            *[{"role": "user", "content": [*results, text("So?")]}, {"role": "user", "content": "Well?"}],
        ],
        "tools": TOOLS,
        "output_config": {"effort": "low"},
        "metadata": {"user_id": "u"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    }
    size = assert_prompt_is_chats(scripted, chat, lambda **salt: prompt_of(scripted, **body, **salt))
    assert scripted.post(f"{PATH}/count_tokens?beta=true", **body) == {"input_tokens": size}


def test_thinking_can_be_disabled(scripted):
    chat = {"messages": asking("plain")["messages"], "chat_template_kwargs": {"enable_thinking": False}}
    body = asking("plain", thinking={"type": "disabled"})
    assert_prompt_is_chats(scripted, chat, lambda **salt: prompt_of(scripted, **body, **salt))


def test_the_model_goes_on_with_its_own_last_message(server):
    messages = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello world the"}]
    assert outcome(server, {"messages": messages, "temperature": 0})[0] == [("text", " model token")]


def test_images_are_chats_on_both_routes(tmp_path):
    url = data_url(picture(0, 45, 31))
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": url.split(",")[1]},
    }
    parts = [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": "0123456789" * 3}]
    chat = {"messages": dummy_media.chat(dummy_media.url_part(url), parts[1]["text"])["messages"]}
    with dummy_media.serve_dummy("llava", tmp_path) as llava:

        def ask_for_response(**salt):
            body = {"input": [{"role": "user", "content": parts}], "max_output_tokens": 1}
            usage = llava.post("/v1/responses", **body, **salt)["usage"]
            return usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]

        body = {"messages": [{"role": "user", "content": [image, text(parts[1]["text"])]}]}
        assert assert_prompt_is_chats(llava, chat, lambda **salt: prompt_of(llava, **body, **salt)) > 16
        assert_prompt_is_chats(llava, chat, ask_for_response)
        # Only decoding finds this damage.
        parts[0]["image_url"] = url[: len(url) // 2]
        response = llava.http.post(
            "/v1/responses", json={"input": [{"role": "user", "content": parts}], "stream": True}
        )
        assert response.status_code == 400 and response.json()["error"]["message"].startswith("input")


IMAGE = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": [text("Look"), IMAGE]}
REFUSALS = [
    (asking("plain", messages=[]), "messages must hold at least one"),
    (asking([{"type": "document"}]), "messages[0].content[0].type is document"),
    (asking([{"type": "image", "source": {"type": "file"}}]), "messages[0].content[0].source.type is file"),
    (asking([RESULT], system="Look."), "messages[0].content[0].content[1] is image input"),
    (asking("plain", system=[IMAGE]), "system[0].type is image"),
    (asking("\0" * CONTEXT), "messages has"),
    (asking("plain", max_tokens=0), "max_tokens must be at least 1"),
    (asking("plain", stop_sequences=["a", ""]), "stop_sequences[1] must not be"),
    (asking("plain", tools=[{"type": "web_search_20250305"}]), "tools[0].type is web_search_20250305"),
    (asking("plain", tools=[{"name": "f", "input_schema": 1}]), "tools[0].input_schema must be an object"),
    (asking("plain", tool_choice={"type": "any"}), 'tool_choice is "any", but there are no tools'),
    (
        asking("plain", output_config={"format": {"schema": {"$ref": "#/no"}}}),
        "output_config.format.schema cannot",
    ),
    (asking("plain", thread={"type": "create"}), "thread is not supported"),
    (asking("plain", mcp_servers=[{}]), "mcp_servers is not supported"),
    (
        asking("plain", context_management={"edits": [{"type": "compact"}]}),
        "context_management.edits[0].type",
    ),
]


@pytest.mark.parametrize(("body", "start"), REFUSALS, ids=[start for _, start in REFUSALS])
def test_an_error_names_the_callers_field(scripted, body, start):
    response = scripted.http.post(PATH, json=body)
    error = ErrorResponse.model_validate(response.json(), strict=True).error
    assert (response.status_code, error.type) == (400, "invalid_request_error")
    assert error.message.startswith(start), error


def test_keys_and_errors_are_anthropics(tmp_path):
    flags = ["--api-key", "sesame", "--max-body-bytes", 4096, "--shutdown-timeout", 0]
    with serve_agent_model(tmp_path, *flags) as server:
        for key, body, status, kind in [
            ("wrong", asking("plain"), 401, "authentication_error"),
            ("sesame", asking("plain", model="claude"), 404, "not_found_error"),
            ("sesame", asking("a" * 5000), 413, "invalid_request_error"),
        ]:
            with client_of(server, key) as client, pytest.raises(anthropic.APIStatusError) as refusal:
                client.messages.create(**body)
            assert (refusal.value.status_code, refusal.value.body["error"]["type"]) == (status, kind)
            assert refusal.value.request_id
        with client_of(server, "sesame") as client:
            assert client.messages.create(**asking("plain")).content[0].text == "Just words."
        server.http.headers["Authorization"] = "Bearer sesame"
        last = last_event_at_shutdown(server, PATH, asking("plain", max_tokens=None))
        assert ErrorResponse.model_validate(last, strict=True).error.type == "overloaded_error"

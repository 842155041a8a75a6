"""OpenAI's Responses API, held to the types of OpenAI's SDK and to what the chat route does."""

import asyncio
import json
import random

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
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
from support.tool_calls import CONVERSATION
from support.tool_calls import TOOLS as CHAT_TOOLS

PATH = "/v1/responses"
TOOLS = [{"type": "function", **tool["function"]} for tool in CHAT_TOOLS]
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


def block_of(item):
    if item["type"] == "function_call":
        return item["name"], item["arguments"]
    (part,) = item["content"]
    return "reasoning" if item["type"] == "reasoning" else "text", part["text"]


def joined(events):
    """The last response of a stream, whose every event must be valid, in its place, and agree with it."""
    for number, event in enumerate(events):
        assert EVENT.validate_python(event, strict=True).sequence_number == number
    created, in_progress, *middle, last = events
    response = last["response"]
    assert (created["type"], in_progress["type"]) == ("response.created", "response.in_progress")
    assert last["type"] == f"response.{response['status']}" and created["response"]["id"] == response["id"]
    assert [event["output_index"] for event in middle] == sorted(event["output_index"] for event in middle)
    for index, item in enumerate(response["output"]):
        added, *inner, done = (event for event in middle if event["output_index"] == index)
        assert (added["type"], done["type"]) == ("response.output_item.added", "response.output_item.done")
        assert done["item"] == item and {event["item_id"] for event in inner} == {added["item"]["id"]}
        if item["type"] != "function_call":
            opening, *inner, closing = inner
            assert opening["part"] == closing["part"] | {"text": ""} and [closing["part"]] == item["content"]
        *deltas, whole = inner
        text = "".join(event["delta"] for event in deltas)
        assert text == whole.get("text", whole.get("arguments")) == block_of(item)[1]
    return response


def respond(server, **body):
    """The response, which streaming and storing must not change."""
    whole, streamed = server.post(PATH, **body), joined(stream_of(server, PATH, body))
    Response.model_validate(whole, strict=True)
    summaries = [
        ([(*block_of(item), item["status"]) for item in r["output"]], r["status"], r["usage"]["total_tokens"])
        for r in (whole, streamed)
    ]
    assert summaries[0] == summaries[1]
    for response in (whole, streamed):
        assert not response["store"] or server.get(f"{PATH}/{response['id']}") == response
    return whole


def blocks(response):
    return [block_of(item) for item in response["output"]]


def prompt_of(server, **body):
    usage = server.post(PATH, **body, max_output_tokens=1)["usage"]
    return usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("remembers", ["the client", "the server"])
def test_the_agents_sdk_finishes_a_streamed_tool_loop(scripted, remembers, monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    import agents  # It takes seconds.

    agents.set_tracing_disabled(True)
    calls = []

    @agents.function_tool
    async def get_weather(city: str) -> str:
        calls.append(city)
        return f"Rain in {city}"

    @agents.function_tool
    async def get_time() -> str:
        calls.append("time")
        return "Noon"

    async def run():
        http = openai.DefaultAsyncHttpxClient(trust_env=False)
        async with openai.AsyncOpenAI(base_url=f"{scripted.url}/v1", api_key="-", http_client=http) as client:
            model = agents.OpenAIResponsesModel("m", client)
            agent = agents.Agent("Guide", instructions="Help.", model=model, tools=[get_weather, get_time])
            result = agents.Runner.run_streamed(
                agent, "calls", auto_previous_response_id=remembers == "the server"
            )
            events = [event async for event in result.stream_events()]
        return result, [event.data.to_dict() for event in events if event.type == "raw_response_event"]

    result, events = asyncio.run(run())
    assert result.final_output == "Just words." and sorted(calls) == ["Zürich", "time", "time"]
    starts = [i for i, event in enumerate(events) if event["type"] == "response.created"]
    turns = [joined(events[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=True)]
    assert [blocks(turn) for turn in turns] == list(BLOCKS.values())
    assert (turns[-1]["previous_response_id"] == turns[1]["id"]) == (remembers == "the server")


def test_the_openai_sdk_streams_counts_and_deletes(scripted):
    responses = scripted.openai().responses
    with responses.stream(model="m", input="plain") as stream:
        response = stream.get_final_response()
    assert response.output_text == responses.retrieve(response.id).output_text == "Just words."
    assert responses.input_tokens.count(model="m", input="plain").input_tokens == response.usage.input_tokens
    responses.delete(response.id)
    for use in (responses.retrieve, responses.delete, lambda id: responses.create(previous_response_id=id)):
        with pytest.raises(openai.NotFoundError, match=response.id):
            use(response.id)


def test_a_response_cut_at_any_token_is_chats_streamed_or_not(scripted):
    for length in range(1, len(SCRIPTS["calls"]) + 1):
        response = respond(scripted, input="calls", tools=TOOLS, max_output_tokens=length)
        asked = {
            "messages": [{"role": "user", "content": "calls"}],
            "tools": CHAT_TOOLS,
            "max_tokens": length,
        }
        message = scripted.post("/v1/chat/completions", **asked)["choices"][0]["message"]
        expected = [("reasoning", message["reasoning"]), ("text", message["content"])]
        expected += [tuple(call["function"].values()) for call in message.get("tool_calls", [])]
        assert blocks(response) == [block for block in expected if block[1] is not None]
        assert response["incomplete_details"] == {"reason": "max_output_tokens"}
        assert response["usage"]["output_tokens"] == length
        assert [item["status"] for item in response["output"]][-1:] in ([], ["incomplete"])


def test_items_give_chats_prompt(scripted):
    question, turn, *results = CONVERSATION
    turn = turn | {"content": "Let me see.", "reasoning": "Hmm"}
    system = {"role": "system", "content": "Be brief."}
    chat = {"messages": [system, question, turn, *results], "tools": CHAT_TOOLS, "reasoning_effort": "low"}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": question["content"]}]},
        {"type": "reasoning", "summary": [{"text": "Less"}], "content": [{"text": "Hmm"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Let me see."}]},
        *(
            {"type": "function_call", "call_id": call["id"], **call["function"]}
            for call in turn["tool_calls"]
        ),
        *(
            {"type": "function_call_output", "call_id": r["tool_call_id"], "output": r["content"]}
            for r in results
        ),
    ]
    body = {"instructions": "Be brief.", "input": items, "tools": TOOLS, "reasoning": {"effort": "low"}}
    assert_prompt_is_chats(scripted, chat, lambda **salt: prompt_of(scripted, **body, **salt))


def test_an_earlier_response_brings_its_conversation_but_not_its_instructions(scripted):
    first = respond(scripted, input="plain", instructions="Forget this.")
    second = respond(scripted, input="again", previous_response_id=first["id"])
    assert scripted.http.delete(f"{PATH}/{first['id']}").json()["deleted"] is True
    texts = ["plain", "Just words.", "again", blocks(second)[1][1], "more"]
    chat = {"messages": [{"role": ["user", "assistant"][i % 2], "content": t} for i, t in enumerate(texts)]}
    chat["messages"][3]["reasoning"] = "So "
    body = {"input": "more", "previous_response_id": second["id"]}
    assert_prompt_is_chats(scripted, chat, lambda **salt: prompt_of(scripted, **body, **salt))


def test_fields_that_steer_the_output(scripted):
    usual = respond(scripted, input="calls", tools=TOOLS)
    assert (
        blocks(usual) == BLOCKS["calls"] and usual["usage"]["output_tokens_details"]["reasoning_tokens"] == 3
    )
    assert len({item.get("call_id") for item in usual["output"]}) == 3
    assert (
        blocks(respond(scripted, input="calls", tools=TOOLS, parallel_tool_calls=False))
        == BLOCKS["calls"][:3]
    )
    cut = {"truncation": "auto", "max_output_tokens": CONTEXT - 5}
    assert respond(scripted, input="plain", **cut)["usage"]["input_tokens"] == 5
    unlimited = respond(scripted, input="a b " * CONTEXT, truncation="auto")
    assert unlimited["usage"]["input_tokens"] == CONTEXT - CONTEXT // 4


@pytest.mark.parametrize("field", [{"max_tokens": 2}, {"response_format": {"type": "json_object"}}])
def test_chats_own_fields_are_refused(server, field):
    response = server.http.post(PATH, json={"input": "hi"} | field)
    assert response.status_code == 400 and response.json()["error"]["param"] in field


def test_a_call_can_be_forced_and_text_held_to_a_schema(server):
    tool = {"type": "function", "name": "f", "parameters": FIXED}
    for choice in ("required", {"type": "function", "name": "f"}):
        forced = respond(
            server, input="hi", seed=0, tools=[tool], tool_choice=choice, parallel_tool_calls=False
        )
        assert [(name, json.loads(arguments)) for name, arguments in blocks(forced)] == [
            ("f", FIXED["const"])
        ]
    shape = {"format": {"type": "json_schema", "name": "n", "schema": FIXED}}
    assert json.loads(blocks(respond(server, input="hi", seed=0, text=shape))[0][1]) == FIXED["const"]


def test_what_clients_always_send_changes_nothing(scripted):
    extras = {"include": ["reasoning.encrypted_content"], "metadata": {"line": "a\u2028b"}, "store": False}
    extras |= {"prompt_cache_key": "k", "background": False, "truncation": "disabled", "user": "u"}
    response = respond(scripted, input="plain", **extras)
    assert blocks(response) == BLOCKS["plain"] and response["metadata"] == extras["metadata"]
    assert scripted.http.get(f"{PATH}/{response['id']}").status_code == 404


def test_a_response_of_many_pieces(scripted):
    body = {"input": "plain", "metadata": {"note": "é" * 30_000}, "logit_bias": {"100": 100}}
    response = respond(scripted, **body, max_output_tokens=1000)
    assert response["store"] and response["metadata"] == body["metadata"]
    assert len(blocks(response)[0][1]) >= 1000


IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
REFUSALS = [
    ({"input": None}, "input must be a string or an array"),
    ({"input": []}, "input must hold at least one"),
    ({"input": [{"type": "item_reference", "id": "x"}]}, "input[0].type is item_reference"),
    ({"input": [{"role": "tool", "content": ""}]}, "input[0].role is tool"),
    (
        {"input": [{"role": "user", "content": [{"type": "input_file"}]}]},
        "input[0].content[0].type is input_file",
    ),
    ({"input": [{"role": "user", "content": [IMAGE | {"file_id": "f"}]}]}, "input[0].content[0].file_id"),
    (
        {"instructions": "Look.", "input": [{"role": "user", "content": [IMAGE]}]},
        "input[0].content[0] is image input",
    ),
    (
        {"input": [{"type": "function_call_output", "call_id": "c", "output": [IMAGE]}]},
        "input[0].output[0] is image",
    ),
    ({"input": "\0" * CONTEXT}, "input has"),
    ({"max_output_tokens": 0}, "max_output_tokens must be at least 1"),
    ({"max_output_tokens": CONTEXT}, f"max_output_tokens is {CONTEXT}"),
    ({"tools": [{"type": "web_search"}]}, "tools[0].type is web_search"),
    ({"tools": [{"type": "function", "name": ""}]}, "tools[0].name must have"),
    ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "f"}}, "tool_choice names f"),
    ({"tool_choice": {"type": "allowed_tools"}}, "tool_choice.type is allowed_tools"),
    ({"text": {"format": {"type": "yaml"}}}, "text.format.type must be"),
    (
        {"text": {"format": {"type": "json_schema", "schema": {"$ref": "#/no"}}}},
        "text.format.schema cannot be used",
    ),
    ({"reasoning": {"effort": 3}}, "reasoning.effort must be a string"),
    ({"include": ["message.output_text.logprobs"]}, "include[0] asks for log-probabilities"),
    ({"top_p": 2}, "top_p"),
    *(({name: "x"}, f"{name} is not supported") for name in ["background", "conversation", "prompt"]),
]


@pytest.mark.parametrize(("fields", "start"), REFUSALS, ids=[start for _, start in REFUSALS])
def test_an_error_names_the_callers_field(scripted, fields, start):
    response = scripted.http.post(PATH, json={"input": "plain"} | fields)
    error = response.json()["error"]
    assert response.status_code == 400 and error["message"].startswith(start), error
    assert error["param"] in fields and start.startswith(error["param"])


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    """Its store has 1 MiB."""
    flags = ["--api-key", "one", "two", "--host-pool-bytes", "8MiB", "--shutdown-timeout", 0]
    with serve_agent_model(tmp_path_factory.mktemp("keyed"), *flags) as server:
        yield server


def as_key(server, key, method, path="", **body):
    headers = {"Authorization": f"Bearer {key}"}
    return server.http.request(method, PATH + path, json=body or None, headers=headers)


def store(server, key, size=0):
    return as_key(server, key, "POST", input="plain", metadata={"filler": "x" * size}).json()


def is_kept(server, key, response):
    return as_key(server, key, "GET", "/" + response["id"]).status_code == 200


def test_a_key_never_sees_anothers_response(keyed):
    response = store(keyed, "one")
    assert not is_kept(keyed, "two", response)
    assert as_key(keyed, "two", "DELETE", "/" + response["id"]).status_code == 404
    for path in ("", "/input_tokens"):
        refused = as_key(keyed, "two", "POST", path, input="plain", previous_response_id=response["id"])
        assert refused.status_code == 404 and refused.json()["error"]["param"] == "previous_response_id"
    assert is_kept(keyed, "one", response)


def test_a_full_store_drops_the_oldest_of_the_key_that_has_most(keyed):
    rng = random.Random(0)
    modest, favourite = store(keyed, "two", 50_000), store(keyed, "one", 50_000)
    flood = []
    for _ in range(30):
        flood.append(store(keyed, "one", rng.randrange(50_000, 150_000)))
        assert flood[-1]["store"] and is_kept(keyed, "one", favourite)
    kept = [is_kept(keyed, "one", response) for response in flood]
    assert kept == sorted(kept) and is_kept(keyed, "two", modest)
    assert 0.7 * 2**20 < sum(len(r["metadata"]["filler"]) for r in flood[-sum(kept) :]) < 2**20
    too_large = store(keyed, "one", 300_000)
    assert (
        blocks(too_large) == BLOCKS["plain"]
        and not too_large["store"]
        and not is_kept(keyed, "one", too_large)
    )


def test_a_client_that_leaves_cancels_its_response(scripted):
    with scripted.request(PATH, input="plain", ignore_eos=True, stream=True):
        scripted.wait_for_load(server_load=1, running=1)
    scripted.wait_for_load(server_load=0, running=0, host_pool_used=0)


def test_a_stream_that_fails_says_so(keyed):
    keyed.http.headers["x-api-key"] = "one"
    event = EVENT.validate_python(last_event_at_shutdown(keyed, PATH, {"input": "plain"}), strict=True)
    assert event.type == "response.failed" and "shutting down" in event.response.error.message

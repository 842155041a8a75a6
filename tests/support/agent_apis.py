"""A scripted model for tool loops, and clients of the Responses and Messages APIs that check all they get."""

import json
import uuid

from support.server import serve
from support.tool_calls import save_scripted_model

CHAT = "/v1/chat/completions"
CONTEXT = 2**13
FIXED = {"type": "object", "const": {"answer": 42}}

# It shows everything. The user's message names a script; the tools' right answers lead on to two more.
TEMPLATE = (
    "{{ [tools or [], messages] | tojson }}{{ enable_thinking }}{{ reasoning_effort }}"
    "{% set results = messages | selectattr('role', 'eq', 'tool') | map(attribute='content') | join(',') %}"
    "{% set script = {'Rain in Zürich,Noon': 'again', 'Rain in Zürich,Noon,Noon': 'plain'}.get(results) %}"
    "{% if add_generation_prompt %}The padding fills a block: 0123456789012345"
    "<|{{ script or messages[-1].content }}|>{% endif %}"
)

TIME_CALL = '<tool_call>\n{"name": "get_time", "arguments": {}}\n</tool_call>'
SCRIPTS = {
    "calls": [
        *["<think>", "Why", " not?", "</think>", "\n\nLet me look.", "<tool_call>", '\n{"name": "get_'],
        *['weather", "arguments": {"ci', 'ty": "Zürich"}}\n', "</tool_call>", "\n" + TIME_CALL],
    ],
    "again": ["<think>So </think>", TIME_CALL, " Done."],
    "plain": ["Just ", "words."],
}

# The blocks of each script, as (kind, text) or (function, arguments).
BLOCKS = {
    "calls": [
        *[("reasoning", "Why not?"), ("text", "\n\nLet me look.")],
        *[("get_weather", '{"city": "Zürich"}'), ("get_time", "{}")],
    ],
    "again": [("reasoning", "So "), ("get_time", "{}"), ("text", " Done.")],
    "plain": [("text", "Just words.")],
}


def serve_agent_model(folder, *flags):
    config = save_scripted_model(folder, "hermes", SCRIPTS) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": CONTEXT}))
    (folder / "agent.jinja").write_text(TEMPLATE)
    return serve(
        folder,
        *("--threads", 1, "--served-model-name", "m", "--chat-template", folder / "agent.jinja"),
        *("--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"),
        *("--override-generation-config", '{"temperature": 0}', "--kv-cache-memory-bytes", "64MiB", *flags),
    )


def events_in(stream):
    """The events of a stream's text, each of which must be named after its type."""
    *frames, rest = stream.split("\n\n")
    assert rest == ""
    events = []
    for frame in frames:
        name, data = frame.splitlines()
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


def stream_of(server, path, body):
    response = server.http.post(path, json=body | {"stream": True})
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    return events_in(response.text)


def assert_prompt_is_chats(server, chat, ask):
    """`ask(**fields)` gives the size of its prompt and the cached part, which must be all that can be."""
    salt = uuid.uuid4().hex
    size = server.post(CHAT, **chat, max_tokens=1, cache_salt=salt)["usage"]["prompt_tokens"]
    assert ask(cache_salt=salt) == (size, (size - 1) // 16 * 16)
    return size


def last_event_at_shutdown(server, path, body):
    with server.http.stream("POST", path, json=body | {"stream": True, "ignore_eos": True}) as response:
        pieces = response.iter_text()
        first = next(pieces)
        server.process.terminate()
        events = events_in(first + "".join(pieces))
    assert server.process.wait(60) == 0
    return events[-1]

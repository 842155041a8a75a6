"""Asks for a chat reply whole and streamed, and checks that the two agree."""

from support.tool_calls import TOOLS

PATH = "/v1/chat/completions"


def asking(script, **fields):
    return {"messages": [{"role": "user", "content": script}], "tools": TOOLS, "temperature": 0} | fields


def joined(chunks, index):
    """A streamed choice's reasoning, content, calls and finish reason."""
    texts, calls = {"reasoning": "", "reasoning_content": "", "content": ""}, []
    choices = [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]
    for choice in choices:
        texts = {name: text + choice["delta"].get(name, "") for name, text in texts.items()}
        for part in choice["delta"].get("tool_calls", []):
            if part["index"] == len(calls):
                assert part.pop("id") and part.pop("type") == "function"
                calls.append((part["function"].pop("name"), ""))
            assert part.keys() == {"index", "function"} and part["function"].keys() == {"arguments"}
            name, arguments = calls[part["index"]]
            calls[part["index"]] = (name, arguments + part["function"]["arguments"])
    assert texts["reasoning"] == texts["reasoning_content"]
    assert all(choice["finish_reason"] is None for choice in choices[:-1])
    return texts["reasoning"] or None, texts["content"] or None, calls, choices[-1]["finish_reason"]


def outcome(server, request):
    """The reasoning, content, calls and finish reason, which streaming must not change."""
    choices, chunks = server.post(PATH, **request)["choices"], server.stream(PATH, **request)
    for choice in choices:
        message = choice["message"]
        assert message.get("reasoning") == message.get("reasoning_content")
        assert message.get("tool_calls") != []
        calls = [(c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls", [])]
        whole = (message.get("reasoning"), message["content"], calls, choice["finish_reason"])
        assert joined(chunks, choice["index"]) == whole
    return whole

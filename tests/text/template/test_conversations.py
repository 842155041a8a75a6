"""Whole templates in the styles of the popular families, against transformers."""

from pathlib import Path

import pytest
from support import models

STYLES = {path.stem: path.read_text() for path in sorted(Path(__file__).with_name("templates").iterdir())}
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(identifier, **arguments):
    return {"id": identifier, "type": "function", "function": {"name": "forecast", "arguments": arguments}}


PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": 'A name such as "Zürich" or <none>'},
        "unit": {"enum": ["°C", "°F"], "default": "°C"},
        "spans": {
            "type": "array",
            "items": {"type": "object", "properties": {"days": {"type": "integer", "default": 1.0}}},
        },
    },
    "required": ["city"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "forecast", "description": "Weather.", "parameters": PARAMETERS},
    }
]
PLAIN = [
    say("system", " Be kind. "),
    say("user", "héllo 😀\n"),
    say("assistant", " Hi! "),
    say("user", "{{ x }}"),
]
TOOL_USE = [
    say("user", "Rain in Zürich or Oslo?"),
    say(
        "assistant",
        None,
        reasoning="Two cities.",
        tool_calls=[call("call0001a", city="Zürich", spans=[{"days": 2.5}]), call("call0002b", city="O'slo")],
    ),
    say("tool", '{"rain": true}', tool_call_id="call0001a"),
    say("tool", "no", tool_call_id="call0002b"),
]
CONVERSATIONS = {
    "one turn": {"messages": [say("user", "Hi")]},
    "plain": {"messages": PLAIN, "enable_thinking": False, "today": "2 May 2031"},
    "tools": {"messages": TOOL_USE, "tools": TOOLS},
    "after tools": {
        "messages": [*TOOL_USE, say("assistant", "In Zürich.", tool_calls=None), say("user", "Thanks")],
        "tools": TOOLS,
    },
    "reasoning": {"messages": [say("user", "2+2?"), say("assistant", "<think>\nAdd.\n</think>\n\n4")]},
}


def reference(templates, source, variables, **options):
    # apply_chat_template drops null fields before it renders.
    messages = [{k: v for k, v in message.items() if v is not None} for message in variables["messages"]]
    return templates.reference(source, {**variables, "messages": messages}, **options)


@pytest.mark.parametrize("prompt", [False, True])
@pytest.mark.parametrize("conversation", CONVERSATIONS)
@pytest.mark.parametrize("style", STYLES)
def test_conversation(templates, style, conversation, prompt):
    variables = {**CONVERSATIONS[conversation], **TOKENS, "add_generation_prompt": prompt}
    assert templates.render(STYLES[style], variables) == reference(templates, STYLES[style], variables)


@pytest.mark.parametrize("style", STYLES)
def test_a_very_long_conversation(templates, style):
    turns = [say(["user", "assistant"][i % 2], f"{i} " + "word " * 400) for i in range(2001)]
    variables = {"messages": turns, "tools": TOOLS, **TOKENS}
    assert templates.render(STYLES[style], variables) == reference(templates, STYLES[style], variables)


def test_threads_share_a_template(templates):
    variables = CONVERSATIONS["tools"]
    expected = reference(templates, STYLES["channels"], variables)
    assert templates.render(STYLES["channels"], variables, threads=4) == expected


@pytest.mark.parametrize(
    "fields", [["reasoning"], ["thinking"], ["reasoning", "thinking", "reasoning_content"]]
)
def test_reasoning_goes_by_every_name(templates, fields):
    variables = {"messages": [say("assistant", "4", **{name: name.upper() for name in fields})]}
    assert templates.render("{{ messages }}", variables) == templates.reference("{{ messages }}", variables)


CONTINUE = {"continue": True}
PARTS = [
    {"type": "text", "text": "A"},
    {"type": "image"},
    {"type": "text", "text": "It is "},
    {"type": "image"},
]


@pytest.mark.parametrize(
    ("style", "content"),
    [(style, text) for style in STYLES for text in ["It is", " It is \n", "", "Hi"]] + [("channels", PARTS)],
)
def test_continue_final_message(templates, style, content):
    variables = {"messages": [say("user", "Hi"), say("assistant", content)], **TOKENS}
    expected = templates.reference(STYLES[style], variables, continue_final_message=True)
    assert templates.render(STYLES[style], variables, **CONTINUE) == expected


@pytest.mark.parametrize(
    ("source", "variables", "message"),
    [
        ("{{ messages[0].content }}", {"add_generation_prompt": True}, "so is add_generation_prompt"),
        ("{{ messages }}", {"messages": []}, "there are no messages"),
        ("{{ messages }}", {"messages": [say("assistant", None)]}, "has no text"),
        ("{{ messages }}", {"messages": [say("assistant", [{"type": "image"}])]}, "has no text"),
        ("{{ messages[0].role }}", {}, "changes or drops the final message"),
        ("{{ messages[0].content|upper }}", {}, "changes or drops the final message"),
    ],
)
def test_what_cannot_be_continued(templates, source, variables, message):
    reply = templates.ask(source, variables, **CONTINUE)
    assert message in reply["request_error"]
    assert reply["field"] == "continue_final_message"


def over_messages(body, messages="messages"):
    return f"{{% for m in {messages} %}}{body}{{% endfor %}}"


def loop(iterable):
    return f"{{% for part in {iterable} %}}{{% endfor %}}"


def macro_over(parameter):
    return f"{{% macro show(role, {parameter}) %}}{loop(parameter)}{{% endmacro %}}"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (over_messages("{{ m.content }}"), False),
        (over_messages(loop("m.content")), True),
        (over_messages(loop("m['content']|select"), "messages[:1]"), True),
        (over_messages(loop("m.tool_calls")), False),
        (over_messages(loop("m.content"), "[]"), False),
        (
            "{% set a = messages[0:] %}{% set a = a %}{% set b = a|list %}"
            + over_messages(loop("m.content"), "b"),
            True,
        ),
        (over_messages("{% set content = m.content %}" + loop("content")), True),
        (macro_over("body") + over_messages("{{ show(m.role, m.content) }}"), True),
        (macro_over("body") + over_messages("{{ show(body=m.content) }}"), True),
        (macro_over("content") + over_messages("{{ show(m.content, m.role) }}"), False),
    ],
)
def test_content_format(templates, source, expected):
    assert templates.ask(source)["parts"] is expected


def test_the_real_model(templates):
    from transformers import AutoTokenizer

    folder = models.download(models.CHAT_MODEL, weights=False)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    for messages in [PLAIN, PLAIN[1:], PLAIN[1:3]]:
        for prompt, resume in [(False, False), (True, False), (False, True)]:
            expected = tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=prompt, continue_final_message=resume
            )
            variables = {"messages": messages, "add_generation_prompt": prompt}
            reply = templates.ask(None, variables, folder, **{"continue": resume})
            assert reply == {"text": expected, "parts": False}

"""Tools, a conversation that uses them, and a model that answers with whatever script its prompt names."""

import itertools
import json

import numpy as np
from tokenizers import AddedToken

from support import bigram, tokenizer_kinds

WEATHER = {
    "type": "object",
    "$defs": {"City": {"enum": ["Paris", "Zürich"]}},
    "properties": {"city": {"$ref": "#/$defs/City"}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "get_weather", "description": "Tells <the> weather.", "parameters": WEATHER},
    },
    {"type": "function", "function": {"name": "get_time", "description": "Tells the time."}},
]


def call(number, name, arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


CONVERSATION = [
    {"role": "user", "content": "What is it like in Zürich?"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [call(1, "get_weather", '{"city": "Z\\u00fcrich"}'), call(2, "get_time", "")],
    },
    {"role": "tool", "tool_call_id": "call00001", "content": "Rain"},
    {"role": "tool", "tool_call_id": "call00002", "content": "Noon"},
]


def cut(reply):
    return {"calls": reply.split("·")}


# For each tool parser, the replies that its model can give, token by token. No token may come twice.
SCRIPTS = {
    "hermes": {
        "calls": [
            *["<think>", "Why", " not?", "</think>", "\n\nLet me look.", "<tool_call>", '\n{"name": "get_'],
            *['weather", "arguments": {"ci', 'ty": "Zürich"}}\n', "</tool_call>", "<|hidden|>", "\n<tool"],
            *['_call>{"name": "get_time"}</tool_', "call>"],
        ],
        "at once": [
            '<tool_call>{"name":"get_time","arguments":{}}</tool_call><tool_call>{"name":"f"}</tool_call>'
        ],
        "broken": ["Try <tool_call>", "{oops", "}</tool_call>"],
        "plain": ["Just ", "words."],
        "thought": ["Hmm", "…", "</think>\n"],
        "hasty": ["<think>So ", '<tool_call>{"name": "get_time"}</tool_call>', " </thi", "nk>Done."],
        "wrong": [
            '<tool_call>\n{"name": "get_weather", "arguments": ',
            '{"city": "Rome"}}',
            "\n</tool_call>",
        ],
    },
    "llama3_json": {
        "calls": [
            *["<|python_tag|>", '{"name": "get_weather", "param', 'eters": {"city": "Zürich"', "}};"],
            ' {"name": "get_time", "parameters": {}}',
        ],
    },
    "openai_gptoss": {
        "reasons": [
            *["<|channel|>", "analysis", "<|message|>", "Why not?", "<|end|>", "<|start|>", "assistant"],
            *["<|channel|>final<|message|>", '"Because."'],
        ],
        "hasty": ["<|channel|>fi", "nal<|message|>", '"Yes."'],
    },
    "openai": cut(
        "<|channel|>·analysis·<|message|>·Why·<|end|>·<|start|>·assistant<|chan·"
        "nel|>commentary<|message|>Let me look.<|end|>·"
        "<|start|>assistant<|channel|>analysis<|message|> not?<|end|>·"
        "<|start|>assistant<|channel|>commentary to=functions.book ·<|constrain|>·json<|message|>·"
        '{"city": "1·2", "days": 12}·<|call|>·after the turn'
    ),
    "qwen3_coder": cut(
        "<think>·Why not?·</think>·Let me look.·<tool_call>·\n<function=bo·ok>\n<param·eter=city>\n1·"
        "2\n</param·eter>\n<parameter=days>\n12\n</parameter>\n</function>\n·</tool_call>"
    ),
    "glm45": cut(
        "<think>·Why not?·</think>·Let me look.·<tool_call>·book\n·<arg_key>·city·</arg_key>·<arg_value>·12·"
        "</arg_value>·<arg_key>days</arg_key><arg_value>12</arg_value>·</tool_call>"
    ),
    "gemma4": cut(
        "<|channel>·thought·Why not?·<channel|>·Let me look.·<|tool_call>·call:book{city:·"
        '<|"|>·12<|"·|>,days:12}·<tool_call|>'
    ),
    "granite": cut('Let me look.·<|tool_call|>·[{"name": "book", "arguments": {"city": "12", ·"days": 12}}]'),
    "pythonic": cut('Let me look.·[bo·ok(city="1·2", days=1·2)]'),
    "mistral": {
        "calls": [
            "[TOOL_CALLS]",
            "get_weather",
            "[ARGS]",
            '{"city": "Zürich"}',
            "[TOOL_CALLS]get_time[ARGS]",
        ],
        "list": [
            '[TOOL_CALLS][{"name": "get_weather", "arguments": {"city": "Zürich"}',
            '}, {"name": "get_time", "arguments": {}}]',
        ],
    },
}
SPECIAL = {"<think>", "</think>", "<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]", "[ARGS]"}
SPECIAL |= {"<|hidden|>", "<|channel|>", "<|message|>", "<|end|>", "<|start|>"}
SPECIAL |= {
    "<|constrain|>",
    "<|call|>",
    "<arg_key>",
    "</arg_key>",
    "<arg_value>",
    "</arg_value>",
    "<|tool_call|>",
}
SPECIAL |= {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'}
# The last message names the script. With `opened`, the prompt ends with an open thought instead.
TEMPLATE = (
    "{{ tools | map(attribute='function.name') | join if tools }}"
    "{% for m in messages[:-1] %}{{ m.content }}"
    "{{ m.tool_calls | map(attribute='function.name') | join if m.tool_calls }}{% endfor %}"
    "{% if opened %}{{ messages[-1].content }}<think>\n{% else %}<|{{ messages[-1].content }}|>{% endif %}"
)


def save_scripted_model(folder, parser, replies=None, template=TEMPLATE):
    """Like the bigram model, but each piece of a script is a token of its own."""
    tokenizer = tokenizer_kinds.save("llama2", folder, chat_template=template)
    scripts = [[f"<|{name}|>", *pieces, "</s>"] for name, pieces in (replies or SCRIPTS[parser]).items()]
    for piece in dict.fromkeys(piece for script in scripts for piece in script[:-1]):
        token = AddedToken(piece, normalized=False, special=piece in SPECIAL)
        (tokenizer.add_special_tokens if piece in SPECIAL else tokenizer.add_tokens)([token])
    tokenizer.save(str(folder / "tokenizer.json"))
    steps = [step for script in scripts for step in itertools.pairwise(script)]
    if parser == "hermes" and not replies:
        steps.append(("<0x0A>", "Hmm"))

    size = tokenizer.get_vocab_size()
    embedding, head = np.zeros((2, size, bigram.WIDTH))
    for channel, (token, successor) in enumerate(steps):
        embedding[tokenizer.token_to_id(token), channel] = 8
        head[tokenizer.token_to_id(successor), channel] = 5
    bigram.save_weights(folder, embedding, head)
    (folder / "config.json").write_text(json.dumps(bigram.config(vocab_size=size)))
    return folder

"""Writes the fuzzers' first inputs, their dictionaries and the models that they load: seeds.py FOLDER."""

import json
import random
import re
import struct
import sys
from pathlib import Path

from support import bigram, random_schemas, schemas, tokenizer_kinds, tool_calls
from support.paths import ROOT

TEMPLATES = ROOT / "tests/text/template"
TEXT = " ".join(tokenizer_kinds.WORDS[::6]) + "<s> <|eot_id|>\n<tool_call>"


def joined(*parts):
    return "\0".join(part if isinstance(part, str) else json.dumps(part) for part in parts).encode()


def safetensors():
    header = {"__metadata__": {"format": "pt"}}
    for name, dtype, span in [("a", "F32", [0, 24]), ("b.c", "BF16", [24, 36]), ("d", "F16", [36, 48])]:
        header[name] = {"dtype": dtype, "shape": [2, 3], "data_offsets": span}
    text = json.dumps(header).encode()
    return [joined(header, "x" * 48), struct.pack("<Q", len(text)) + text + bytes(48)]


def tokenizer_file():
    """Each kind's pipeline, with so few merges that most mutations fall on the pipeline."""
    for kind in tokenizer_kinds.KINDS:
        spec, config = tokenizer_kinds.files(kind)
        model = spec["model"]
        model["merges"] = model["merges"][:8]
        kept = {name for left, right in model["merges"] for name in (left, right, left + right)}
        kept |= {*"helo wrdĠ▁", "<0x0A>", "<unk>", "<s>", "</s>"}
        model["vocab"] = {name: number for name, number in model["vocab"].items() if name in kept}
        yield joined(spec, config, "hello world<s>\n é")


def tokenizer_text():
    texts = [TEXT, *tokenizer_kinds.corpus()[:8]]
    return [bytes([choice]) + text.encode() for choice in range(4) for text in texts]


def template():
    chat = {"messages": tool_calls.CONVERSATION, "tools": tool_calls.TOOLS, "add_generation_prompt": True}
    for path in sorted(TEMPLATES.glob("templates/*.jinja")):
        yield joined(path.read_text(), chat)
        yield joined(path.read_text(), {"messages": tool_calls.CONVERSATION[:1], "continue": True})
    variables = {"n": 3, "numbers": [3, 1, 2], "user": {"name": "Ada", "age": 36}, "text": " a, b é "}
    for line in (TEMPLATES / "snippets.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            yield joined(line.removeprefix("! ").replace("⏎", "\n"), variables)


def multipart():
    fields = ['name="model"\r\n\r\nm', 'name="file"; filename="a.wav"\r\nContent-Type: audio/wav\r\n\r\nRIFF']
    body = "".join(f"--b\r\nContent-Disposition: form-data; {field}\r\n" for field in fields) + "--b--\r\n"
    return [joined(f"multipart/form-data; boundary={name}", body) for name in ["b", '"b"; charset=utf-8']]


def tool_call_replies():
    replies = ["".join(pieces) for script in tool_calls.SCRIPTS.values() for pieces in script.values()]
    replies += ['[{"name": "f", "parameters": {"a": [1]}}]', "[TOOL_CALLS]f[CALL_ID]a1[ARGS]{}"]
    settings = [bytes([form, reasoning, 2]) for form in range(16) for reasoning in (8, 15)]
    return [setting + reply.encode() for setting in settings for reply in replies]


def request():
    chat = {"messages": tool_calls.CONVERSATION, "tools": tool_calls.TOOLS}
    parts = [{"type": "text", "text": "hi"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    sampling = {"n": 2, "seed": -1, "stop": ["a"], "logit_bias": {"5": 1}, "bad_words": ["x"], "top_k": 3}
    sampling |= {"max_tokens": 4, "truncate_prompt_tokens": 9, "stop_token_ids": [5], "cache_salt": "s"}
    sampling |= {"stream": True, "stream_options": {"include_usage": True}, "echo": True}
    schema = {"type": "json_schema", "json_schema": {"name": "s", "schema": {"type": "object"}}}
    bodies = [
        (0, chat | {"tool_choice": "required", "parallel_tool_calls": False, "reasoning_effort": "low"}),
        (0, chat | {"tool_choice": {"type": "function", "function": {"name": "get_weather"}}}),
        (0, chat | sampling | {"logprobs": True, "top_logprobs": 2, "response_format": schema}),
        (0, {"messages": [{"role": "user", "content": parts}]}),
        (0, {"messages": [{"role": "assistant", "content": parts[:1]}], "continue_final_message": True}),
        (1, sampling | {"prompt": ["hello", "é"], "logprobs": 1, "structured_outputs": {"choice": ["a"]}}),
        (1, {"prompt": [[5, 6], [7]], "allowed_token_ids": [5], "guided_regex": "a+"}),
        (2, chat | {"chat_template_kwargs": {"enable_thinking": False}}),
        (2, {"prompt": "hello", "return_token_strs": True}),
        (3, {"tokens": [5, 6]}),
    ]
    return [bytes([route]) + json.dumps(body).encode() for route, body in bodies]


def schema():
    generated = [random_schemas.document(random.Random(seed)) for seed in range(60)]
    return [joined(one) for one in [*schemas.SCHEMAS.values(), schemas.RECURSIVE, *generated]]


def regex():
    others = [r"(\w+\s?){1,5}", r"^(?=.*\d)[^\x00-\u00e9]{2,}?$", r"(?P<a>\d{3})-|😀\."]
    return [joined(one) for one in [*random_schemas.PATTERNS, *others]]


def grammar():
    ebnf = 'root ::= "(" item ("," item){0,3} ")" # list\nitem ::= [a-zé]+ | [^\\x00-z] | root'
    lark = 'start: NAME ("+" start)?\nNAME: /[a-z]{1,4}/ | "é"\n%ignore " "'
    return [joined(ebnf), joined(lark)]


# Each target's seeds, and the sources whose string literals make its dictionary.
TARGETS = {
    "safetensors": (safetensors, ["checkpoint/safetensors.cpp"]),
    "tokenizer_file": (tokenizer_file, ["text/tokenizer/*.cpp"]),
    "tokenizer_text": (tokenizer_text, []),
    "template": (template, ["text/template/*.cpp"]),
    "multipart": (multipart, ["server/multipart.cpp"]),
    "tool_calls": (tool_call_replies, ["text/tools/*.*", "text/tools/formats/*"]),
    "request": (
        request,
        ["frontend/*.cpp", "frontend/prompt/*.cpp", "server/chat.cpp", "server/completions.cpp"],
    ),
    "schema": (schema, ["grammar/schema*.cpp", "grammar/formats.cpp"]),
    "regex": (regex, ["grammar/regex.cpp"]),
    "grammar": (grammar, ["grammar/context_free.cpp"]),
}


def dictionary(patterns):
    sources = [path.read_text() for pattern in patterns for path in ROOT.glob(f"src/{pattern}")]
    words = {word for text in sources for word in re.findall(r'"([\w<>\[\]|/:$#-]{2,40})"', text, re.ASCII)}
    return "".join(f'"{word}"\n' for word in sorted(words | {"null", "-1", "4294967296", "1e400"}))


def write_models(folder):
    for kind in tokenizer_kinds.KINDS:
        tokenizer_kinds.save(kind, folder / kind)
    source = (TEMPLATES / "templates/turns.jinja").read_text()
    size = tokenizer_kinds.save("qwen2", folder / "chat", chat_template=source).get_vocab_size()
    config = bigram.config(vocab_size=size, max_position_embeddings=4096)
    (folder / "chat/config.json").write_text(json.dumps(config))


def main(folder):
    write_models(folder / "models")
    for name, (make, sources) in TARGETS.items():
        seeds = folder / "seeds" / name
        seeds.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(make()):
            (seeds / str(number)).write_bytes(seed)
        seeds.with_suffix(".dict").write_text(dictionary(sources))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

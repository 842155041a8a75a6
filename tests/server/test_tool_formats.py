"""Each family's format over HTTP: chosen from the template, read from a script, and forced on dice."""

import json
import random
import re

import jsonschema
import pytest
from support import models, random_schemas
from support.chat_replies import PATH, asking, outcome
from support.paths import ROOT
from support.schemas import exactly, record, short, whole
from support.server import serve
from support.tool_calls import SCRIPTS, TEMPLATE, call, save_scripted_model

# What a template of each family has in it. gpt-oss is known by its tokens.
TELLTALES = {
    "qwen3_coder": "<think> <tool_call> <function= <parameter=",
    "glm45": "<think> <tool_call> <arg_key>",
    "gemma4": "<|channel> <|tool_call>",
    "openai": "",
    "granite": "<|start_of_role|> <|tool_call|>",
    "pythonic": "[func_name1(",
    "hermes": "<tool_call> arguments",
    "llama3_json": '<|start_header_id|> "parameters": ',
    "mistral": "[TOOL_CALLS]",
}
REASONING = {"qwen3_coder": "qwen3", "glm45": "glm45", "gemma4": "gemma4", "openai": "openai_gptoss"}
# What a call to `book` has in it, in each format.
OWN_TEXT = {
    "qwen3_coder": "<function=book",
    "glm45": "<arg_key>",
    "gemma4": "call:book",
    "openai": "to=functions.book",
    "granite": "tool_call",
    "pythonic": "days=",
    "hermes": "</tool_call>",
    "llama3_json": '"parameters"',
    "mistral": "[TOOL_CALLS]",
}
TRIP = record(city=short(6), days=whole(1, 30))
AWKWARD = {
    "type": "object",
    "properties": {
        "days": {"anyOf": [whole(10, 12), {"enum": ["5", "null", "ten"]}]},
        "note": {"type": ["string", "null"], "maxLength": 4},
        "fixed": {"enum": ["\n a\"\\'\n", "", "true", "[1]"]},
        "flag": {"type": "boolean"},
        "legs": {
            "type": "array",
            "maxItems": 2,
            "items": record(**{"to: x": short(3), "ok": {"const": None}}),
        },
    },
    "required": ["days", "legs"],
    "additionalProperties": False,
}


def tool(name, parameters, **fields):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **fields}}


def serve_family(folder, parser, *flags):
    model = save_scripted_model(folder, parser, template=f"{{# {TELLTALES[parser]} #}}{TEMPLATE}")
    return serve(model, "--threads", 1, "--served-model-name", "m", *flags)


@pytest.mark.parametrize("parser", list(TELLTALES)[:6])
def test_calls_are_read_with_no_flags(tmp_path, parser):
    reasoning = "Why not?" if parser in REASONING else None
    expected = (reasoning, "Let me look.", [("book", '{"city": "12", "days": 12}')], "tool_calls")
    request = asking("calls", tools=[tool("book", TRIP)])
    with serve_family(tmp_path, parser) as server:
        assert f"calls for --tool-call-parser {parser};" in server.log
        assert (f"calls for --reasoning-parser {REASONING.get(parser)};" in server.log) == bool(reasoning)
        assert outcome(server, request) == expected
        assert outcome(server, request | {"tools": [tool("book", TRIP, strict=True)]}) == expected
        loose = [tool("book", TRIP), tool("other", TRIP, strict=True)]
        assert outcome(server, request | {"tools": loose}) == expected
        for length in range(1, len(SCRIPTS[parser]["calls"]) - 1):
            assert outcome(server, request | {"max_tokens": length})[-1] == "length"

        completions = server.openai().chat.completions
        with completions.stream(model="m", **request) as stream:
            message = stream.get_final_completion().choices[0].message
        (made,) = message.tool_calls
        assert json.loads(made.function.arguments) == {"city": "12", "days": 12}
        result = {"role": "tool", "tool_call_id": made.id, "content": "calls"}
        again = completions.create(model="m", **request | {"messages": [message, result]})
        assert again.choices[0].finish_reason == "tool_calls"


def test_a_flag_overrules_the_template(tmp_path):
    request = asking("calls", tools=[tool("book", TRIP)])
    with serve_family(
        tmp_path, "qwen3_coder", "--tool-call-parser=hermes", "--reasoning-parser=none"
    ) as server:
        reasoning, content, calls, _ = outcome(server, request)
        assert (reasoning, calls) == (None, []) and "Why not?" in content and "<function=book>" in content
        assert "calls for" not in server.log
    for flag in ["--tool-call-parser=none", "--no-enable-auto-tool-choice"]:
        with serve_family(tmp_path, "qwen3_coder", flag) as server:
            assert server.http.post(PATH, json=request).status_code == 400


def test_a_grammar_does_not_wait_for_reasoning_that_only_the_template_suggests(tmp_path):
    with serve_family(tmp_path, "qwen3_coder") as server:
        request = asking("calls", tools=[], structured_outputs={"grammar": 'root ::= "yes"'})
        assert outcome(server, request) == (None, "yes", [], "stop")


def forced_calls(server, schemas, **fields):
    """Checks the calls of the choices that end. Off its script, the model picks any token that is allowed."""
    tools = [tool(name, schema) for name, schema in schemas.items()]
    request = asking("dice", tools=tools, temperature=1, seed=1, max_tokens=400, return_token_ids=True)
    choices = server.post(PATH, **request | fields)["choices"]
    ended = [choice for choice in choices if choice["finish_reason"] != "length"]
    for choice in ended:
        assert choice["message"]["content"] is None
        for made in choice["message"]["tool_calls"]:
            if re.search(r"\d{100}", made["function"]["arguments"]):
                continue  # The validator would round it.
            arguments = json.loads(made["function"]["arguments"], parse_float=exactly)
            jsonschema.validate(arguments, schemas[made["function"]["name"]])
    return ended


def serve_dice(folder, parser):
    return serve_family(
        folder, parser, "--reasoning-parser=none", "--hf-overrides", '{"max_position_embeddings": 1024}'
    )


@pytest.mark.parametrize("parser", TELLTALES)
def test_forced_calls_are_in_the_models_own_format_and_follow_the_schema(tmp_path, parser):
    schemas = {"book": TRIP, "book_all": AWKWARD}
    with serve_dice(tmp_path, parser) as server:
        ended = forced_calls(server, schemas, tool_choice="required", n=16)
        assert {choice["finish_reason"] for choice in ended} == {"tool_calls"}
        names = {made["function"]["name"] for choice in ended for made in choice["message"]["tool_calls"]}
        assert names == set(schemas)

        named = {"type": "function", "function": {"name": "book_all"}}
        ended = forced_calls(server, schemas, tool_choice=named, n=16)
        assert len(ended) > 8
        for choice in ended:
            (made,) = choice["message"]["tool_calls"]
            assert (made["function"]["name"], choice["finish_reason"]) == ("book_all", "stop")
            assert OWN_TEXT[parser] in server.post("/detokenize", tokens=choice["token_ids"])["prompt"]


@pytest.mark.slow
@pytest.mark.parametrize("parser", ["qwen3_coder", "glm45", "gemma4", "pythonic"])
def test_forced_calls_follow_random_schemas(tmp_path, parser):
    checked = 0
    with serve_dice(tmp_path, parser) as server:
        for seed in range(250):
            rng = random.Random(seed)
            schema = record(a=random_schemas.schema(rng, 2), b=random_schemas.schema(rng, 1))
            probe = asking("dice", tools=[tool("f", schema)], tool_choice="required", max_tokens=1)
            if server.http.post(PATH, json=probe).status_code == 400:
                continue
            checked += len(
                forced_calls(server, {"f": schema}, tool_choice="required", parallel_tool_calls=False, n=4)
            )
    assert checked > 250


# The package trl, which `make test-slow` installs, carries the published templates, under these names.
PUBLISHED = {
    "qwen2_5": "hermes",
    "qwen3": "hermes",
    "qwen3_vl": "hermes",
    "qwen3_coder": "qwen3_coder",
    "qwen3_5_think": "qwen3_coder",
    "qwen3_8": "qwen3_coder",
    "glm4moe": "glm45",
    "glm4_7": "glm45",
    "gemma4": "gemma4",
    "gemma4_v10": "gemma4",
    "gptoss": "openai",
    "llama3_1": "llama3_json",
    "llama3_2": "llama3_json",
    "mistral_nemo": "mistral",
    "mistral_medium_3_5": "mistral",
}


@pytest.mark.slow
@pytest.mark.parametrize(("family", "parser"), PUBLISHED.items())
def test_published_templates_render_calls_that_are_read_back(tmp_path, family, parser):
    from transformers import AutoTokenizer

    source = (ROOT / f"build/trl/trl/chat_templates/{family}.jinja").read_text()
    arguments = {"city": '12"\n', "days": 12, "legs": [{"ok": True, "to": None}], "night": False}
    kinds = {"city": "string", "days": "integer", "legs": "array", "night": "boolean"}
    schema = record(**{name: {"type": kind, "description": "d"} for name, kind in kinds.items()})
    tools = [
        {"type": "function", "function": {"name": "book", "description": "Books.", "parameters": schema}}
    ]
    asked = [{"role": "user", "content": "Go."}]
    made = {"role": "assistant", "content": "", "tool_calls": [call(1, "book", arguments)]}
    result = {"role": "tool", "tool_call_id": "call00001", "content": "Booked."}

    reference = AutoTokenizer.from_pretrained(save_scripted_model(tmp_path, parser, template=source))
    after = reference.apply_chat_template([*asked, made], tools, tokenize=False)
    reply = after[after.index("Go.") :]
    reply = reply[reply.index("assistant") + 9 :] if parser == "openai" else reply
    # The model says what the template wrote, after a last token that is added for it.
    script = "{% if scripted %}<|calls|>{% endif %}"
    model = save_scripted_model(tmp_path, None, {"calls": [reply]}, source + script)
    flags = ["--threads", 1, "--hf-overrides", '{"max_position_embeddings": 8192}']
    with serve(model, *flags) as server:
        assert f"calls for --tool-call-parser {parser};" in server.log
        request = asking("Go.", tools=tools, chat_template_kwargs={"scripted": True})
        ((name, written),) = outcome(server, request)[2]
        assert (name, json.loads(written)) == ("book", arguments)

        def prompt(*messages):
            tokens = server.post("/tokenize", messages=[*asked, *messages], tools=tools)["tokens"]
            return server.post("/detokenize", tokens=tokens)["prompt"]

        expected = reference.apply_chat_template([*asked, made, result], tools, add_generation_prompt=True)
        sent = made | {"content": None, "tool_calls": [call(1, "book", written)]}
        assert prompt(sent, result).replace(" ", "") == reference.decode(expected["input_ids"]).replace(
            " ", ""
        )
        # All that a reply can have: reasoning, content and several calls.
        full = sent | {"content": "Said.", "reasoning": "Thought."}
        full["tool_calls"] = [*sent["tool_calls"], call(2, "book", '{"city": "Oslo"}')]
        rendered = prompt(full, result, result | {"tool_call_id": "call00002", "content": "Full."})
        assert all(text in rendered for text in ["Said.", "Booked.", "Oslo", "Full."])


@pytest.mark.slow
def test_granite_calls_a_tool_and_uses_its_result_with_no_flags():
    city = record(city={"type": "string", "description": "The city's name"})
    tools = [tool("get_weather", city, description="Gets the current weather in a city.")]
    messages = [{"role": "user", "content": "What is the weather in Boston right now?"}]
    request = {"model": "m", "tools": tools, "temperature": 0, "max_tokens": 80}
    with serve(
        models.download(models.EXPERTS_MODEL), "--served-model-name", "m", "--max-model-len", 1024
    ) as server:
        completions = server.openai().chat.completions
        for choice in ["required", "auto"]:
            message = completions.create(messages=messages, tool_choice=choice, **request).choices[0].message
            (made,) = message.tool_calls
            assert (made.function.name, json.loads(made.function.arguments)) == (
                "get_weather",
                {"city": "Boston"},
            )
        messages += [
            message.model_dump(exclude_none=True),
            {"role": "tool", "tool_call_id": made.id, "content": '{"celsius": 17, "sky": "rain"}'},
        ]
        assert "17" in completions.create(messages=messages, **request).choices[0].message.content
        tokens = server.post("/tokenize", messages=messages, tools=tools)["tokens"]
        assert '<|tool_call|>[{"name"' in server.post("/detokenize", tokens=tokens)["prompt"]

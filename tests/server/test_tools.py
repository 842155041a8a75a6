"""Tool calls and reasoning over HTTP: a scripted model shows the parsing, the real one the constraints."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from support import tokenizer_kinds
from support.chat_replies import PATH, asking, outcome
from support.paths import ROOT
from support.schemas import record
from support.server import serve
from support.tool_calls import CONVERSATION, SCRIPTS, TOOLS, WEATHER, call, save_scripted_model

BOTH_CALLS = [("get_weather", '{"city": "Zürich"}'), ("get_time", "{}")]


def serve_scripted(folder, parser, *flags):
    flags = ["--enable-auto-tool-choice", "--tool-call-parser", parser, "--served-model-name", "m", *flags]
    return serve(save_scripted_model(folder, parser), "--threads", 1, *flags)


@pytest.fixture(scope="module")
def hermes(tmp_path_factory):
    with serve_scripted(tmp_path_factory.mktemp("hermes"), "hermes", "--reasoning-parser", "qwen3") as server:
        yield server


@pytest.mark.parametrize(
    ("script", "fields", "expected"),
    [
        ("calls", {"n": 2}, ("Why not?", "\n\nLet me look.", BOTH_CALLS, "tool_calls")),
        ("calls", {"include_reasoning": False}, (None, "\n\nLet me look.", BOTH_CALLS, "tool_calls")),
        (
            "calls",
            {"parallel_tool_calls": False},
            ("Why not?", "\n\nLet me look.", BOTH_CALLS[:1], "tool_calls"),
        ),
        ("calls", {"max_tokens": 8}, ("Why not?", "\n\nLet me look.", [("get_weather", '{"ci')], "length")),
        (
            "calls",
            {"max_tokens": 7},
            ("Why not?", '\n\nLet me look.<tool_call>\n{"name": "get_', [], "length"),
        ),
        ("calls", {"max_tokens": 2}, ("Why", None, [], "length")),
        ("calls", {"stop": "</tool_call>"}, ("Why not?", "\n\nLet me look.", BOTH_CALLS[:1], "tool_calls")),
        ("at once", {}, (None, None, [("get_time", "{}"), ("f", "{}")], "tool_calls")),
        ("at once", {"tool_choice": "none"}, (None, *SCRIPTS["hermes"]["at once"], [], "stop")),
        ("broken", {}, (None, "Try <tool_call>{oops}</tool_call>", [], "stop")),
        ("hasty", {}, ("So ", " Done.", [("get_time", "{}")], "tool_calls")),
        ("wrong", {}, (None, None, [("get_weather", '{"city": "Rome"}')], "tool_calls")),
        ("plain", {"tool_choice": "auto"}, (None, "Just words.", [], "stop")),
        ("", {"chat_template_kwargs": {"opened": True}}, ("Hmm…", "\n", [], "stop")),
    ],
)
def test_reply_is_split_the_same_streamed_or_not(hermes, script, fields, expected):
    assert outcome(hermes, asking(script, **fields)) == expected


def test_reply_cut_at_any_token_is_the_same_streamed_or_not(hermes):
    for length in range(1, len(SCRIPTS["hermes"]["calls"]) + 1):
        assert outcome(hermes, asking("calls", max_tokens=length))[-1] == "length"
    hermes.wait_for_load(host_pool_used=0)


def test_openai_client_reads_the_calls_and_can_send_them_back(hermes):
    completions = hermes.openai().chat.completions
    whole = completions.create(model="m", **asking("calls")).choices[0].message
    with completions.stream(model="m", **asking("calls")) as stream:
        streamed = stream.get_final_completion().choices[0].message
    for message in (whole, streamed):
        assert [(c.function.name, c.function.arguments) for c in message.tool_calls] == BOTH_CALLS
        assert message.reasoning == "Why not?"
    assert len({c.id for c in whole.tool_calls + streamed.tool_calls}) == 4

    result = {"role": "tool", "tool_call_id": whole.tool_calls[0].id, "content": "plain"}
    again = completions.create(model="m", **asking("", messages=[whole, result]))
    assert again.choices[0].message.content == "Just words."


def test_a_call_that_was_cut_off_can_be_sent_back(hermes):
    cut = hermes.post(PATH, **asking("calls", max_tokens=8))["choices"][0]["message"]
    assert cut["tool_calls"][0]["function"]["arguments"] == '{"ci'
    again = asking("", messages=[cut, {"role": "user", "content": "plain"}])
    assert outcome(hermes, again) == (None, "Just words.", [], "stop")


def test_a_strict_tool_holds_its_arguments_to_the_schema_once_a_call_begins(hermes):
    strict = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}, TOOLS[1]]
    assert outcome(hermes, asking("plain", tools=strict)) == (None, "Just words.", [], "stop")
    assert outcome(hermes, asking("calls", tools=strict, max_tokens=10))[2] == BOTH_CALLS[:1]
    for seed in range(5):
        request = asking("wrong", tools=strict, temperature=1, seed=seed, max_tokens=200)
        (name, arguments), *_ = outcome(hermes, request)[2]
        assert name == "get_weather"
        jsonschema.validate(json.loads(arguments), WEATHER)


def test_a_format_leaves_the_model_free_to_call(hermes):
    answer = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"const": 7}}}
    _, content, calls, _ = outcome(hermes, asking("wrong", response_format=answer, max_tokens=3))
    assert (content, calls) == (None, [("get_weather", '{"city": "Rome"}')])
    against_calls = dict.fromkeys(hermes.post("/tokenize", prompt=" \n\t<")["tokens"], -100)
    request = asking("plain", response_format=answer, logit_bias=against_calls)
    request["logit_bias"] |= {hermes.post("/tokenize", prompt="a7")["tokens"][-1]: 10}
    assert outcome(hermes, request) == (None, "7", [], "stop")


def test_many_clients_can_each_require_one_of_many_tools(model):
    def calls_a_tool(client, count):
        parameters = [record(**{f"x{client}_{i}": {"type": "boolean"}}) for i in range(count)]
        tools = [{"function": {"name": f"f{i}", "parameters": one}} for i, one in enumerate(parameters)]
        request = asking("hi", tools=tools, tool_choice="required", parallel_tool_calls=False)
        (made,) = server.post(PATH, **request)["choices"][0]["message"]["tool_calls"]
        schema = parameters[int(made["function"]["name"][1:])]
        jsonschema.validate(json.loads(made["function"]["arguments"]), schema)

    flags = ["--threads", 1, "--guided-decoding-disable-any-whitespace"]
    with serve(model.folder, *flags) as server, ThreadPoolExecutor(64) as clients:
        list(clients.map(calls_a_tool, range(64), [128] * 60 + [1024] * 4))


@pytest.mark.parametrize(
    ("parser", "ids"), [("llama3_json", "chatcmpl-tool-.+"), ("mistral", "[a-zA-Z0-9]{9}")]
)
def test_other_parsers_see_markers_that_are_special_tokens(tmp_path, parser, ids):
    with serve_scripted(tmp_path, parser) as server:
        for script in SCRIPTS[parser]:
            assert outcome(server, asking(script)) == (None, None, BOTH_CALLS, "tool_calls")
        (choice,) = server.post(PATH, **asking("calls"))["choices"]
        assert all(re.fullmatch(ids, made["id"]) for made in choice["message"]["tool_calls"])


def test_gpt_oss_channels_are_read_without_a_flag(tmp_path):
    with serve(save_scripted_model(tmp_path, "openai_gptoss"), "--threads", 1) as server:
        for fields in [{}, {"structured_outputs": {"json": {"type": "string"}}}]:
            asked = {"tools": [], "max_tokens": 30} | fields
            assert outcome(server, asking("reasons", **asked)) == ("Why not?", '"Because."', [], "stop")
            assert outcome(server, asking("hasty", **asked)) == (None, '"Yes."', [], "stop")


def test_format_applies_only_after_the_reasoning(hermes):
    named = {"type": "function", "function": {"name": "get_time"}}
    # Off its script, the model would write white space wherever it may.
    no_spaces = {str(3 + byte): 1 for byte in range(ord("!"), ord("~") + 1)}
    reasoning, content, calls, _ = outcome(hermes, asking("calls", tool_choice=named, logit_bias=no_spaces))
    assert (reasoning, content) == ("Why not?", None) and calls[0][0] == "get_time"
    assert calls[0][1].startswith("{")
    chosen = outcome(hermes, asking("calls", tools=[], structured_outputs={"choice": ["hello"]}))
    assert chosen == ("Why not?", "hello", [], "stop")


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"tools": {}}, "tools"),
        ({"tools": [None]}, "tools"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools"),
        ({"tools": [{"function": {"name": ""}}]}, "tools"),
        ({"tools": [{"function": {"name": "f", "parameters": "none"}}]}, "tools"),
        ({"tools": [{"function": {"name": "f"}}] * 1025}, "tools"),
        (
            {"tools": [{"function": {"name": "f", "parameters": {"type": "x"}}}], "tool_choice": "required"},
            "tools",
        ),
        ({"tool_choice": "any"}, "tool_choice"),
        ({"tool_choice": {"type": "function", "function": {"name": "missing"}}}, "tool_choice"),
        ({"tool_choice": "required", "tools": []}, "tool_choice"),
        ({"tool_choice": "required", "structured_outputs": {"regex": "a"}}, "tool_choice"),
        ({"parallel_tool_calls": 1}, "parallel_tool_calls"),
        ({"reasoning_effort": 3}, "reasoning_effort"),
        ({"messages": [{"role": "assistant", "tool_calls": [call(1, "f", 3)]}]}, "messages"),
    ],
)
def test_bad_field_is_refused_by_name(hermes, fields, field):
    error = hermes.http.post(PATH, json=asking("plain", **fields)).json()["error"]
    assert (error["code"], error["param"]) == (400, field) and field in error["message"]


def test_auto_needs_a_parser(tmp_path):
    with serve(save_scripted_model(tmp_path, "hermes"), "--threads", 1) as server:
        error = server.http.post(PATH, json=asking("hi", tool_choice="auto")).json()["error"]
    assert error["code"] == 400 and "--enable-auto-tool-choice and --tool-call-parser" in error["message"]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--tool-call-parser", "nobody"], "llama3_json"),
        (["--reasoning-parser", "nobody"], "deepseek_r1"),
        (["--tool-call-parser", "hermes", "--reasoning-parser", "openai_gptoss"], "cannot be used with"),
    ],
)
def test_wrong_parser_flags_stop_the_start(model, flags, advice):
    with pytest.raises(RuntimeError, match=advice), serve(model.folder, *flags):
        pass


def test_prompts_with_tools_are_those_of_transformers(model, tmp_path):
    from transformers import AutoTokenizer

    source = (ROOT / "tests/text/template/templates/turns.jinja").read_text()
    templates = {"default": "{{ tools }} {{ reasoning_effort }}" + source, "tool_use": source}
    named = [{"name": name, "template": template} for name, template in templates.items()]
    tokenizer_kinds.save("llama3", tmp_path, chat_template=named)
    reference = AutoTokenizer.from_pretrained(tmp_path)
    # transformers takes arguments as objects.
    parsed = [call(1, "get_weather", {"city": "Zürich"}), call(2, "get_time", {})]
    messages = [m | {"tool_calls": parsed} if "tool_calls" in m else m for m in CONVERSATION]

    with serve(model.folder, "--tokenizer", tmp_path, "--threads", 1) as server:
        for fields in [{"tools": TOOLS}, {"reasoning_effort": "low"}]:
            expected = reference.apply_chat_template(messages, add_generation_prompt=True, **fields)
            assert (
                server.post("/tokenize", messages=CONVERSATION, **fields)["tokens"] == expected["input_ids"]
            )


def test_real_model_is_held_to_the_calls_that_are_required(real_model):
    # Both tools define City, each in its own way.
    trip = WEATHER | {"$defs": {"City": {"const": "Oslo"}}}
    tools = [TOOLS[0], {"type": "function", "function": {"name": "book_trip", "parameters": trip}}]
    cities = {"get_weather": ["Paris", "Zürich"], "book_trip": ["Oslo"]}
    request = asking("Answer in JSON: what is the weather in Paris?", tools=tools, max_tokens=60)
    request["response_format"] = {"type": "json_schema", "json_schema": {"name": "set_aside", "schema": {}}}
    named = {"type": "function", "function": {"name": "book_trip"}}

    with serve(real_model, "--served-model-name", "m", "--max-model-len", 256) as server:
        _, content, [(name, arguments)], reason = outcome(
            server, request | {"tool_choice": "required", "parallel_tool_calls": False}
        )
        assert (content, reason) == (None, "tool_calls") and json.loads(arguments)["city"] in cities[name]

        (choice,) = server.openai().chat.completions.create(model="m", tool_choice=named, **request).choices
        (made,) = choice.message.tool_calls
        assert (made.function.name, choice.finish_reason) == ("book_trip", "stop")
        assert json.loads(made.function.arguments) == {"city": "Oslo"}

"""Finding templates and special tokens in a model's folder."""

import json

import pytest

CONFIG = "tokenizer_config.json"
TOKEN_MAP = "special_tokens_map.json"
JINJA = "chat_template.jinja"
LEGACY = "chat_template.json"
TOOL_USE = "additional_chat_templates/tool_use.jinja"

SHOW = "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ image_token }}|{{ add_bos_token }}|{{ messages }}"
MESSAGES = [{"role": "user", "content": "Hi", "name": None}]
TOKENIZER = {
    "added_tokens": [],
    "model": {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"},
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def named(**sources):
    return {"chat_template": [{"name": name, "template": text} for name, text in sources.items()]}


FOLDERS = {
    "string": {CONFIG: {"chat_template": "config"}},
    "list": {CONFIG: named(rag="{% unused", tool_use="tools", default="plain")},
    "list without tool_use": {CONFIG: named(default="plain", rag="documents")},
    "object": {CONFIG: {"chat_template": {"default": "plain", "tool_use": "tools"}}},
    "file over config": {CONFIG: named(default="plain", tool_use="tools"), JINJA: "file\n"},
    "more files": {JINJA: "file", TOOL_USE: "tools", "additional_chat_templates/notes.txt": "{%"},
    "windows line ends": {JINJA: "{% if true %}\r\na\r\n{% endif %}\r\n{{ 'b\r\nc' }}\r\n"},
    "tokens": {
        JINJA: SHOW,
        CONFIG: {
            "bos_token": "<s>",
            "eos_token": {"__type": "AddedToken", "content": "</s>"},
            "pad_token": None,
            "add_bos_token": False,
            "extra_special_tokens": {"image_token": "<image>"},
        },
    },
    "token map": {
        JINJA: SHOW,
        CONFIG: {"bos_token": "<s>", "eos_token": "</s>", "image_token": "<image>"},
        TOKEN_MAP: {"eos_token": {"content": "<end>"}, "pad_token": "<pad>"},
    },
    "replaced token map": {
        JINJA: SHOW,
        CONFIG: {"eos_token": "</s>", "added_tokens_decoder": {}},
        TOKEN_MAP: {"eos_token": "<end>", "pad_token": "<pad>"},
    },
}


@pytest.mark.parametrize("name", FOLDERS)
def test_folder_reads_as_in_transformers(templates, tmp_path, name):
    from transformers import PreTrainedTokenizerFast

    write(tmp_path, {**FOLDERS[name], "tokenizer.json": TOKENIZER})
    tokenizer = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    for extra in [{}, {"tools": None}, {"tools": []}, {"tools": [{"name": "f"}]}, {"bos_token": "mine"}]:
        expected = tokenizer.apply_chat_template(MESSAGES, tokenize=False, **extra)
        assert templates.render(None, {"messages": MESSAGES, **extra}, tmp_path) == expected


def test_a_processors_template_comes_between_the_others(templates, tmp_path):
    write(tmp_path, {CONFIG: {"chat_template": "config"}, LEGACY: {"chat_template": "processor"}})
    assert templates.render(folder=tmp_path) == "processor"
    assert templates.render(folder=write(tmp_path, {JINJA: "file"})) == "file"


@pytest.mark.parametrize(
    "files", [{}, {CONFIG: {}}, *[{CONFIG: {"chat_template": blank}} for blank in (None, "", [])]]
)
def test_no_template(templates, tmp_path, files):
    assert templates.ask(folder=write(tmp_path, files)) == {"absent": True}


def test_a_given_source_replaces_the_models_but_keeps_its_tokens(templates, tmp_path):
    write(tmp_path, {CONFIG: {**named(default="{% broken", tool_use="tools"), "bos_token": "<s>"}})
    assert templates.render("{{ bos_token }}mine", {"tools": []}, tmp_path) == "<s>mine"


def test_a_tiktoken_file_brings_default_tokens(templates, tmp_path):
    def render(files):
        return templates.render("{{ bos_token }},{{ eos_token }}", folder=write(tmp_path, files))

    assert render({"cl100k_base.tiktoken": ""}) == "<|endoftext|>,<|endoftext|>"
    assert render({CONFIG: {"bos_token": None, "eos_token": "<|end|>"}}) == "<|endoftext|>,<|end|>"
    assert render({"tokenizer.json": TOKENIZER}) == ",<|end|>"


def test_a_template_can_be_chosen_by_name(templates, tmp_path):
    write(tmp_path, {CONFIG: named(rag="documents", tool_use="tools")})
    assert (
        "only rag, tool_use: name one with --chat-template" in templates.ask(folder=tmp_path)["request_error"]
    )
    assert templates.render("rag", folder=tmp_path) == "documents"


def test_each_template_has_its_own_content_format(templates, tmp_path):
    write(tmp_path, {JINJA: "plain", TOOL_USE: "{% for part in content %}{% endfor %}"})
    assert [templates.ask(None, variables, tmp_path)["parts"] for variables in [{}, {"tools": []}]] == [
        False,
        True,
    ]


def test_a_byte_order_mark_is_dropped(templates, tmp_path):
    write(tmp_path, {JINJA: "\ufeff  {% if true %}\nHi{% endif %}"})
    assert templates.render(folder=tmp_path) == "Hi"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (JINJA, "\n{{ 1 + }}", "line 2: expected an expression"),
        (JINJA, "", "is empty"),
        (JINJA, b"a\ncaf\xe9", "line 2: this is not UTF-8 text"),
        (JINJA, "{{ 1 }}".encode("utf-16"), "line 1: this is not UTF-8 text"),
        (JINJA, "{{ 1 }}".encode("utf-16-le"), "line 1: this is not UTF-8 text"),
        (TOOL_USE, "{% if 1 %}", "'if' has no 'endif'"),
        (CONFIG, '{"chat_template": "a', "is not valid JSON"),
        (CONFIG, {"chat_template": 1}, "must be a string, or a list"),
        (CONFIG, {"chat_template": [{"name": "default"}]}, "must be a string, or a list"),
        (LEGACY, "[]", "must hold a JSON object"),
    ],
)
def test_a_bad_file_is_named(templates, tmp_path, name, content, message):
    error = templates.ask(folder=write(tmp_path, {name: content}))["model_error"]
    assert name in error
    assert message in error


def test_a_broken_link_is_not_passed_over(templates, tmp_path):
    write(tmp_path, {CONFIG: {"chat_template": "config"}})
    (tmp_path / JINJA).symlink_to("gone")
    assert f"cannot open {tmp_path / JINJA}" in templates.ask(folder=tmp_path)["model_error"]

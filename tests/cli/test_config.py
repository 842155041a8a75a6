"""Flags in a --config file, a template in a file, and what the start-up log says about flags."""

import json
import random
import shlex

import pytest
import yaml
from support import bigram
from support.command import output_of, tenon
from support.flags import interpret, interpret_all
from support.server import serve

FILE = """\
# A comment
model: acme/m
max-model-len: 8K   # and another
trust-remote-code: true
enable-prefix-caching: false
api-key:
  - one
  - "0123"
allowed-origins: ["https://a.example"]
device-memory: [1GiB, 2GiB]
limit-mm-per-prompt:
  image: 2
hf-overrides: {rope: {factor: 1.5, kind: "4", on_top: true, base: null}}
chat-template: |
  {{ a }}
  é {{ b }}
"""
FLAGS = """acme/m --max-model-len 8K --trust-remote-code --no-enable-prefix-caching --api-key one 0123
    --allowed-origins https://a.example --device-memory 1GiB,2GiB --limit-mm-per-prompt image=2
    --hf-overrides '{"rope": {"factor": 1.5, "kind": "4", "on_top": true, "base": null}}'
    --chat-template '{{ a }}\né {{ b }}\n'"""


@pytest.fixture
def read(tmp_path):
    def options_of(content, flags="", **variables):
        path = tmp_path / "flags.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return interpret(f"{flags} --config {path}", **variables)

    return options_of


SAVED_AS = {
    "clean": FILE,
    "bom": "\ufeff" + FILE,
    "crlf": FILE.replace("\n", "\r\n"),
    "cr": FILE.replace("\n", "\r"),
    "both": "\ufeff" + FILE.replace("\n", "\r\n"),
    "utf-16": FILE.replace("\n", "\r\n").encode("utf-16"),
    "underscores": FILE.replace("max-model-len", "max_model_len").replace("api-key", "api_key"),
    "dashes in front": FILE.replace("max-model-len", "--max-model-len"),
    "markers": f"---\n{FILE}...\n",
    "other booleans": FILE.replace("code: true", "code: Yes").replace("false", "off"),
    "negated": FILE.replace("enable-prefix-caching: false", "no-enable-prefix-caching: True"),
    "unset": FILE + "quantization: None\ndtype: null\nport: ~\nseed:\nserved-model-name: []\n",
    "dotted": FILE.replace("prompt:\n  image", "prompt.image"),
    "json as text": FILE.replace("\n  image: 2", """ '{"image": 2}'"""),
    "json": json.dumps(yaml.safe_load(FILE)),
    "written by python": yaml.safe_dump(yaml.safe_load(FILE)),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_means_what_its_flags_mean(read, form):
    expected = interpret(FLAGS)
    assert isinstance(expected, dict) and read(SAVED_AS[form]) == expected


def test_the_command_line_wins_and_then_the_file(read, tmp_path):
    options = read(FILE, "other --max-model-len 5 --limit-mm-per-prompt.audio 1", VLLM_API_KEY="weak")
    assert (options["model"], options["max_model_len"], options["api_key"]) == ("other", 5, ["one", "0123"])
    assert options["limit_mm_per_prompt"] == {"image": 2, "audio": 1}
    (tmp_path / "base.yaml").write_text("port: 1\nseed: 1")
    options = read("seed: 2", f"m --config {tmp_path}/base.yaml")
    assert (options["port"], options["seed"]) == (1, 2)
    assert read("# nothing\n", "m") == interpret("m")


def test_speculation_is_a_mapping(read):
    options = read("model: m\nspeculative_config:\n  method: ngram\n  prompt_lookup_max: 7\n  model: null")
    assert options["speculative_config"] == {"tokens": 5, "lookup": [2, 7]}


def test_nested_values_are_typed_as_python_types_them(tmp_path):
    rng = random.Random(0)
    scalars = [0, -7, 2**40, 0.5, 1e-05, 1e30, True, False, None, "", "1", "no", "y", "null", "a: b", "é\n#"]

    def value(depth):
        kind = rng.randrange(3 if depth else 1)
        if kind == 0:
            return rng.choice(scalars)
        items = [value(depth - 1) for _ in range(rng.randrange(4))]
        return items if kind == 1 else {f"k_{i}": item for i, item in enumerate(items)}

    objects = [{"a": value(3)} for _ in range(100)]
    for i, overrides in enumerate(objects):
        text = yaml.safe_dump({"hf_overrides": overrides}, default_flow_style=i % 2 == 0)
        (tmp_path / str(i)).write_text(text)
    results = interpret_all([["m", "--config", str(tmp_path / str(i))] for i in range(len(objects))])
    assert json.dumps([result["hf_overrides"] for result in results]) == json.dumps(objects)


ALIAS_CHAIN = "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}], " for i in range(40))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("max_modle_len: 5", "unknown flag --max-modle-len; did you mean --max-model-len?"),
        ("port: many", "--port takes a whole number"),
        ("port: [1, 2]", "--port does not take a list"),
        ("chat-template: {{ x }}", "put text that has brackets or a colon in quotes"),
        ("enforce-eager: maybe", "takes true or false"),
        ("quantization: gguf", "--quantization takes int8"),
        ("speculative-config: {method: medusa}", "--speculative-config.method takes ngram"),
        ("lora-modules: [{name: a, src: b}]", "--lora-modules.src is not supported"),
        ("config: other.yaml", "one file cannot name another"),
        ("api-key:", "--api-key has no value"),
        ("api-key: [{s3cret: a}]", "takes a list of plain values"),
        ("api-key:s3cret", "unknown flag --api-key..."),
        ("api-key=s3cret", "unknown flag --api-key..."),
        ('api-key: "\\s3cret"', "not valid YAML"),
        ("api-key: *s3cret", "not valid YAML"),
        ("port: 1: 2", "not valid YAML"),
        ("hf-overrides: &a {b: *a}", "too deep or too large"),
        (f"hf-overrides: {{a0: &a0 1, {ALIAS_CHAIN}}}", "too deep or too large"),
        ("hf-overrides: {a: &a {b: 1}, c: {<<: *a}}", "merging with << is not supported"),
        ("hf-overrides: " + "[" * 5000, "not valid YAML"),
    ],
    ids=lambda text: text[:40],
)
def test_an_error_names_the_file_and_the_line(read, tmp_path, line, expected):
    message = read(f"model: m\r\n\r\n{line}")
    assert message.startswith(f"{tmp_path}/flags.yaml:3: ") and expected in message
    assert "s3cret" not in message and "\n" not in message


def test_files_that_hold_no_flags(read):
    assert "such as `port: 8000`" in read("- a\n- b")
    assert ":3: a second YAML document" in read("model: m\n---\nport: 1")
    assert "flags.yaml is empty" in read("", "m")
    assert "absent.yaml" in interpret("m --config absent.yaml")


def test_a_template_reads_the_same_however_it_was_saved(tmp_path):
    bigram.BigramModel(tmp_path)
    path = tmp_path / "saved.jinja"
    path.write_bytes("\ufeff{% for m in messages %}\r\n{{ m.content }}\r\n{% endfor %}\r\n".encode())
    with serve(tmp_path, "--chat-template", path, "--threads", 1) as server:
        rendered = server.post("/tokenize", messages=[{"role": "user", "content": "hello"}])
        assert rendered == server.post("/tokenize", prompt="hello\n", add_special_tokens=False)
    path.write_bytes(b"")
    assert "saved.jinja is empty" in interpret(f"m --chat-template {path}")


def test_the_start_up_log(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(bigram.config()))
    (tmp_path / "flags.yaml").write_text("load_format: dummy\napi-key: s3cret\nswap-space: 4")
    flags = f"--config {tmp_path}/flags.yaml --skip-tokenizer-init --threads 1"
    flags += " --allowed-origins https://me:s3cret@a.example"
    variables = {"VLLM_USE_V1": "s3cret", "VLLM_LOGGING_LEVEL": "DEBUG", "VLLM_API_KEY": "s3cret too"}
    with serve(tmp_path, *shlex.split(flags), env=variables) as server:
        log = server.log
    assert output_of(tenon("--version")).split()[1] in log.splitlines()[0] and "commit" in log.splitlines()[0]
    for expected in ["--load-format dummy", "--api-key ***", "--log-level DEBUG", "https://***@a.example"]:
        assert expected in log
    assert "nothing to do for --swap-space 4" in log
    (warning,) = [line for line in log.splitlines() if "VLLM_" in line]
    assert "warning" in warning and "VLLM_USE_V1" in warning
    assert "s3cret" not in log

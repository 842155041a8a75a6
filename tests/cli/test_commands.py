"""The program as a whole: help, exit codes, and a real model from its name to a reply."""

import re
import socket

import pytest
from support.command import failure_of, output_of, tenon
from support.hub import MockHub
from support.paths import ROOT
from support.server import serve

COMMANDS = ["serve", "plan", "chat", "complete", "download"]


def test_version_needs_no_environment():
    version = re.search(r"project\(tenon VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert output_of(tenon("--version", env={})) == f"tenon {version}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command):
    assert f"\n  {command} " in output_of(tenon("--help"))
    assert f"Usage: tenon {command}" in output_of(tenon(command, "--help"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "no command was given"),
        (["sevre"], "'sevre' is not a command"),
        (["--port", "1", "serve"], "'--port' is not a command"),
        (["download"], "MODEL is required"),
        (["serve"], "no model was given"),
        (["serve", "./absent", "--max-modle-len", "5"], "did you mean --max-model-len?"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, expected):
    result = tenon(*arguments)
    assert expected in failure_of(result, status=2)
    assert result.stdout == ""


def test_a_model_that_is_not_there_exits_with_1(tmp_path):
    with MockHub() as hub:

        def failure(model):
            return failure_of(tenon("serve", model, "--port", 0, env=hub.environment(tmp_path)))

        assert f"'{tmp_path}/absent' does not exist" in failure(tmp_path / "absent")
        assert f"{tmp_path} has no config.json" in failure(tmp_path)
        assert "acme/absent is neither a folder here nor a model" in failure("acme/absent")


def test_gguf_is_refused_as_such(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/m.Q4_0.gguf").write_bytes(b"GGUF")
    with MockHub() as hub:
        hub.publish("acme/m-GGUF", {"config.json": b"{}", "Q8/m.gguf": b"GGUF"})
        for model in [
            tmp_path / "files",
            tmp_path / "files/m.Q4_0.gguf",
            "acme/m-GGUF",
            "acme/m-GGUF:Q4_K_M",
        ]:
            failure = failure_of(tenon("serve", model, "--port", 0, env=hub.environment(tmp_path)))
            assert "GGUF format" in failure and "--quantization int4" in failure


def test_a_busy_port(real_model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert str(port) in failure_of(tenon("serve", real_model, "--port", port), status=2)


@pytest.fixture(scope="module")
def server(real_model, tmp_path_factory):
    """The real model, found by name in a cache, with flags as a vLLM user would write them."""
    home = tmp_path_factory.mktemp("home")
    cached = home / "cache/models--acme--real"
    for folder in ("refs", "snapshots"):
        (cached / folder).mkdir(parents=True)
    (cached / "refs/main").write_text("a" * 40)
    (cached / "snapshots" / ("a" * 40)).symlink_to(real_model)
    (home / "chat.jinja").write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
    )
    flags = [
        *("--download-dir", home / "cache", "--chat-template", home / "chat.jinja", "--max_model_len=0.25K"),
        *("--served-model-name", "one", "two", "--override-generation-config", '{"temperature": 0}'),
        *("--trust-remote-code", "--quantization", "None", "-tp", 2),
    ]
    with (
        MockHub() as hub,
        serve("acme/real", *flags, env={"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "1"}) as server,
    ):
        yield server


def test_flags_reach_the_server(server):
    assert [(card["id"], card["max_model_len"]) for card in server.get("/v1/models")["data"]] == [
        ("one", 256),
        ("two", 256),
    ]
    assert "Tenon has nothing to do for --trust-remote-code\n" in server.log


def test_complete_prints_what_the_api_returns(server):
    prompts = ["The capital of France is", "One, two, three,"]
    expected = [server.complete(prompt, max_tokens=5)["choices"][0]["text"] for prompt in prompts]
    result = tenon("complete", "--url", server.url, "--max-tokens", 5, input="\n".join(prompts))
    assert output_of(result) == "".join(f"{text}\n" for text in expected)
    assert "four" in expected[1]


def test_chat_prints_what_the_api_returns(server):
    history, expected = [{"role": "system", "content": "Be brief."}], ""
    for line in ["Name a fruit.", "And another?"]:
        history.append({"role": "user", "content": line})
        reply = server.post("/v1/chat/completions", messages=history, max_tokens=6)["choices"][0]["message"]
        history.append({"role": "assistant", "content": reply["content"]})
        expected += reply["content"] + "\n"
    flags = ["--url", f"{server.url}/v1", "--system-prompt", "Be brief.", "--max-tokens", 6]
    assert output_of(tenon("chat", *flags, input="Name a fruit.\nAnd another?\n")) == expected
    assert expected.strip()


def test_the_servers_refusals_are_shown(server):
    assert "256" in failure_of(tenon("complete", "--url", server.url, "-q", "word " * 300))
    assert "404" in failure_of(tenon("chat", "--url", server.url, "--model-name", "three", "-q", "Hi"))

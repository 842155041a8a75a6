"""Runs the examples of the users' pages, as docs/dev/development.md describes."""

import contextlib
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from support import models, speech
from support.flags import interpret_all
from support.markdown import USERS_PAGES, name_of, tokens_of
from support.package import PACKAGE, TIMEOUT, serving
from support.paths import BUILD, ROOT

DEFAULT_SERVER = f"tenon serve {models.CHAT_MODEL}"
# They load a larger model or torch, or run benchmarks.
SLOW = {"agents", "bench", "lora", "media", "tools", "training", "video"}


def write_adapter():
    from support import adapters

    adapters.write("sql-adapter", models.download(models.CHAT_MODEL))


def write_recording():
    Path("talk.mp3").write_bytes(speech.encode(speech.speak("The weather is fine today."), "MP3"))


def write_video_and_model():
    """The published model cannot be downloaded for the tests, and a folder of its name takes its place."""
    from support import qwen_vl, videos

    qwen_vl.write("qwen3-vl", Path("Qwen/Qwen3-VL-2B-Instruct"))
    Path("match.mp4").write_bytes(videos.video_file(videos.footage(0, 10, 16, 16), **videos.H264))


def write_secrets():
    certify = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out chain.pem -subj /CN=localhost"
    subprocess.run(f"echo sesame > key.txt && {certify}", shell=True, check=True, capture_output=True)


# The files that a page's reader is taken to have.
READERS_FILES = {
    "lora": write_adapter,
    "speech": write_recording,
    "production": write_secrets,
    "video": write_video_and_model,
}


def blocks_of(page):
    return [token for token in tokens_of(page) if token.type == "fence"]


def needs_more(block):
    return block.content.startswith("# Needs ")


def commands_of(block):
    command = ""
    for line in block.content.replace("\\\n", "").splitlines(keepends=True):
        command += line
        with contextlib.suppress(ValueError):  # A quotation goes on in the next line.
            if shlex.split(command, comments=True):
                yield re.sub(r" {2,}# .*", "", command).strip()
            command = ""


class Reader:
    """Follows one page, in the current folder."""

    def __init__(self, start_server, environment, capsys):
        self.start_server, self.environment, self.capsys = start_server, environment, capsys
        self.names = {"__name__": "example"}
        self.port = None

    def addressed(self, text):
        return text.replace("localhost:8000", f"localhost:{self.port}")

    def run_python(self, source):
        self.capsys.readouterr()
        exec(self.addressed(source), self.names)
        printed = self.capsys.readouterr().out.splitlines()
        for promised in re.findall(r"print\(.*\)  # (.*)", source):
            assert promised in printed

    def run_command(self, command):
        if command == "make serve":
            command = DEFAULT_SERVER
        if re.match(r"(\w+=.* )?tenon serve ", command):
            self.port = self.start_server(command).base_url.port
        elif target := re.fullmatch(r"make (\S+).*", command):
            assert re.search(rf"^{target[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
        elif not command.startswith(
            "pip install "
        ):  # tests/python/test_install.py and tests/release do that.
            if re.match("tenon (chat|complete) ", command):
                command += " --url localhost:8000"
            elif command.startswith("tenon bench serve "):
                command += f" --port {self.port}"
            options = {"env": self.environment, "capture_output": True, "text": True, "timeout": TIMEOUT}
            result = subprocess.run(self.addressed(command), shell=True, **options)
            assert result.returncode == 0, result


def check_without_running(block):
    if block.info == "python":
        compile(block.content, "example", "exec")
        return
    for words in (shlex.split(command) for command in commands_of(block)):
        if "tenon" in words[:-1]:
            arguments = words[words.index("tenon") + 1 :]
            (options,) = interpret_all([arguments[arguments[0] == "serve" :]])
            assert isinstance(options, dict), options


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("curl")
    (home / ".curlrc").write_text('fail-with-body\nnoproxy = "*"\n')
    return os.environ | {"PATH": f"{BUILD}:{os.environ['PATH']}", "CURL_HOME": str(home)}


@pytest.fixture(scope="module")
def default_server(environment):
    with serving(DEFAULT_SERVER, environment, ROOT) as client:
        yield client


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.slow] if page.stem in SLOW else []) for page in USERS_PAGES],
    ids=name_of,
)
def test_a_pages_examples_run(page, environment, default_server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(PACKAGE)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    READERS_FILES.get(page.stem, lambda: None)()
    with contextlib.ExitStack() as servers:

        def start_server(command):
            if command == DEFAULT_SERVER:
                return default_server
            return servers.enter_context(serving(f"env {command}", environment, tmp_path))

        reader = Reader(start_server, environment, capsys)
        servers.callback(reader.names.clear)
        for block in blocks_of(page):
            language, _, file = block.info.partition(" ")
            if needs_more(block):
                check_without_running(block)
            elif file:
                (tmp_path / file).write_text(block.content)
            elif language == "python":
                reader.run_python(block.content)
            elif language == "sh":
                for command in commands_of(block):
                    reader.run_command(command)
            else:
                assert language in ("console", "text")  # test_reference.py checks the first.


@pytest.mark.parametrize("page", USERS_PAGES, ids=name_of)
def test_a_page_begins_with_an_example_and_hides_none(page):
    kinds = [token.tag if token.type == "heading_open" else token.type for token in tokens_of(page)]
    assert "h2" not in kinds[: kinds.index("fence")]
    assert "code_block" not in kinds, "an indented block would not be run"


def test_few_examples_cannot_run_here():
    assert sum(needs_more(block) for page in USERS_PAGES for block in blocks_of(page)) <= 12

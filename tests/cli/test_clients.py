"""`tenon chat` and `tenon complete`, against a scripted server."""

import contextlib
import json
import os
import select
import signal
import subprocess
import termios
import threading
from pathlib import Path

import pytest
from support.command import TIMEOUT, failure_of, output_of, tenon, terminal
from support.loopback import ClosedPort, LoopbackServer, without_proxies
from support.paths import TENON
from support.server import wait_until

DONE = b"data: [DONE]\n\n"


def event(**fields):
    return b"data: " + json.dumps(fields, ensure_ascii=False).encode() + b"\n\n"


def says(text, finish_reason=None):
    return event(choices=[{"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}])


def streams(pieces):
    """A reply that sends each of `pieces` as a chunk of its own."""

    def reply(request):
        request.begin(200, Content_Type="text/event-stream", Transfer_Encoding="chunked")
        for piece in pieces:
            request.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        request.wfile.write(b"0\r\n\r\n")

    return reply


def refuses(request):
    request.reply(400, json.dumps({"error": {"message": "too\nlong"}}).encode())


class Api(LoopbackServer):
    """Answers each POST with the next of `replies`, and after those with a number that counts up."""

    def __init__(self):
        super().__init__(self._answer)
        self.replies = []

    def _answer(self, request):
        if (request.command, request.route) == ("GET", "/v1/models"):
            request.reply(200, json.dumps({"data": [{"id": "first"}, {"id": "second"}]}).encode())
        elif request.command == "GET":
            request.reply(200, b"<html>")
        elif self.replies:
            self.replies.pop(0)(request)
        else:
            streams([says("reply "), says(str(len(self.bodies())), "stop"), DONE])(request)

    def bodies(self):
        return [json.loads(request.body) for request in self.requests if request.method == "POST"]

    def run(self, command, *flags, env=None, **options):
        environment = without_proxies(os.environ) | {"OPENAI_API_KEY": ""} | (env or {})
        return tenon(command, "--url", f"{self.url}/v1", *flags, env=environment, **options)


@pytest.fixture
def api():
    with Api() as api:
        yield api


def messages(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


def test_a_chat_keeps_its_history_and_prints_only_replies(api):
    result = api.run("chat", "--system_prompt", "Be brief.", input="Hello\r\n\nAgain")
    assert (output_of(result), result.stderr) == ("reply 1\nreply 2\n", "")
    history = messages(
        ("system", "Be brief."), ("user", "Hello"), ("assistant", "reply 1"), ("user", "Again")
    )
    assert api.bodies()[-1] == {"model": "first", "stream": True, "messages": history}
    assert api.requests[-1].path == "/v1/chat/completions"
    assert api.requests[-1].headers["Content-Type"] == "application/json"


def test_complete(api):
    api.replies.append(streams([event(choices=[{"text": " world", "finish_reason": "length"}]), DONE]))
    result = api.run("complete", "-q", "Hello", "--max-tokens=3", "--model-name", "second", input="unread")
    assert output_of(result) == " world\n"
    assert api.bodies() == [{"model": "second", "stream": True, "prompt": "Hello", "max_tokens": 3}]
    assert [request.path for request in api.requests] == ["/v1/completions"]


def test_text_is_printed_before_the_reply_ends(api):
    seen = threading.Event()

    def pieces():
        yield says("early")
        yield says(" late" if seen.wait(TIMEOUT) else " unseen", "stop")

    api.replies.append(streams(pieces()))
    with subprocess.Popen([TENON, "chat", "--url", api.url, "-q", "Hi"], stdout=subprocess.PIPE) as process:
        assert process.stdout.read(5) == b"early"
        seen.set()
        assert process.stdout.read() == b" late\n"


def test_a_stream_may_be_cut_anywhere(api):
    whole = (
        b": ping\n\n" + says(None) + says("né 🙂\n") + event(choices=[], usage={}) + says("!", "stop") + DONE
    )
    api.replies.append(streams(bytes([byte]) for byte in whole.replace(b"\n", b"\r\n")))
    assert output_of(api.run("chat", "-q", "Hi")) == "né 🙂\n!\n"


def test_input_that_is_not_utf8_is_mended(api):
    output_of(api.run("complete", "-q", os.fsdecode(b"caf\xc3")))
    assert api.bodies()[0]["prompt"] == "caf\ufffd"


def test_the_key_comes_from_the_flag_or_else_the_environment(api):
    output_of(api.run("chat"))
    output_of(api.run("chat", env={"OPENAI_API_KEY": "ambient"}))
    output_of(api.run("chat", "--api-key", "given", env={"OPENAI_API_KEY": "ambient"}))
    assert [r.headers["Authorization"] for r in api.requests] == [None, "Bearer ambient", "Bearer given"]


@pytest.mark.parametrize("url", ["http://{}", "http://{}/v1/", "{}"])
def test_forms_of_the_url_and_no_proxy_for_this_machine(api, url):
    with LoopbackServer(lambda request: request.reply(502)) as proxy:
        address = url.format(api.url.removeprefix("http://"))
        assert output_of(api.run("chat", "--url", address, "-q", "Hi", env={"http_proxy": proxy.url}))


def breaks_off(request):
    request.begin(200, Content_Length=10_000)
    request.wfile.write(says("half"))
    request.close_connection = True


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (refuses, "answered 400: too long"),
        (lambda request: request.reply(502, b"<html>"), "answered 502"),
        (breaks_off, "stopped before the end"),
        (streams([says("half")]), "stopped before the end"),
        (streams([says("half", "abort"), DONE]), "gave up"),
        (streams([says("half"), event(error={"message": "engine dead"}), DONE]), "engine dead"),
        (streams([b"data: {\n\n"]), "not valid JSON"),
    ],
)
def test_a_failed_reply_ends_a_script(api, reply, expected):
    api.replies.append(reply)
    assert expected in failure_of(api.run("chat", input="One\nTwo\n"))
    assert len(api.bodies()) == 1


def test_at_a_terminal_a_refused_message_is_forgotten_and_the_chat_goes_on(api):
    api.replies += [refuses, streams([says("cut", "length"), DONE])]
    with terminal() as (keyboard, program):
        os.write(keyboard, b"One\nTwo\n\x04")
        result = api.run("chat", stdin=program)
    assert output_of(result) == "cut\n"
    assert all(text in result.stderr for text in ["Using first", "> ", "too long", "--max-tokens"])
    assert api.bodies()[1]["messages"] == messages(("user", "Two"))


class Session:
    """`tenon chat` in a terminal of its own, with the locale of a bare container."""

    def __init__(self, api, stack):
        self._keyboard, self.terminal = stack.enter_context(terminal())
        self._screen = b""
        environment = without_proxies(os.environ) | {"TERM": "xterm", "LC_ALL": "C", "EDITRC": os.devnull}
        command = ["setsid", "--ctty", TENON, "chat", "--url", api.url]
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.terminal)
        self.process = stack.enter_context(subprocess.Popen(command, env=environment, **streams))
        stack.callback(self.process.kill)

    def type(self, keys, after="> "):
        while after.encode() not in self._screen:
            assert select.select([self._keyboard], [], [], TIMEOUT)[0], self._screen
            self._screen += os.read(self._keyboard, 4096)
        self._screen = self._screen.split(after.encode(), 1)[1]
        # libedit notices a signal only while it waits for a key, as it does by the time a person types.
        wait_until(lambda: ") S " in Path("/proc", str(self.process.pid), "stat").read_text())
        os.write(self._keyboard, keys.encode())

    def has_usual_mode(self):
        return bool(termios.tcgetattr(self.terminal)[3] & termios.ICANON)


@pytest.fixture
def session(api):
    with contextlib.ExitStack() as stack:
        yield Session(api, stack)


LEFT, UP, DELETE, CTRL_A, CTRL_C, CTRL_D, CTRL_W = (
    "\x1b[D",
    "\x1b[A",
    "\x1b[3~",
    "\x01",
    "\x03",
    "\x04",
    "\x17",
)


def test_a_line_can_be_edited_and_brought_back(api, session):
    session.type(f"Zrich 😀x{LEFT}{DELETE}{CTRL_A}\x1b[Cü\r")
    session.type("", after="reply 1")
    session.type(f"{UP} wrong{CTRL_W}too\r")
    session.type("", after="reply 2")
    session.type(CTRL_D)
    assert session.process.wait(TIMEOUT) == 0 and session.has_usual_mode()
    assert [message["content"] for message in api.bodies()[-1]["messages"]] == [
        "Zürich 😀",
        "reply 1",
        "Zürich 😀 too",
    ]


def test_ctrl_c_stops_only_the_reply_or_the_line(api, session):
    has_left = threading.Event()

    def stalls(request):
        request.begin(200, Content_Type="text/event-stream")
        request.wfile.write(says("Once upon"))
        request.rfile.read()
        has_left.set()

    api.replies.append(stalls)
    session.type("A story\r")
    session.type(CTRL_C, after="Once upon")
    assert has_left.wait(TIMEOUT)
    session.type("unsent")
    session.type(CTRL_C, after="unsent")
    session.type("Go on\r")
    session.type("", after="reply 2")
    assert api.bodies()[-1]["messages"] == messages(
        ("user", "A story"), ("assistant", "Once upon"), ("user", "Go on")
    )
    session.type("half")
    session.type("", after="half")
    session.process.terminate()
    assert session.process.wait(TIMEOUT) == -signal.SIGTERM and session.has_usual_mode()


@pytest.mark.parametrize("command", ["chat", "complete"])
def test_no_server(command):
    with ClosedPort() as closed:
        message = failure_of(tenon(command, "--url", closed.url, "-q", "Hi"))
    assert f"no server answers at {closed.url}/v1" in message and "tenon serve" in message


def test_a_server_of_something_else(api):
    assert "lists no model" in failure_of(api.run("chat", "--url", f"{api.url}/wiki"))


def test_a_reader_that_has_gone(api):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        assert "cannot write to standard output" in failure_of(api.run("chat", "-q", "Hi", stdout=pipe))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [(["--max-tokens", "many"], "--max-tokens"), (["--bad"], "--bad"), (["--url", "file:///"], "--url")],
)
def test_wrong_flags(api, flags, expected):
    assert expected in failure_of(api.run("chat", *flags), status=2)
    assert not api.requests

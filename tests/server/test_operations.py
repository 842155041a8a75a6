"""What an orchestrator and whoever is on call see: loading, draining, stalls and the request log."""

import contextlib
import ctypes
import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from support.command import failure_of, output_of, tenon
from support.hub import MockHub, send_range
from support.paths import TENON
from support.server import TIMEOUT, serve, wait_until
from support.wire import completion, connect, read_reply

PATH = "/v1/completions"
ENDLESS = {"prompt": [5], "max_tokens": None}


@contextlib.contextmanager
def downloading(model, home):
    """A server whose weights are held back until the event is set: its process, a client, and the event."""
    asked, release = threading.Event(), threading.Event()

    def hold_back(request, body):
        asked.set()
        release.wait(TIMEOUT)
        send_range(request, body)

    with MockHub() as hub:
        hub.publish("acme/tiny", {path.name: path.read_bytes() for path in model.folder.iterdir()})
        hub.faults["model.safetensors"].append(hold_back)
        command = [TENON, "serve", "acme/tiny", "--uds", home / "s", "--threads", "1"]
        transport = httpx.HTTPTransport(uds=str(home / "s"))
        with (
            subprocess.Popen(command, env=hub.environment(home)) as process,
            httpx.Client(base_url="http://test", transport=transport, timeout=TIMEOUT) as http,
        ):
            try:
                assert asked.wait(TIMEOUT)
                yield process, http, release
            finally:
                release.set()
                process.kill()


def test_everything_gets_503_until_the_model_is_there(model, tmp_path):
    with downloading(model, tmp_path) as (_, http, release):
        for response in (http.get("/health"), http.get("/v1/models"), http.post(PATH, json={"prompt": "a"})):
            assert (response.status_code, response.headers["retry-after"]) == (503, "1")
            assert "loading" in response.json()["error"]["message"]
        release.set()
        wait_until(lambda: http.get("/health").status_code == 200)
        assert http.post(PATH, json={"prompt": "a"}).status_code == 200


def test_signal_does_not_wait_for_a_download(model, tmp_path):
    with downloading(model, tmp_path) as (process, _, _):
        process.terminate()
        assert process.wait(TIMEOUT / 2) == 0
    assert not (tmp_path / "s").exists()


def test_busy_port_is_reported_before_a_missing_model(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = tenon("serve", tmp_path / "missing", "--port", taken.getsockname()[1])
    assert re.search("in use.*--port", failure_of(result, 2))


def start_draining(server):
    server.process.terminate()
    server.wait_for_log("Stopping")


def test_draining_finishes_open_requests_and_turns_new_ones_away(endless_model):
    flags = ["--max-num-seqs", 1, "--shutdown-timeout", 2 * TIMEOUT]
    with serve(*endless_model, *flags) as server, connect(server) as uploading, connect(server):
        request = completion("Expect: 100-continue", prompt=[5], max_tokens=7)
        uploading.sendall(request[:-5])
        assert uploading.recv(100).startswith(b"HTTP/1.1 100")
        with server.request(**ENDLESS) as running:
            server.wait_for_load(running=1)
            with server.request(prompt=[5], max_tokens=50, stream=True) as queued:
                server.wait_for_load(waiting=1)
                start_draining(server)
                for response in (server.http.get("/health"), server.http.post(PATH, json={"prompt": [5]})):
                    assert (response.status_code, response.headers["connection"]) == (503, "close")
                assert server.http.get("/metrics").status_code == 200
                running.close()
                events = queued.getresponse().read().decode()
        assert events.count('"choices"') == 50 and events.endswith("data: [DONE]\n\n")
        uploading.sendall(request[-5:])
        assert read_reply(uploading)[1]["usage"]["completion_tokens"] == 7
        assert server.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_what_is_open_at_the_deadline_ends_with_503(endless_model, how):
    with (
        serve(*endless_model, "--shutdown-timeout", 1) as server,
        server.request(**ENDLESS) as whole,
        connect(server) as uploading,
        ThreadPoolExecutor() as pool,
    ):
        uploading.sendall(completion(**ENDLESS)[:-5])
        stream = pool.submit(server.stream, PATH, **ENDLESS)
        server.wait_for_load(server_load=2, running=2)
        assert server.stop(how) == 0
        assert whole.getresponse().status == stream.result()[-1]["error"]["code"] == 503
        assert read_reply(uploading)[0] == 503


def test_second_signal_stops_at_once(endless_model):
    with serve(*endless_model, "--shutdown-timeout", 2 * TIMEOUT) as server, server.request(**ENDLESS):
        server.wait_for_load(running=1)
        start_draining(server)
        assert server.stop(signal.SIGINT) == 128 + signal.SIGINT


def busiest_thread(process):
    """Once one has used a fifth of a second more than it had."""

    def ticks():
        tasks = Path("/proc", str(process.pid), "task").iterdir()
        return {
            int(task.name): int((task / "stat").read_text().rsplit(")")[-1].split()[11]) for task in tasks
        }

    before = ticks()
    least = os.sysconf("SC_CLK_TCK") / 5
    return wait_until(lambda: next((t for t, now in ticks().items() if now - before.get(t, 0) > least), None))


class FrozenThread:
    """One thread of a child process, held as a debugger would hold it."""

    DETACH, SEIZE, INTERRUPT, ALL_CHILDREN = 17, 0x4206, 0x4207, 0x40000000

    def __init__(self, thread):
        self.thread = thread
        if not self._trace(self.SEIZE):
            pytest.skip(f"ptrace is not allowed here: {os.strerror(ctypes.get_errno())}")
        assert self._trace(self.INTERRUPT)
        self.wait()

    def _trace(self, request):
        return ctypes.CDLL(None, use_errno=True).ptrace(request, self.thread, None, None) == 0

    def wait(self):
        os.waitpid(self.thread, self.ALL_CHILDREN)

    def thaw(self):
        assert self._trace(self.DETACH)


@contextlib.contextmanager
def stalled(endless_model):
    """A server one of whose two ranks has hung in a request, which has failed; and that rank's thread."""
    # Attention over so long a prompt takes nearly all of a rank's time.
    request = completion("X-Request-Id: unlucky", prompt=[1234] * 100_000, max_tokens=1)
    flags = ["-tp", 2, "--threads", 2, "--stall-timeout", 1, "--max-num-batched-tokens", 1024]
    shape = json.dumps({"num_attention_heads": 2, "num_key_value_heads": 2})
    with serve(*endless_model, *flags, "--hf-overrides", shape) as server, connect(server) as client:
        client.sendall(request)
        server.wait_for_load(running=1)  # Until then, the busiest thread is one that reads the request.
        frozen = FrozenThread(busiest_thread(server.process))
        try:
            status, reply = read_reply(client)
            assert status == 500 and "--stall-timeout" in reply["error"]["message"]
            yield server, frozen
        except BaseException:
            server.process.kill()
            frozen.wait()
            raise


def test_hung_rank_fails_requests_and_health_until_it_moves_again(endless_model):
    """v11996"""
    with stalled(endless_model) as (server, frozen):
        for response in (server.http.get("/health"), server.http.post(PATH, json={"prompt": [5]})):
            assert response.status_code == 503 and "stalled" in response.text
        line = server.wait_for_log(r"error .*rank \d is in op \d+ \(\w+\).*unlucky.*")[0]
        assert "1234" not in line
        frozen.thaw()
        wait_until(lambda: server.http.get("/health").status_code == 200)
        assert server.complete([5])["usage"]["completion_tokens"] == 16


def test_signal_does_not_wait_for_a_hung_rank(endless_model):
    with stalled(endless_model) as (server, frozen):
        server.process.terminate()
        server.wait_for_log("without waiting for the stalled engine")
        frozen.wait()
        assert server.process.wait(TIMEOUT) == 1


def test_step_that_outlasts_the_stall_timeout_is_healthy_while_it_moves(endless_model):
    timeout, longest = 1, 16384
    flags = ["--stall-timeout", timeout, "--max-num-batched-tokens", longest, "--max-model-len", longest]
    flags += ["--hf-overrides", '{"num_hidden_layers": 64}', "--no-enable-prefix-caching"]
    with serve(*endless_model, *flags) as server, ThreadPoolExecutor() as pool:
        length, seconds = 1024, 0
        while seconds < 1.5 * timeout:
            steps, start = server.get("/load")["steps"], time.monotonic()
            reply = pool.submit(server.complete, [5] * length, max_tokens=1)
            while not reply.done():
                assert server.http.get("/health").status_code == 200
                time.sleep(0.05)
            assert reply.result()["usage"]["completion_tokens"] == 1
            length, seconds = length * 3 // 2, time.monotonic() - start
            server.wait_for_load(steps=steps + 1)


def test_each_request_has_one_line_with_its_id_and_nothing_private(model):
    with serve(model.folder, "--threads", 1) as server:
        body = {"prompt": "private hello", "temperature": 0}
        named = server.http.post(PATH + "?private", json=body, headers={"X-Request-Id": "mine"})
        unnamed = server.http.post(PATH, json=body | {"stream": True})
        made = unnamed.headers["x-request-id"]
        assert (named.headers["x-request-id"], named.json()["id"]) == ("mine", "cmpl-mine")
        assert f'"id":"cmpl-{made}"' in unnamed.text
        server.http.post(PATH, json=body | {"n": "private"}, headers={"X-Request-Id": b"a status=200 \xff"})
        server.http.get("/health")
        with connect(server) as leaving:
            leaving.sendall(completion("X-Request-Id: gone", **body)[:-5])
        server.wait_for_log("gone")

    lines = [re.sub(r"seconds=[\d.]+", "seconds=S", line) for line in re.findall(" Request (.*)", server.log)]
    counts = "prompt_tokens={prompt_tokens} completion_tokens={completion_tokens}".format(
        **named.json()["usage"]
    )
    assert lines == [
        f"request_id=mine method=POST path={PATH} status=200 seconds=S {counts}",
        f"request_id={made} method=POST path={PATH} status=200 seconds=S {counts}",
        f'request_id="a status=200 \\ufffd" method=POST path={PATH} status=400 seconds=S',
        f"request_id=gone method=POST path={PATH} status=499 seconds=S ended=client_left",
    ]
    assert "private" not in server.log


@pytest.mark.parametrize(
    ("flags", "paths"),
    [(["--uvicorn-log-level", "debug"], ["/health", "/version"]), (["--disable-uvicorn-access-log"], [])],
)
def test_flags_choose_which_requests_are_logged(endless_model, flags, paths):
    with serve(*endless_model, *flags) as server:
        server.http.get("/health")
        server.get("/version")
    assert re.findall(r"path=(\S+)", server.log) == paths


def test_plan_route_gives_what_the_command_does(endless_model):
    # With a size of its own, the budget does not move with what is free on the machine.
    flags = [*endless_model, "--num-gpu-blocks-override", 8192, "--device-memory", "2GiB"]
    with serve(*flags) as server:
        assert server.get("/plan") == json.loads(output_of(tenon("plan", *flags, "--json")))

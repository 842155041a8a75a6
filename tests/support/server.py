"""Runs `tenon serve` for a test.

with serve(folder, "--max-model-len", 256) as server:
    server.post("/v1/completions", prompt="Hello")
"""

import contextlib
import functools
import http.client
import json
import os
import re
import signal
import subprocess
import threading
import time
import urllib.parse
from pathlib import Path

import pytest

from support.paths import TENON

# Generous, since a sanitizer build on a busy machine is slow. Nothing waits this long unless it has failed.
TIMEOUT = 300
SERVING = re.compile(r"Serving .* at (https?://\S+:\d+|unix:\S+)")


def wait_until(condition, describe=lambda: "it never happened"):
    """Polls `condition`, and returns its first true value."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.005)
    return value


def environment_with(changes):
    """None unsets a variable."""
    return {name: str(value) for name, value in (dict(os.environ) | changes).items() if value is not None}


class Server:
    """A running server: its `url`, `port`, `process`, an `http` client, and what it has logged."""

    def __init__(self, model, flags, env, program=TENON, **options):
        self.url = None
        self._lines = []
        self._started = threading.Event()
        port = [] if "--port" in flags else ["--port", "0"]
        self.process = subprocess.Popen(
            [program, "serve", str(model), *port, *map(str, flags)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env=environment_with(env or {}),
            **options,
        )
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        self._started.wait(TIMEOUT)
        if self.url is None:
            self.stop(signal.SIGKILL)
            raise RuntimeError(f"the server did not start:\n{self.log}")
        self._socket_path = self.url.removeprefix("unix:") if self.url.startswith("unix:") else None
        self.url = "http://localhost" if self._socket_path else self.url
        self.port = urllib.parse.urlsplit(self.url).port

    @functools.cached_property
    def http(self):
        import httpx  # tests/gpu also runs on machines that lack it.

        transport = httpx.HTTPTransport(uds=self._socket_path, verify=False, trust_env=False)
        return httpx.Client(base_url=self.url, timeout=TIMEOUT, trust_env=False, transport=transport)

    def _read_log(self):
        with self.process.stdout as output:
            for line in output:
                self._lines.append(line)
                if self.url is None and (found := SERVING.search(line)):
                    self.url = found[1]
                    self._started.set()
        self._started.set()

    @property
    def log(self):
        return "".join(self._lines)

    def openai(self):
        import openai  # It takes a second to import, which most tests need not pay.

        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="unused", max_retries=0, http_client=self.http
        )

    def get(self, path):
        return _json_of(self.http.get(path))

    def post(self, path, **body):
        """The reply to a request that must succeed."""
        return _json_of(self.http.post(path, json=body))

    def complete(self, prompt, **fields):
        return self.post("/v1/completions", prompt=prompt, **fields)

    def stream(self, path, **body):
        """Every chunk of a streamed reply, which must be well formed."""
        response = self.http.post(path, json=body | {"stream": True})
        assert response.status_code == 200, response.text
        assert response.headers["content-type"].startswith("text/event-stream")
        *frames, done, rest = response.content.decode().split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        assert all(frame.startswith("data: ") for frame in frames)
        return [json.loads(frame.removeprefix("data: ")) for frame in frames]

    @contextlib.contextmanager
    def request(self, path="/v1/completions", **body):
        """A connection with a request on it, which leaves at the end of the block."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        with contextlib.closing(connection):
            connection.request("POST", path, json.dumps(body))
            yield connection

    def peak_bytes(self):
        """The most memory that has been resident. It skips the test on a sanitizer build."""
        process = Path("/proc", str(self.process.pid))
        if re.search("lib[at]san", (process / "maps").read_text()):
            pytest.skip("a sanitizer's own memory would be counted")
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1])

    def wait_for_load(self, **expected):
        """Polls /load until it shows these counts, and returns it."""
        deadline = time.monotonic() + TIMEOUT
        while not expected.items() <= (load := self.get("/load")).items():
            assert time.monotonic() < deadline, f"waited for {expected}, but /load is {load}"
            time.sleep(0.005)
        return load

    def wait_for_log(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log), lambda: f"no {pattern} in:\n{self.log}")

    def stop(self, how=signal.SIGTERM):
        """Signals the server and returns its exit status."""
        self.process.send_signal(how)
        try:
            return self.process.wait(TIMEOUT)
        finally:
            self.process.kill()
            self._reader.join()


def _json_of(response):
    assert response.status_code == 200, response.text
    return response.json()


@contextlib.contextmanager
def serve(model, *flags, env=None, kind=Server, **options):
    """A Server on a free port. Unless the test has stopped it, it must last and then exit cleanly."""
    server = kind(model, flags, env, **options)
    try:
        yield server
    except Exception:
        print(f"The server's log:\n{server.log}")
        raise
    finally:
        if "http" in vars(server):
            server.http.close()
        stopped_by_test = server.process.returncode is not None
        status = server.stop()
    assert stopped_by_test or status == 0, f"the server exited with {status}:\n{server.log}"

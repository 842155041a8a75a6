"""Runs the Python package, as the build leaves it in build/python, in processes of its own."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time

import httpx

from support.paths import BUILD

PACKAGE = BUILD / "python"
TIMEOUT = 300


def start_script(source, *arguments, env=None, **options):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        env=(env or os.environ) | {"PYTHONPATH": str(PACKAGE)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process, status=0):
    """Its standard output and standard error."""
    try:
        output, errors = process.communicate(timeout=TIMEOUT)
    finally:
        process.kill()
    assert process.returncode == status, output + errors
    return output, errors


def run_script(source, *arguments, **options):
    return finish(start_script(source, *arguments, **options))[0]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def wait_until_idle(engine):
    """No request, block or byte of the host pool is held."""
    wait_until(
        lambda: not any(map(engine.session.facts().get, ["requests", "blocks_used", "host_pool_used"]))
    )


@contextlib.contextmanager
def serving(command, env, cwd):
    """A client of the server that this shell command starts on a free port. It must exit with 0."""
    process = subprocess.Popen(
        f"exec {command} --port 0", shell=True, env=env, cwd=cwd, stderr=subprocess.PIPE, text=True
    )
    timer = threading.Timer(TIMEOUT, process.kill)
    timer.start()
    try:
        log = ""
        while not (found := re.search(r"Serving .* at (https?://\S+:\d+)", log)):
            line = process.stderr.readline()
            assert line, f"the server did not start:\n{log}"
            log += line
        with httpx.Client(base_url=found[1], timeout=TIMEOUT, trust_env=False) as client:
            yield client
        process.send_signal(signal.SIGTERM)
        log += process.communicate()[1]
        assert process.returncode == 0, log
    finally:
        timer.cancel()
        process.kill()
        process.wait()


def reply_to(client, messages, **fields):
    """A greedy reply of four tokens, from the server's first model."""
    body = {"model": client.get("/v1/models").json()["data"][0]["id"], "messages": messages}
    body |= {"max_tokens": 4, "ignore_eos": True, "temperature": 0, "return_token_ids": True}
    response = client.post("/v1/chat/completions", json=body | fields)
    assert response.status_code == 200, response.text
    assert response.json()["usage"]["completion_tokens"] == 4
    return response.json()


def files_in(folder):
    """For MockHub.publish."""
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}

"""A job ends, says why and leaves nothing behind when a process dies, hangs or is cut off."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.hosts import serve_job
from support.server import wait_until

TIMEOUT = 5
# For a machine that is busy with other things.
SLACK = 3
PORT = 8000
ENDLESS = {"prompt": [5, 6], "max_tokens": 60_000, "ignore_eos": True}
# Stops one thread, as a debugger does, and holds it until its process ends.
FREEZE = """
import ctypes, os, sys
SEIZE, INTERRUPT, ALL_THREADS = 0x4206, 0x4207, 0x40000000
thread, ptrace = int(sys.argv[1]), ctypes.CDLL(None).ptrace
if ptrace(SEIZE, thread, 0, 0) or ptrace(INTERRUPT, thread, 0, 0):
    sys.exit()
os.waitpid(thread, ALL_THREADS)
print("frozen", flush=True)
while os.WIFSTOPPED(os.waitpid(thread, ALL_THREADS)[1]):
    pass
"""


# In a line of Tenon's. mpirun sometimes says that its own setpgid failed, and goes on.
OWN_FAILURE = re.compile(r"\d\d:\d\d:\d\d\.\d+ .*failed")


@pytest.fixture
def start(hosts, endless_model):
    def start_job(*flags, **options):
        usual = ["--port", PORT, "--distributed-timeout", TIMEOUT]
        return serve_job(hosts, *endless_model, *usual, *(flags or ["-pp", 3]), **options)

    return start_job


@contextlib.contextmanager
def requests_in_flight(server):
    """Gives a function that waits for a stream and a plain request to fail, and returns their messages."""
    with server.request(**ENDLESS, stream=True) as streamed, server.request(**ENDLESS) as plain:
        stream = streamed.getresponse()
        server.wait_for_load(running=2)

        def messages():
            events = [line for line in stream.read().decode().split("\n\n") if line.startswith("data: {")]
            reply = plain.getresponse()
            assert reply.status in (500, 503)
            return [body["error"]["message"] for body in (json.loads(events[-1][6:]), json.load(reply))]

        yield messages


def signal_host(host, how):
    (pid,) = host.tenon_pids()
    os.kill(pid, how)


def assert_fails_naming(server, culprit):
    assert server.wait_for_exit() != 0
    blamed = re.findall(r"The job has failed: (.*?\(process \d\))", server.log)
    assert culprit in blamed, server.log


def assert_restarts(start):
    with start() as server:
        assert server.port == PORT
        assert server.complete([5], max_tokens=2)["usage"]["completion_tokens"] == 2


def break_job(server, culprit, harm):
    with requests_in_flight(server) as messages:
        harm()
        began = time.monotonic()
        said = messages()
        assert time.monotonic() - began < TIMEOUT + SLACK
    assert all(culprit in message for message in said), server.log
    assert_fails_naming(server, culprit)


@pytest.mark.parametrize(
    "split", ["-pp", *(pytest.param(flag, marks=pytest.mark.slow) for flag in ("-tp", "-dp"))]
)
def test_a_process_is_killed(hosts, start, split):
    with start(split, 3) as server:
        break_job(server, "rank 1 on node1 (process 1)", lambda: signal_host(hosts[1], signal.SIGKILL))
    assert_restarts(start)


@pytest.mark.slow
def test_a_process_is_stopped(hosts, start):
    with start("-tp", 6) as server:
        break_job(server, "ranks 4-5 on node2 (process 2)", lambda: signal_host(hosts[2], signal.SIGSTOP))
    assert_restarts(start)


def test_a_link_is_cut(hosts, start):
    try:
        with start() as server:
            break_job(server, "rank 1 on node1 (process 1)", hosts[1].cut)
    finally:
        hosts[1].mend()
    assert_restarts(start)


@pytest.mark.slow
def test_the_first_host_is_cut_off(hosts, start):
    try:
        with start() as server:
            break_job(server, "rank 0 on node0 (process 0)", hosts[0].cut)
    finally:
        hosts[0].mend()


@pytest.mark.slow
def test_the_first_process_is_killed(hosts, start):
    with start() as server, server.request(**ENDLESS) as request:
        server.wait_for_load(running=1)
        signal_host(hosts[0], signal.SIGKILL)
        with pytest.raises(ConnectionError):
            request.getresponse()
        assert_fails_naming(server, "rank 0 on node0 (process 0)")
    assert_restarts(start)


@pytest.mark.slow
def test_a_stopped_process_is_found_while_the_job_is_idle(hosts, start):
    with start() as server:
        signal_host(hosts[2], signal.SIGSTOP)
        assert_fails_naming(server, "rank 2 on node2 (process 2)")


@pytest.mark.slow
def test_a_process_that_answers_and_does_no_work(hosts, start):
    with start() as server:
        (pid,) = hosts[1].tenon_pids()
        (worker,) = (
            t.name for t in Path(f"/proc/{pid}/task").iterdir() if "stage" in (t / "comm").read_text()
        )
        with subprocess.Popen([sys.executable, "-c", FREEZE, worker], stdout=subprocess.PIPE) as debugger:
            if not debugger.stdout.readline():
                pytest.skip("ptrace is not allowed here")
            try:
                reply = server.http.post("/v1/completions", json=ENDLESS)
                assert "rank 1 on node1" in reply.json()["error"]["message"]
                assert_fails_naming(server, "rank 1 on node1 (process 1)")
            finally:
                debugger.kill()


@pytest.mark.slow
def test_a_job_that_is_suspended_as_a_whole_goes_on(hosts, start):
    with start() as server:
        for how, pause in ((signal.SIGSTOP, TIMEOUT + 1), (signal.SIGCONT, 1)):
            for host in hosts:
                signal_host(host, how)
            time.sleep(pause)
        server.complete([5], max_tokens=2)


@pytest.mark.slow
@pytest.mark.parametrize("signalled", [[2], [2, 1, 0]], ids=["another process", "every process"])
def test_sigterm_lets_requests_finish(hosts, start, signalled):
    with start() as server, server.request(**ENDLESS | {"max_tokens": 1500}) as request:
        server.wait_for_load(running=1)
        for index in signalled:
            signal_host(hosts[index], signal.SIGTERM)
        assert json.load(request.getresponse())["usage"]["completion_tokens"] == 1500
        assert server.wait_for_exit() == 0, server.log


def test_sigterm_to_mpirun_answers_requests_before_its_sigkill(start):
    with start() as server, requests_in_flight(server) as messages:
        server.process.terminate()
        assert all("shutting down" in message for message in messages())
        server.wait_for_exit()
        assert not re.search(OWN_FAILURE, server.log)


@pytest.mark.slow
def test_the_job_ends_when_mpirun_is_killed(hosts, start):
    with start() as server:
        server.process.kill()
        wait_until(lambda: not hosts.pids(), hosts.left_running)
        server.process.wait()

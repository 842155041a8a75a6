"""Too many clients, and clients that are too slow."""

import contextlib
import resource
import select
import socket

import pytest
from support.server import serve, wait_until
from support.wire import completion, connect, head, read_reply, read_to_end

PATH = "/v1/completions"
ENDLESS = {"prompt": [5], "max_tokens": None}
SHORT = {"prompt": [5], "max_tokens": 1}


def test_full_queue_gets_503_until_it_has_room(endless_model):
    flags = ["--max-num-seqs", 1, "--max-queued-requests", 2]
    with serve(*endless_model, *flags) as server, server.request(**ENDLESS) as running:
        server.wait_for_load(running=1)
        with server.request(**SHORT, n=2) as queued:
            server.wait_for_load(waiting=2)
            response = server.http.post(PATH, json=SHORT)
            assert (response.status_code, response.headers["retry-after"]) == (503, "1")
            assert "--max-queued-requests" in response.text
            assert server.http.get("/health").status_code == 200
            running.close()
            assert queued.getresponse().status == 200
        server.complete(**SHORT)


def test_connection_over_the_limit_gets_503_but_may_probe(endless_model):
    with serve(*endless_model, "--max-connections", 2) as server:
        with (
            server.request(**ENDLESS, stream=True) as first,
            server.request(**ENDLESS, stream=True) as second,
        ):
            assert first.getresponse().status == second.getresponse().status == 200
            response = server.http.post(PATH, json=SHORT)
            assert (response.status_code, response.headers["retry-after"]) == (503, "1")
            assert "--max-connections" in response.text
            assert [server.http.get(path).status_code for path in ("/health", "/metrics")] == [200, 200]
        wait_until(lambda: server.http.post(PATH, json=SHORT).status_code == 200)


@pytest.mark.parametrize("said", [b"", b"POST /v1/comp"], ids=["silent", "half-a-head"])
def test_idle_connections_give_their_places_to_those_with_requests(endless_model, said):
    flags = ["--max-connections", 4, "--idle-timeout", 10_000]
    with serve(*endless_model, *flags) as server, contextlib.ExitStack() as clients:
        working = clients.enter_context(server.request(**ENDLESS, stream=True)).getresponse()
        for _ in range(80):
            clients.enter_context(connect(server)).sendall(said)
        wait_until(lambda: server.http.post(PATH, json=SHORT).status_code == 200)
        assert "client_too_slow" not in server.log and working.read(1000)


def test_soft_limit_on_files_is_raised_and_running_out_is_survived(endless_model):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 512))

    with serve(*endless_model, preexec_fn=few_files) as server, contextlib.ExitStack() as clients:
        pid = server.process.pid
        assert resource.prlimit(pid, resource.RLIMIT_NOFILE) == (512, 512)
        assert "room for 256 of" in server.log and "ulimit -n" in server.log
        # UBSan opens a pipe when it first checks a type, and reports a bad object if it cannot.
        with server.request(**SHORT) as first:
            assert first.getresponse().status == 200
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (32, 512))
        connections = [clients.enter_context(server.request(**SHORT)) for _ in range(48)]
        assert [connection.getresponse().status for connection in connections] == [200] * 48
        server.wait_for_log("Out of file descriptors")


@pytest.fixture(scope="module")
def impatient(endless_model):
    with serve(*endless_model, "--idle-timeout", 1) as running:
        yield running


@pytest.mark.parametrize(
    "start", [b"GET /health HTTP/1.1\r\nPadding: ", head(length=10_000)], ids=["head", "body"]
)
def test_trickle_does_not_keep_a_connection(impatient, start):
    with connect(impatient) as connection, contextlib.suppress(ConnectionError):
        connection.sendall(start)
        for _ in range(1000):
            if select.select([connection], [], [], 0.05)[0]:
                break
            connection.sendall(b" ")
        else:
            pytest.fail("the connection outlived a thousand bytes")
        assert read_to_end(connection) == b""


def test_slow_upload_that_keeps_moving_may_outlast_the_timeout(impatient):
    body = b'{"prompt": [5]}'
    with connect(impatient) as connection:
        connection.sendall(head(length=len(body) + 30 * 8192))
        for _ in range(30):
            assert not select.select([connection], [], [], 0.05)[0]
            connection.sendall(b" " * 8192)
        connection.sendall(body)
        assert read_reply(connection)[0] == 200


def test_client_that_does_not_read_is_dropped_and_frees_its_memory(impatient):
    with connect(impatient) as connection:
        connection.sendall(completion("X-Request-Id: deaf", **ENDLESS, n=16, logprobs=20, stream=True))
        impatient.wait_for_load(server_load=1)
        impatient.complete(**SHORT)
        impatient.wait_for_log("request_id=deaf .*status=200 .*ended=client_too_slow")
        impatient.wait_for_load(server_load=0, blocks_used=0, host_pool_used=0)


def test_client_that_does_not_read_gives_way_to_one_that_waits_for_memory(endless_model):
    large = {"prompt": [[5] * 1000] * 16, "max_tokens": 0, "prompt_logprobs": 20}
    with (
        serve(*endless_model, "--host-pool-bytes", 10 << 20, "--idle-timeout", 24) as server,
        connect(server) as deaf,
    ):
        deaf.sendall(completion(**large))
        server.wait_for_load(server_load=1)
        with server.request(**large) as waiting:
            server.wait_for_load(host_pool_waiting=1)
            assert deaf.recv(1, socket.MSG_PEEK)
            # Its clock starts with the deaf one's, so it shows that the timeout has not run out.
            with connect(server) as witness:
                server.wait_for_log("ended=client_too_slow")
                witness.sendall(b"GET /version HTTP/1.1\r\n\r\n")
                assert read_reply(witness)[0] == 200
            assert waiting.getresponse().status == 200


def test_deep_json_is_refused(server):
    response = server.http.post(PATH, content=b'{"x":' + b"[" * 100_000)
    assert response.status_code == 400 and "64" in response.json()["error"]["message"]

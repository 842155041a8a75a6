"""The protocol itself, and the routes that only report."""

import http.client
import socket

import pytest
from support.server import TIMEOUT, serve
from support.wire import connect, head, read_reply, read_to_end

BODY = b'{"prompt": "hello", "temperature": 0}'
ANSWER = " world the model token"


def read_answer(connection):
    return read_reply(connection)[1]["choices"][0]["text"]


def test_health_ping_and_version(server):
    for method, path in [("GET", "/health"), ("GET", "/health?probe=1"), ("GET", "/ping"), ("POST", "/ping")]:
        response = server.http.request(method, path)
        assert (response.status_code, response.content) == (200, b"")
    assert server.get("/version")["version"].count(".") == 2


def test_models_lists_every_served_name(client, model):
    first, second = client.models.list()
    assert (first.id, second.id, first.object) == ("org/bigram", "alias", "model")
    assert (first.root, first.parent, first.max_model_len) == (str(model.folder), None, 256)
    assert client.models.retrieve("org/bigram") == first


@pytest.mark.parametrize(
    ("method", "path", "status", "allow"),
    [
        ("GET", "/nowhere", 404, None),
        ("GET", "/v1/models/other", 404, None),
        ("GET", "/v1/completions", 405, "POST"),
        ("DELETE", "/v1/models", 405, "GET, HEAD"),
    ],
)
def test_wrong_route_or_method_gets_a_json_error(server, method, path, status, allow):
    response = server.http.request(method, path)
    assert (response.status_code, response.json()["error"]["code"]) == (status, status)
    assert response.headers.get("allow") == allow


def test_head_gives_the_length_and_no_body(server):
    with connect(server) as connection:
        connection.sendall(b"HEAD /version HTTP/1.1\r\nConnection: close\r\n\r\n")
        reply = read_to_end(connection)
    assert reply.endswith(b"Content-Length: %d\r\n\r\n" % len(server.http.get("/version").content))


def test_one_connection_serves_streams_errors_and_replies(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=TIMEOUT)
    sockets = set()
    for body, status in [(b'{"prompt": "a", "stream": true}', 200), (b"{", 400), (BODY, 200)]:
        connection.request("POST", "/v1/completions", body)
        sockets.add(connection.sock)
        response = connection.getresponse()
        assert response.status == status and response.read()
    assert len(sockets) == 1
    connection.close()


def test_pipelined_requests_are_answered_in_order(server):
    with connect(server) as connection:
        connection.sendall(
            head(length=len(BODY)) + BODY + b"GET /version HTTP/1.1\r\nConnection: close\r\n\r\n"
        )
        replies = read_to_end(connection)
    assert replies.index(ANSWER.encode()) < replies.index(b'{"version"')


def test_expect_100_continue_is_answered_before_the_body(server):
    with connect(server) as connection:
        connection.sendall(head("Expect: 100-continue", length=len(BODY)))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert read_answer(connection) == ANSWER


def test_chunked_body_may_arrive_a_byte_at_a_time(server):
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (BODY[:9], BODY[9:], b""))
    with connect(server) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in head("Transfer-Encoding: chunked") + chunks:
            connection.sendall(bytes([byte]))
        assert read_answer(connection) == ANSWER


def test_http_1_0_stream_ends_by_closing(server):
    body = b'{"prompt": "hello", "stream": true}'
    with connect(server) as connection:
        connection.sendall(head(length=len(body), version="1.0") + body)
        headers, events = read_to_end(connection).split(b"\r\n\r\n")
    assert b"chunked" not in headers
    assert events.startswith(b"data: {") and events.endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize(
    ("message", "status"),
    [
        (b"\x16\x03\x01 not http\r\n\r\n", 400),
        (head(length="many"), 400),
        (head("Transfer-Encoding: chunked") + b"zz\r\n", 400),
        (b"GET /\xff HTTP/1.1\r\n\r\n", 404),
        (head("Expect: 100-continue", length=2**26 + 1), 413),
        (head("Padding: " + "a" * 70_000), 431),
    ],
    ids=["garbage", "length", "chunk", "path", "body", "headers"],
)
def test_malformed_or_oversized_http_is_refused(server, message, status):
    with connect(server) as connection:
        connection.sendall(message)
        assert read_reply(connection)[0] == status


@pytest.fixture(scope="module")
def strict_server(endless_model):
    with serve(*endless_model, "--idle-timeout", 1, "--max-body-bytes", 1000, "--max-num-seqs", 1) as running:
        yield running


def test_client_still_sending_an_oversized_body_sees_the_refusal(strict_server):
    for content in (b" " * 5_000_000, iter([b" " * 600] * 2)):
        response = strict_server.http.post("/v1/completions", content=content)
        assert response.status_code == 413 and "1000 bytes (--max-body-bytes)" in response.text


def test_idle_connections_are_closed_but_waiting_for_the_model_is_not_idle(strict_server):
    endless, short = b'{"prompt": [5], "max_tokens": null}', b'{"prompt": [5], "max_tokens": 1}'
    with connect(strict_server) as running, connect(strict_server) as queued:
        running.sendall(head(length=len(endless)) + endless)
        strict_server.wait_for_load(running=1)
        queued.sendall(head(length=len(short)) + short)
        strict_server.wait_for_load(waiting=1)
        with connect(strict_server) as silent, connect(strict_server) as stalled:
            stalled.sendall(head(length=100) + b"{")
            assert read_to_end(silent) == read_to_end(stalled) == b""
        running.close()
        assert read_reply(queued)[0] == 200

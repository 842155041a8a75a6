"""HTTP by hand, for what client libraries will not send."""

import http.client
import json
import socket

from support.server import TIMEOUT


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), TIMEOUT)


def head(*headers, length=None, version="1.1"):
    lines = [f"POST /v1/completions HTTP/{version}", "Host: localhost", *headers]
    lines += [] if length is None else [f"Content-Length: {length}"]
    return "\r\n".join([*lines, "", ""]).encode()


def completion(*headers, **fields):
    body = json.dumps(fields).encode()
    return head(*headers, length=len(body)) + body


def read_reply(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.loads(response.read())


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))

"""Requests wait for host memory, or are refused, and large replies go out in pieces."""

import contextlib
import json
import select
import signal
import socket

import pytest
from support.server import serve

PATH = "/v1/completions"
POOL = 4 << 20  # 1 MiB for bodies and 3 MiB for work
# Each is charged about 2 MiB, and no test waits for one to finish.
LARGE = {"prompt": [5], "max_tokens": 100_000}
SMALL = {"prompt": [5], "max_tokens": 1}
IDLE = {"server_load": 0, "host_pool_used": 0, "host_pool_waiting": 0}


@pytest.fixture(scope="module")
def small_pool(endless_model):
    with serve(*endless_model, "--host-pool-bytes", POOL) as running:
        yield running


@pytest.fixture
def tight(small_pool):
    assert small_pool.wait_for_load(**IDLE)["host_pool_total"] == POOL
    yield small_pool
    small_pool.complete(**SMALL)
    small_pool.wait_for_load(**IDLE)


def test_requests_wait_their_turn_and_those_that_leave_are_dropped(tight):
    with tight.request(**LARGE) as first:
        assert POOL / 2 < tight.wait_for_load(running=1)["host_pool_used"] < POOL
        with tight.request(**LARGE) as second:
            tight.wait_for_load(host_pool_waiting=1)
            with tight.request(**LARGE) as third:
                tight.wait_for_load(host_pool_waiting=2)
                # This one passes them, since it leaves them room.
                tight.complete(**SMALL)
                tight.wait_for_load(host_pool_waiting=2, server_load=1)
                first.close()
                tight.wait_for_load(host_pool_waiting=1, server_load=1, running=1)
                third.close()
            tight.wait_for_load(host_pool_waiting=0, server_load=1, running=1)
            second.close()


def test_bad_request_is_refused_without_waiting(tight):
    with tight.request(**LARGE), tight.request(**LARGE):
        tight.wait_for_load(host_pool_waiting=1)
        assert tight.http.post(PATH, json=LARGE | {"top_p": 2}).json()["error"]["param"] == "top_p"


def test_a_body_without_room_waits_if_its_length_is_known_and_otherwise_gets_503(tight):
    padded = LARGE | {"padding": "a" * 300_000}
    with contextlib.ExitStack() as clients:
        clients.enter_context(tight.request(**LARGE))
        tight.wait_for_load(running=1)
        for count in (1, 2, 3):
            clients.enter_context(tight.request(**padded))
            tight.wait_for_load(host_pool_waiting=count)
        error = tight.http.post(PATH, content=iter([json.dumps(padded).encode()])).json()["error"]
        assert (error["code"], error["type"]) == (503, "ServiceUnavailableError")
        with tight.request(**padded | SMALL) as late:
            assert tight.get("/load")["host_pool_waiting"] == 3
            clients.close()
            assert late.getresponse().status == 200


def test_503_when_stalled_uploads_hold_the_room(endless_model):
    def trickle(connection):
        connection.sendall(b"a")
        return server.get("/load")["host_pool_used"]

    with (
        serve(*endless_model, "--host-pool-bytes", POOL, "--idle-timeout", 4) as server,
        socket.create_connection(("127.0.0.1", server.port)) as stalled,
    ):
        stalled.sendall(b"POST /tokenize HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n" + b"a" * 900_000)
        while trickle(stalled) < 850_000:
            pass
        with server.request(**SMALL, padding="a" * 300_000) as late:
            while not select.select([late.sock], [], [], 0.05)[0]:
                trickle(stalled)
            assert late.getresponse().status == 503


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"padding": "a" * 2**20}, None),
        ({"padding": [0] * 100_000}, None),
        ({"prompt": [5] * 12_000, "prompt_logprobs": 20}, "prompt_logprobs"),
        ({"prompt": [5] * 12_000, "logprobs": 20, "echo": True}, "logprobs"),
        ({"prompt": [5] * 12_000, "n": 32}, "prompt"),
        ({"max_tokens": 100_000, "n": 2}, "max_tokens"),
        ({"max_tokens": None, "logprobs": 5, "n": 8}, "max_tokens"),
    ],
    ids=["body", "parsed", "scores", "echo", "copies", "output", "output-scores"],
)
def test_400_for_what_could_never_fit(tight, fields, param):
    error = tight.http.post(PATH, json=SMALL | fields).json()["error"]
    assert (error["code"], error["param"]) == (400, param) and "--host-pool-bytes" in error["message"]


def test_text_too_long_to_tokenize_in_the_pool_is_refused(model):
    text = "a" * 50_000
    with serve(model.folder, "--host-pool-bytes", POOL, "--threads", 1) as server:
        for field, value in [("prompt", text), ("messages", [{"role": "user", "content": text}])]:
            error = server.http.post("/tokenize", json={field: value}).json()["error"]
            assert error["param"] == field and "--host-pool-bytes" in error["message"]


@pytest.mark.parametrize(
    ("stream", "fields"), [(False, {"n": 32}), (True, {"n": 32}), (False, {"logprobs": 1})]
)
def test_replies_without_a_limit_end_with_503_rather_than_pass_the_pool(endless_model, stream, fields):
    with serve(*endless_model, "--host-pool-bytes", 1 << 20) as server:
        response = server.http.post(PATH, json={"prompt": [5], "max_tokens": None, "stream": stream} | fields)
        last = response.text.split("data: ")[-2] if stream else response.text
        error = json.loads(last)["error"]
        assert error["code"] == 503 and "max_tokens" in error["message"]
        server.wait_for_load(**IDLE)


def test_replies_without_a_limit_wait_for_each_other_and_all_finish(endless_model):
    flags = ["--host-pool-bytes", 1 << 20, "--max-model-len", 2048]
    body = {"prompt": [5], "max_tokens": None, "ignore_eos": True, "seed": 1, "return_token_ids": True}
    with serve(*endless_model, *flags) as server, contextlib.ExitStack() as clients:
        alone = server.complete(**body)["choices"]
        for connection in [clients.enter_context(server.request(**body)) for _ in range(24)]:
            assert json.load(connection.getresponse())["choices"] == alone


@pytest.mark.slow
def test_stopping_answers_a_request_in_the_middle_of_a_long_step(real_model):
    flags = ["--threads", 1, "--no-enable-prefix-caching", "--max-num-batched-tokens", 4000]
    flags += ["--shutdown-timeout", 0]
    with serve(real_model, *flags) as server, server.request(prompt=[[5] * 1000] * 4, max_tokens=1) as client:
        server.wait_for_load(running=4)
        assert server.stop(signal.SIGTERM) == 0
        assert client.getresponse().status == 503


def test_stopping_answers_waiting_requests(endless_model):
    flags = ["--host-pool-bytes", POOL, "--shutdown-timeout", 0]
    with serve(*endless_model, *flags) as server, server.request(**LARGE):
        server.wait_for_load(running=1)
        with server.request(**LARGE) as waiting:
            server.wait_for_load(host_pool_waiting=1)
            assert server.stop(signal.SIGTERM) == 0
            assert waiting.getresponse().status == 503


@pytest.mark.parametrize(("count", "fields"), [(256, {}), (64, {"logprobs": True, "top_logprobs": 20})])
def test_many_chats_without_a_limit_run_at_once_in_a_long_context(model, count, fields):
    longer = json.dumps({"max_position_embeddings": 2**17})
    chat = {"messages": [{"role": "user", "content": "hi " * 50}], "ignore_eos": True} | fields
    with (
        serve(model.folder, "--hf-overrides", longer, "--threads", 1) as server,
        contextlib.ExitStack() as clients,
    ):
        for _ in range(count):
            clients.enter_context(server.request("/v1/chat/completions", **chat))
        server.wait_for_load(running=count, host_pool_waiting=0)


def test_replies_of_many_pieces_are_whole(server, model):
    # Quotes double in JSON, and the other characters have two to four bytes.
    text = 'é"😀\u2028a' * 20_000
    tokens = server.post("/tokenize", prompt=text, add_special_tokens=False, return_token_strs=True)
    assert tokens["tokens"] == model.tokenizer.encode(text, add_special_tokens=False).ids
    assert tokens["token_strs"] == [model.tokenizer.id_to_token(token) for token in tokens["tokens"]]
    assert server.post("/detokenize", tokens=tokens["tokens"])["prompt"] == text

    chat = {
        "messages": [{"role": "assistant", "content": text}],
        "truncate_prompt_tokens": 5,
        "max_tokens": 1,
    }
    (choice,) = server.post("/v1/chat/completions", **chat, echo=True)["choices"]
    assert choice["message"]["content"].startswith(text)

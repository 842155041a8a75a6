"""The routes with which a trainer puts the engine to sleep and gives it new weights."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from safetensors.torch import load_file, save_file
from support.server import serve

SWITCH = {"VLLM_SERVER_DEV_MODE": "1"}


@pytest.fixture(scope="module")
def trainee(model):
    with serve(model.folder, "--enable-sleep-mode", env=SWITCH) as running:
        yield running


def likeliest(server):
    return server.complete("hello", temperature=0, max_tokens=1, logprobs=1)["choices"][0]["logprobs"]


def test_they_are_off_by_default(server):
    for path in ("/sleep", "/collective_rpc", "/reset_prefix_cache"):
        response = server.http.post(path)
        assert response.status_code == 404 and "VLLM_SERVER_DEV_MODE=1" in response.text


def test_requests_wait_until_it_wakes(trainee):
    expected, steps = likeliest(trainee), trainee.get("/load")["steps"]
    assert trainee.post("/sleep?level=2") == {"status": "sleeping", "level": 2}
    with ThreadPoolExecutor(1) as pool:
        with trainee.request(prompt="a client that leaves"):
            reply = pool.submit(likeliest, trainee)
            trainee.wait_for_load(waiting=2)
        trainee.wait_for_load(waiting=1)
        assert trainee.post("/wake_up?tags=weights") == {"status": "sleeping", "tags": ["weights"]}
        assert trainee.get("/is_sleeping")["is_sleeping"] is True and not reply.done()
        assert trainee.http.get("/health").status_code == 200
        assert trainee.post("/wake_up") == {"status": "awake", "tags": None}
        assert reply.result() == expected
    assert trainee.wait_for_load(waiting=0)["steps"] == steps + 1


def test_held_requests_cannot_keep_it_asleep(model):
    with serve(model.folder, "--max-connections", 2, env=SWITCH) as server:
        server.post("/sleep?level=0")
        with (
            server.request(prompt="hello") as held,
            server.request(prompt="hello"),
            server.request(prompt="hello") as late,
        ):
            assert late.getresponse().status == 503
            assert httpx.post(f"{server.url}/wake_up", trust_env=False).json()["status"] == "awake"
            assert held.getresponse().status == 200


def test_weights_are_reloaded(trainee, model, tmp_path):
    def reload(**kwargs):
        return trainee.http.post("/collective_rpc", json={"method": "reload_weights", "kwargs": kwargs})

    before = likeliest(trainee)
    tensors = load_file(model.folder / "model.safetensors")
    assert reload(weights_path=str(tmp_path)).status_code == 400 and likeliest(trainee) == before
    save_file(
        tensors | {"model.norm.weight": tensors["model.norm.weight"] / 100}, tmp_path / "model.safetensors"
    )
    assert reload(weights_path=str(tmp_path)).json() == {"results": [None]} and likeliest(trainee) != before
    assert reload().status_code == 200 and likeliest(trainee) == before


@pytest.mark.parametrize(
    ("path", "body", "word"),
    [
        ("/sleep?level=3", None, "level"),
        ("/sleep?mode=keep", None, "mode"),
        ("/wake_up?tags=all", None, "tags"),
        ("/collective_rpc", {"method": "exec"}, "method"),
        ("/collective_rpc", {"method": "reload_weights", "timeout": 5}, "timeout"),
        ("/collective_rpc", {"method": "reload_weights", "args": ["x"]}, "args"),
        ("/collective_rpc", {"method": "reload_weights", "kwargs": {"path": "x"}}, "weights_path"),
    ],
)
def test_a_wrong_call_changes_nothing(trainee, path, body, word):
    response = trainee.http.post(path, json=body)
    assert response.status_code == 400 and word in response.json()["error"]["message"]
    assert trainee.get("/is_sleeping")["is_sleeping"] is False


def test_open_requests_are_waited_for_or_ended(endless_model):
    def ask(tokens):
        return server.http.post(
            "/v1/completions", json={"prompt": [1], "max_tokens": tokens, "ignore_eos": True}
        )

    with serve(*endless_model, "--enable-sleep-mode", env=SWITCH) as server, ThreadPoolExecutor(2) as pool:
        reply = pool.submit(ask, None)
        server.wait_for_load(running=1)
        server.post("/sleep")
        assert reply.result().status_code == 503 and "sleep" in reply.result().text

        server.post("/wake_up")
        with server.request(prompt=[1], max_tokens=None, ignore_eos=True):
            server.wait_for_load(running=1)
            asleep = pool.submit(server.post, "/sleep?mode=wait")
            steps = server.get("/load")["steps"]
            while server.get("/load")["steps"] < steps + 50:
                assert not asleep.done()
        assert asleep.result()["status"] == "sleeping"
        assert server.stop() == 0

"""Starting, stopping, queueing and clients that leave."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.server import serve

PATH = "/v1/completions"
ENDLESS = {"prompt": [5, 6, 7], "max_tokens": None}
IDLE = {"server_load": 0, "running": 0, "waiting": 0, "blocks_used": 0, "host_pool_used": 0}


@pytest.fixture(scope="module")
def two_slots(endless_model):
    with serve(*endless_model, "--max-num-seqs", 2, "--scheduling-policy", "priority") as running:
        yield running


@pytest.mark.parametrize("stream", [False, True])
def test_client_that_leaves_frees_its_work_and_blocks(two_slots, stream):
    before = two_slots.wait_for_load(**IDLE)
    with two_slots.request(**ENDLESS, n=3, stream=stream):
        assert two_slots.wait_for_load(server_load=1, running=2, waiting=1)["blocks_used"] > 0
    noticed = two_slots.wait_for_load(server_load=0)
    after = two_slots.wait_for_load(**IDLE)
    assert after["steps"] <= noticed["steps"] + 1
    assert after["computed_tokens"] - before["computed_tokens"] < 2**17
    assert two_slots.complete([5], max_tokens=1)["usage"]["completion_tokens"] == 1


@pytest.mark.parametrize("stream", [False, True])
def test_client_that_leaves_the_queue_never_runs(two_slots, stream):
    with two_slots.request(**ENDLESS, n=2):
        two_slots.wait_for_load(server_load=1, running=2)
        with two_slots.request(**ENDLESS, stream=stream):
            two_slots.wait_for_load(server_load=2, waiting=1)
        two_slots.wait_for_load(server_load=1, running=2, waiting=0)
    two_slots.wait_for_load(**IDLE)


def test_lower_priority_number_leaves_the_queue_first(two_slots):
    with two_slots.request(**ENDLESS), two_slots.request(**ENDLESS) as leaving:
        two_slots.wait_for_load(server_load=2, running=2)
        with two_slots.request(**ENDLESS, priority=2):
            two_slots.wait_for_load(waiting=1)
            with two_slots.request(prompt=[5], priority=1) as urgent:
                two_slots.wait_for_load(waiting=2)
                leaving.close()
                assert urgent.getresponse().status == 200
    two_slots.wait_for_load(**IDLE)


def test_ids_outside_the_vocabulary_leave_a_running_stream_unharmed(two_slots):
    def next_tokens(response, count):
        frames = (line for line in response if line.strip())
        return [json.loads(next(frames)[6:])["choices"][0]["token_ids"][0] for _ in range(count)]

    fields = {"seed": 3, "return_token_ids": True}
    expected = two_slots.complete(ENDLESS["prompt"], max_tokens=500, **fields)["choices"][0]["token_ids"]
    with two_slots.request(**ENDLESS, stream=True, **fields) as connection:
        response = connection.getresponse()
        assert next_tokens(response, 1) == expected[:1]
        for bad in (2000, -1):
            lists = {name: [bad] for name in ["prompt", "stop_token_ids", "allowed_token_ids"]}
            for name, value in (lists | {"logit_bias": {bad: 1}}).items():
                error = two_slots.http.post(PATH, json={"prompt": [5], name: value}).json()["error"]
                assert (error["code"], error["param"]) == (400, name)
        assert next_tokens(response, 499) == expected[1:]
        two_slots.wait_for_load(server_load=1, running=1)
    two_slots.wait_for_load(**IDLE)


def test_without_a_tokenizer_ids_work_and_text_is_refused(two_slots):
    (choice,) = two_slots.complete([5, 6], max_tokens=2, echo=True, logprobs=1, return_token_ids=True)[
        "choices"
    ]
    assert choice["text"] == ""
    assert choice["logprobs"]["tokens"] == [f"token_id:{token}" for token in [5, 6, *choice["token_ids"]]]
    for path, field, value in [
        (PATH, "prompt", "text"),
        (PATH, "stop", "text"),
        (PATH, "bad_words", ["text"]),
        ("/v1/chat/completions", "messages", [{"role": "user", "content": "text"}]),
        ("/tokenize", "prompt", "text"),
        ("/detokenize", "tokens", [5]),
    ]:
        error = two_slots.http.post(path, json={"prompt": [5], field: value}).json()["error"]
        assert (error["code"], error["param"]) == (400, field) and "--skip-tokenizer-init" in error["message"]


def test_cache_too_small_for_the_context_is_refused_at_start_up(endless_model):
    flags = ["--num-gpu-blocks-override", 8, "--max-model-len", 1000]
    with pytest.raises(RuntimeError, match="--max-model-len"), serve(*endless_model, *flags):
        pass


def test_small_cache_refuses_a_larger_prompt_and_preempts_to_serve_the_rest(endless_model):
    with serve(*endless_model, "--num-gpu-blocks-override", 8, "--max-model-len", 128) as server:
        assert server.http.post(PATH, json={"prompt": [5] * 129}).json()["error"]["param"] == "prompt"
        fields = {"max_tokens": 100, "logprobs": 1, "seed": 1}
        prompts = [[token] * 10 for token in range(5, 9)]
        together = server.complete(prompts, **fields)["choices"]
        assert server.wait_for_load(**IDLE)["preemptions"] > 0
        for prompt, choice in zip(prompts, together, strict=True):
            assert server.complete(prompt, **fields)["choices"][0]["logprobs"] == choice["logprobs"]


def test_scoring_a_prompt_of_full_length_never_holds_all_of_its_logits(endless_model):
    length, vocab_size = 4096, 32768
    flags = ["--max-model-len", length, "--hf-overrides", json.dumps({"vocab_size": vocab_size})]
    with serve(*endless_model, *flags) as server:
        (choice,) = server.complete(list(range(length)), prompt_logprobs=20, max_tokens=0)["choices"]
        assert len(choice["prompt_logprobs"]) == length
        assert server.peak_bytes() < length * vocab_size * 4 / 2


def test_many_streams_at_once_each_get_their_own_text(server):
    def streamed(seed):
        return "".join(chunk["choices"][0]["text"] for chunk in server.stream(PATH, prompt="of", seed=seed))

    expected = [choice["text"] for choice in server.complete("of", n=64, seed=0)["choices"]]
    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(streamed, range(64))) == expected


def test_start_up_line_says_where_it_listens(server):
    assert f"http://127.0.0.1:{server.port} (listening on 127.0.0.1 only; --host changes that)" in server.log


def test_busy_port_is_refused(server, endless_model):
    with pytest.raises(RuntimeError, match="in use.*--port"), serve(*endless_model, "--port", server.port):
        pass


def test_killed_server_leaves_nothing_behind_and_restarts_on_its_port(endless_model):
    """v55510"""
    with serve(*endless_model, "-tp", 2, "--threads", 2) as server, server.request(**ENDLESS):
        server.wait_for_load(running=1)
        process = Path("/proc", str(server.process.pid))
        assert [path for path in process.glob("task/*/children") if path.read_text()] == []
        assert "/dev/shm" not in (process / "maps").read_text()
        assert not any(os.readlink(path).startswith("/dev/shm") for path in process.glob("fd/*"))
        assert server.stop(signal.SIGKILL) == -signal.SIGKILL
    with serve(*endless_model, "--port", server.port) as restarted:
        assert restarted.complete([5])["usage"]["completion_tokens"] == 16

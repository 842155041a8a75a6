"""Under the worst traffic, resident memory stays within the plan."""

import contextlib
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import bigram
from support.command import output_of, tenon
from support.server import TIMEOUT, serve

pytestmark = pytest.mark.slow

GIB = 1 << 30
DUMMY = ["--load-format", "dummy", "--skip-tokenizer-init"]
# A token takes 8 KiB of cache and little arithmetic. The vocabulary is small because it takes well over a
# million scored tokens to pass host_bytes.
LENGTH, VOCABULARY, SEQUENCES = 256, 512, 1152
SHAPE = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "max_position_embeddings": LENGTH,
    "vocab_size": VOCABULARY,
}
LIMITS = ["--num-gpu-blocks-override", 16384, "--max-num-seqs", SEQUENCES, "--max-num-batched-tokens", 8192]
SCORING_REQUESTS, PROMPTS_EACH = 56, 128


def count_in_reply(connection, word):
    """How often `word` is in a reply that is too large to parse."""
    response = connection.getresponse()
    assert response.status == 200, response.read()
    count, tail = 0, b""
    while piece := response.read(1 << 20):
        count += (tail + piece).count(word)
        tail = (tail + piece)[1 - len(word) :]
    return count


def make_prompts(rng, count, length):
    return [rng.choices(range(VOCABULARY), k=length) for _ in range(count)]


def fill_the_cache_with_the_largest_batch(server, rng):
    prompts = make_prompts(rng, SEQUENCES, LENGTH - 64)
    with server.request(prompt=prompts, max_tokens=64, logprobs=20, stream=True) as connection:
        server.wait_for_load(running=SEQUENCES)
        assert server.wait_for_load(running=0, waiting=0)["preemptions"] > 0
        assert count_in_reply(connection, b'"length"') == SEQUENCES


def score_more_than_the_pool_holds(server, rng):
    """Nobody reads until the server can do no more. Returns how many then waited for the pool."""
    with contextlib.ExitStack() as clients:
        connections = [
            clients.enter_context(
                server.request(
                    prompt=make_prompts(rng, PROMPTS_EACH, LENGTH),
                    prompt_logprobs=20,
                    max_tokens=0,
                    stream=i % 2 == 0,
                )
            )
            for i in range(SCORING_REQUESTS)
        ]
        deadline = time.monotonic() + TIMEOUT
        while True:
            load = server.wait_for_load(running=0, waiting=0)
            if load["server_load"] + load["host_pool_waiting"] == SCORING_REQUESTS:
                break
            assert time.monotonic() < deadline, load
        # A few go on not reading, while the memory of the others is used again.
        with ThreadPoolExecutor(SCORING_REQUESTS) as readers:
            ends = list(
                readers.map(lambda connection: count_in_reply(connection, b'"length"'), connections[4:])
            )
        ends += [count_in_reply(connection, b'"length"') for connection in connections[:4]]
        assert ends == [PROMPTS_EACH] * SCORING_REQUESTS
    return load["host_pool_waiting"]


@pytest.mark.parametrize("ranks", [[], ["-tp", 2, "-pp", 2]], ids=["one-rank", "two-by-two"])
def test_peak_stays_within_the_plan(tmp_path, ranks):
    (tmp_path / "config.json").write_text(json.dumps(bigram.config(**SHAPE)))
    flags = [*DUMMY, *LIMITS, *ranks, "--idle-timeout", 2 * TIMEOUT]
    plan = json.loads(output_of(tenon("plan", tmp_path, *flags, "--json")))
    totals = sum(rank["total_bytes"] for rank in plan["ranks"])
    assert totals >= 2 * GIB and plan["host_bytes"] <= 544 << 20

    rng = random.Random(0)
    with serve(tmp_path, *flags) as server:
        server.peak_bytes()  # Skips early on a sanitizer build.
        fill_the_cache_with_the_largest_batch(server, rng)
        waited = score_more_than_the_pool_holds(server, rng)
        peak = server.peak_bytes()
    print(f"ranks {totals >> 20} MiB, host_bytes {plan['host_bytes'] >> 20} MiB, peak {peak >> 20} MiB")
    assert 0.9 * totals <= peak <= totals + plan["host_bytes"]
    assert waited > 0


def test_prompt_of_128k_tokens_is_scored_within_the_default_pool(tmp_path):
    length = 2**17
    # The window keeps attention cheap.
    config = bigram.config(
        architectures=["MistralForCausalLM"],
        model_type="mistral",
        sliding_window=16,
        max_position_embeddings=length,
    )
    (tmp_path / "config.json").write_text(json.dumps(config))
    prompt = random.Random(0).choices(range(config["vocab_size"]), k=length)
    with serve(tmp_path, *DUMMY, "--num-gpu-blocks-override", length // 16) as server:
        before = server.peak_bytes()
        with server.request(prompt=prompt, prompt_logprobs=20, max_tokens=0) as connection:
            charged = server.wait_for_load(server_load=1)["host_pool_used"]
            assert count_in_reply(connection, b'"rank":20,') >= length - 1
        cache = length * 2 * bigram.WIDTH * 4
        assert server.peak_bytes() - before <= cache + charged + (8 << 20)


COSTLY_BODIES = {
    "word": lambda size: json.dumps({"prompt": "th" * (size // 2)}),
    "spaces": lambda size: json.dumps({"prompt": " " * size}),
    "message": lambda size: json.dumps({"messages": [{"role": "user", "content": "a" * size}]}),
    "messages": lambda size: json.dumps({"messages": [{"role": "u"}] * (size // 12)}),
    "numbers": lambda size: '{"x":[' + "0," * (size // 2) + "0]}",
    "objects": lambda size: '{"x":[' + '{"":[""]},' * (size // 10) + "0]}",
    "keys": lambda size: json.dumps(dict.fromkeys(range(size // 10), "")),
    "unfinished": lambda size: '{"x":"' + "a" * size,
    "blank-lines": lambda size: "\n" * size + "x",
}


@pytest.mark.parametrize("kind", COSTLY_BODIES)
def test_preparing_a_request_takes_no_more_than_it_is_charged(model, kind):
    pool = 64 << 20
    with serve(model.folder, "--host-pool-bytes", pool, "--threads", 1) as server:
        before = server.peak_bytes()
        size = 100_000
        while (
            "--host-pool-bytes" not in server.http.post("/tokenize", content=COSTLY_BODIES[kind](size)).text
        ):
            size += size // 5
        growth = server.peak_bytes() - before
    print(f"{kind}: {size} bytes are refused, and less took {growth >> 20} MiB")
    assert size > 100_000 and growth <= pool * 3 / 4 + size

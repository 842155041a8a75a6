"""--data-parallel-size: one port and one plan, the same bits from each replica, and where requests go."""

import contextlib
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.command import output_of, tenon
from support.paths import ROOT
from support.server import serve

LLAMA = ROOT / "examples/llama-3.2-1b"
ENDLESS = {"max_tokens": 100_000, "ignore_eos": True, "temperature": 0}
CACHE = ["--max-model-len", 1024, "--num-gpu-blocks-override", 512]


def prompt(seed, length):
    return random.Random(seed).choices(range(3, 30), k=length)


def of_each(server, key):
    return [replica[key] for replica in server.get("/load")["replicas"]]


def plan_of(*flags):
    return json.loads(tenon("plan", LLAMA, *flags, "--json").stdout)


@pytest.fixture(scope="module")
def three(endless_model):
    flags = ["-dp", 3, "--enable-prompt-tokens-details", "--server-dev-mode", "--enable-sleep-mode"]
    with serve(*endless_model, *CACHE, *flags) as server:
        yield server


@pytest.mark.parametrize("flags", ["-dp 3", "-dp 2 -tp 3 -pp 2"])
def test_the_same_calls_get_the_bits_of_one_replica(endless_model, flags):
    """They bring no seed, so their order of arrival has to count alike too."""

    def answers(*more):
        with serve(*endless_model, *CACHE, "--seed", 1, *more) as server:
            fields = {"n": 3, "max_tokens": 20, "logprobs": 2, "return_token_ids": True}
            calls = [[prompt(10 * call + i, 5 + 40 * i) for i in range(4)] for call in range(3)]
            found = [server.complete(prompts, **fields)["choices"] for prompts in calls]
            assert all(of_each(server, "steps"))
            return found

    expected = answers()
    assert len({str(choice["token_ids"]) for choices in expected for choice in choices}) == 36
    assert answers(*flags.split()) == expected


def test_streams_go_to_the_least_loaded(endless_model):
    with serve(*endless_model, "-dp", 3) as server, contextlib.ExitStack() as clients:
        streams = []
        for count in range(1, 7):
            streams.append(clients.enter_context(server.request(prompt=[5], **ENDLESS)))
            server.wait_for_load(running=count)
        assert of_each(server, "running") == [2, 2, 2]
        for leaving in streams[1::3]:
            leaving.close()
        server.wait_for_load(running=4)
        emptied = of_each(server, "running")
        assert sorted(emptied) == [0, 2, 2]
        before = of_each(server, "computed_tokens")[emptied.index(0)]
        server.complete(prompt(0, 50), max_tokens=1)
        assert of_each(server, "computed_tokens")[emptied.index(0)] == before + 50


def test_each_conversation_returns_to_its_cache(three):
    talks = [prompt(seed, 130) for seed in range(100, 107)]
    order = random.Random(0)
    for turn in range(3):
        order.shuffle(talks)
        for talk in talks:
            usage = three.complete(talk, max_tokens=1)["usage"]
            assert (usage["prompt_tokens_details"] or {}).get("cached_tokens", 0) == 128 * turn
            talk += prompt(turn, 128)
    assert all(of_each(three, "computed_tokens"))


def test_a_shared_prefix_does_not_draw_everything_to_one_replica(three):
    before = of_each(three, "computed_tokens")
    three.complete([prompt(200, 512) + prompt(i, 40) for i in range(30)], max_tokens=40, ignore_eos=True)
    gained = [now - then for now, then in zip(of_each(three, "computed_tokens"), before, strict=True)]
    assert max(gained) < 1.3 * min(gained) and sum(gained) < 3 * 512 + 30 * 100


def test_all_of_them_sleep_and_wake(three):
    def answer():
        return three.complete([prompt(i, 9) for i in range(6)], temperature=0, logprobs=1)["choices"]

    expected = answer()
    three.post("/sleep")
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(answer)
        three.wait_for_load(waiting=6)
        assert of_each(three, "waiting") == [2, 2, 2]
        three.post("/wake_up")
        assert reply.result() == expected


def test_memory_stays_within_the_one_plan():
    flags = ["--load-format", "dummy", "--skip-tokenizer-init", "-dp", 3, *CACHE, "--host-pool-bytes", "8MiB"]
    with serve(LLAMA, *flags, "--hf-overrides", '{"num_hidden_layers": 2, "vocab_size": 9000}') as server:
        server.complete([prompt(i, 20) for i in range(6)], max_tokens=2)
        plan = server.get("/plan")
        weights, ranks = (
            sum(rank[key] for rank in plan["ranks"]) for key in ("weights_bytes", "total_bytes")
        )
        assert weights < server.peak_bytes() <= ranks + plan["host_bytes"]


def test_each_replica_gets_the_plan_of_one_and_the_next_cards():
    flags = ["--gpu", "A100-40GB", "-tp", 2]
    one, three = plan_of(*flags), plan_of(*flags, "-dp", 3)
    assert [(rank["replica"], rank["device"]) for rank in three["ranks"]] == [
        (card // 2, f"cuda:{card}") for card in range(6)
    ]
    assert [rank["total_bytes"] for rank in three["ranks"]] == 3 * [r["total_bytes"] for r in one["ranks"]]
    for key in ("kv_cache_tokens", "traffic_per_token"):
        assert three[key] == one[key]
    assert "on 3 replicas of 2 ranks" in output_of(tenon("plan", LLAMA, *flags, "-dp", 3))


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("-dp 4 --device cuda --device-memory 2500MiB", "--data-parallel-size 2 --tensor-parallel-size 2"),
        ("-dp 64 --kv-cache-memory-bytes 2GiB", "--data-parallel-size"),
    ],
)
def test_replicas_that_do_not_fit_get_advice_that_does(flags, advice):
    flags = [*flags.split(), "--max-model-len", 2048]
    (fewer,) = (each for each in plan_of(*flags)["suggestions"] if "fewer replicas" in each["reason"])
    assert " ".join(fewer["flags"]).startswith(advice) and plan_of(*flags, *fewer["flags"])["fits"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-dp 0", "--data-parallel-size"),
        ("-dp 600 -tp 2", "--data-parallel-size is 600, and must be from 1 to 512"),
        ("-dp 4 -dpl 2", "use mpirun or Ray"),
        ("-dp 2 --gpu L4 --devices cuda:0", "--devices names 1 for 2 ranks"),
    ],
)
def test_refusals(flags, cause):
    result = tenon("plan", LLAMA, *flags.split())
    assert result.returncode == 2 and cause in result.stderr

"""Heads that have learned their model's text are accepted, and change no bit, however the model is run."""

import collections
import concurrent.futures
import functools
import re
import urllib.request

import pytest
import torch
from support import draft_heads, gpu_cards, trained_heads
from support.hosts import cluster, emulated, serve_job
from support.paths import BUILD
from support.server import serve

METHODS = ["mtp", "eagle3"]
PLACES = 3
FLAGS = ["--skip-tokenizer-init", "--max-model-len", 64, "--threads", 1]
ON_GPU = [
    "--dtype",
    "bfloat16",
    "--num-gpu-blocks-override",
    64,
    "--max-num-seqs",
    3,
    "--max-num-batched-tokens",
    32,
]
STAGES = ["-tp", 3, "-pp", 2, "--max-num-batched-tokens", 7]
SAMPLING = [
    {"temperature": 0},
    {"temperature": 0.7, "seed": 1, "presence_penalty": 0.1},
    {"temperature": 0.7, "seed": 2, "allowed_token_ids": [*range(trained_heads.SYMBOLS)]},
]


def requests(count):
    """Some prompts end just after a block, and are then found whole in the cache."""
    torch.manual_seed(1)
    lengths = [4, 17, 6, 16, 5, 17]
    return [
        {"prompt": text[: lengths[i % 6]].tolist(), "max_tokens": len(text) - lengths[i % 6]}
        | SAMPLING[i % 3]
        | {"logprobs": 2, "return_token_ids": True}
        for i, text in enumerate(trained_heads.texts(12)[:count])
    ]


def replies(server, bodies, together=1):
    with concurrent.futures.ThreadPoolExecutor(together) as pool:
        return list(pool.map(lambda body: server.complete(**body)["choices"], bodies))


def metric(server, name):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{server.url}/metrics") as page:
        return [
            float(count) for count in re.findall(rf"^vllm:{name}_total\S* (\S+)$", page.read().decode(), re.M)
        ]


def accepted(server):
    """The share of all draft tokens, and of those that are not the first of their run."""
    (runs,), (tokens,) = (
        metric(server, "spec_decode_num_drafts"),
        metric(server, "spec_decode_num_draft_tokens"),
    )
    places = metric(server, "spec_decode_num_accepted_tokens_per_pos")
    return sum(places) / tokens, sum(places[1:]) / max(tokens - runs, 1)


@pytest.fixture(scope="module")
def trained():
    return trained_heads.train()


@pytest.fixture(scope="module")
def folder(trained, tmp_path_factory):
    return tmp_path_factory.mktemp("trained")


@pytest.fixture(scope="module")
def with_head(trained, folder):
    model, heads = trained
    # The MTP layer goes into the model's file, and so comes last.
    return {
        method: draft_heads.write(folder, model, heads[method], num_speculative_tokens=PLACES)
        for method in reversed(METHODS)
    }


@pytest.fixture(scope="module")
def expected(folder, with_head):
    with serve(folder, *FLAGS) as server:
        return replies(server, requests(12))


@pytest.mark.parametrize("method", METHODS)
def test_most_drafts_are_accepted(folder, with_head, expected, method):
    with serve(folder, *FLAGS, *with_head[method]) as server:
        assert replies(server, requests(12)) == expected
        assert min(accepted(server)) > 0.5

        # From the cache, the head has all that it had, and so drafts the very same tokens.
        first = metric(server, "spec_decode_num_accepted_tokens_per_pos")
        assert len(first) == PLACES and min(first) > 0
        assert replies(server, 2 * requests(12)) == 2 * expected
        assert metric(server, "prefix_cache_hits")[0] >= 4 * 16
        assert metric(server, "spec_decode_num_accepted_tokens_per_pos") == [3 * count for count in first]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("weights", ["random", "overflowing"])
def test_an_untrained_head_costs_only_speed(trained, expected, tmp_path, method, weights):
    model, _ = trained
    head = trained_heads.new_heads(model)[method].randomize(model.config)
    if weights == "overflowing":
        head.fc.weight.data.fill_(torch.inf)
    with serve(tmp_path, *FLAGS, *draft_heads.write(tmp_path, model, head)) as server:
        assert replies(server, requests(12)) == expected
        if weights == "random":
            assert accepted(server)[0] < 0.3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("together", [1, 2, 12])
def test_ranks_stages_chunks_and_batches(folder, with_head, expected, method, together):
    with serve(folder, *FLAGS, *STAGES, *with_head[method]) as server:
        assert replies(server, requests(12), together) == expected
        assert accepted(server)[0] > 0.5


@pytest.mark.parametrize("method", METHODS)
def test_preemption_and_prompts_that_arrive_together(folder, with_head, method):
    bodies = [body | {"n": 3, "temperature": 0.5, "seed": 4} for body in requests(6)]
    with serve(folder, *FLAGS) as server:
        expected = replies(server, bodies)
    with serve(
        folder, *FLAGS, "--max-model-len", 48, "--num-gpu-blocks-override", 9, *with_head[method]
    ) as server:
        assert replies(server, bodies, 2) == expected
        assert metric(server, "num_preemptions")[0] > 0 and accepted(server)[0] > 0.5


@pytest.fixture(scope="module")
def on_gpus(folder, with_head):
    """The emulated cards, and what one of them replies without a head."""
    cards = gpu_cards.emulated(80)
    with cards.serve(folder, *FLAGS, *ON_GPU) as server:
        return cards, replies(server, requests(3))


@pytest.mark.parametrize(
    ("method", "ranks", "together"),
    [
        ("mtp", {}, 1),
        ("eagle3", {"tp": 2, "pp": 2}, 3),
        pytest.param("eagle3", {}, 3, marks=pytest.mark.slow),
        pytest.param("mtp", {"tp": 2, "pp": 2}, 1, marks=pytest.mark.slow),
    ],
)
def test_gpus(folder, with_head, on_gpus, tmp_path, method, ranks, together):
    cards, expected = on_gpus
    log = tmp_path / "log"
    bank = gpu_cards.Bank(cards.where(TENON_EMULATED_LOG=log))
    with bank.serve(folder, *FLAGS, *ON_GPU, *with_head[method], **ranks) as server:
        start = len(log.read_text())
        held = re.findall(r"^allocate (\d+) (\d+)$", log.read_text(), re.M)
        planned = collections.Counter()
        for rank in server.get("/plan")["ranks"]:
            planned[rank["device"].removeprefix("cuda:")] += rank["total_bytes"] - rank["reserve_bytes"]
        assert {device: int(size) for device, size in held} == planned
        assert replies(server, requests(3), together) == expected
        assert min(accepted(server)) > 0.5
        events = [line.split()[0] for line in log.read_text()[start:].splitlines()]
        assert not any(event.startswith(("allocate", "capture")) for event in events)
        if not ranks and together == 1:
            # A graph for each of the model's steps, and one for each draft token.
            counts = metric(server, "spec_decode_num_drafts") + metric(server, "spec_decode_num_draft_tokens")
            assert events.count("graph_launch") >= sum(counts) + len(expected)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "flags", [[gpu_cards.TUNING_FLAG, 3600], ["--enforce-eager"]], ids=["tuned", "eager"]
)
def test_gpus_without_peer_access(folder, with_head, on_gpus, method, flags):
    cards, expected = on_gpus
    bank = gpu_cards.Bank(cards.where(TENON_EMULATED_PEER_ACCESS=0))
    with bank.serve(folder, *FLAGS, *ON_GPU, *with_head[method], *flags, tp=3, pp=2) as server:
        assert replies(server, requests(3), 2) == expected
        assert accepted(server)[0] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_hosts(folder, with_head, expected, on_gpus, tmp_path, method, device):
    job = functools.partial(serve_job, names=["node0", "node1", "node2"])
    flags = [*FLAGS, "-tp", 3, "-pp", 2, *with_head[method]]
    if device == "cuda":
        variables = {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "TENON_EMULATED_MEMORY": 4 << 30}
        variables |= {"TENON_NCCL_FOLDER": tmp_path, "LD_LIBRARY_PATH": BUILD / "tests/nccl"}
        exports = [word for name, value in variables.items() for word in ("-x", f"{name}={value}")]
        job = functools.partial(job, program=emulated(80), mpirun_flags=exports)
        flags += [*ON_GPU, "--device", "cuda", "--kernel-tuning-seconds", 0]
        expected = on_gpus[1]
    with cluster(3) as hosts, job(hosts, folder, *flags) as server:
        assert replies(server, requests(12)[: len(expected)], 2) == expected
        assert accepted(server)[0] > 0.5

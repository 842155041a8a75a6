"""`tenon plan`: the set-ups that it was made for, its advice, and its two forms of output."""

import json
import random
import re

import pytest
from support.command import LOG_LINE, failure_of, output_of, tenon
from support.hub import MockHub
from support.paths import ROOT
from support.plans import EXAMPLES, GIB, PARTS, advice, check_advice, plan, text_of
from support.server import serve

SMALL, MEDIUM = EXAMPLES / "phi-3-small-128k", EXAMPLES / "phi-3-medium-128k"
LLAMA_1B, LLAMA_70B = EXAMPLES / "llama-3.2-1b", EXAMPLES / "llama-3.1-70b"
MODELS = [EXAMPLES / "llama-3.1-8b", LLAMA_1B, LLAMA_70B, SMALL, MEDIUM]

# As a user of four T4 cards gave them to vLLM.
TEMPLATE = "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}<|end|>\n{% endfor %}<|assistant|>\n"
USERS_FLAGS = [
    *("--chat-template", TEMPLATE, "--quantization", "None", "--dtype", "float16", "--enforce-eager"),
    *("--tensor-parallel-size", 4, "--max-model-len", 131072),
]
FOUR_T4 = [*USERS_FLAGS, "--device", "cuda", "--device-memory", "14.58GiB"]

TINY = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-6,
    "torch_dtype": "bfloat16",
    "vocab_size": 500,
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    (folder / "config.json").write_text(json.dumps(TINY))
    return folder


@pytest.mark.parametrize(
    ("model", "weights_gib", "kv_kib_per_token"),
    [(SMALL, 3.44, 32), (MEDIUM, 6.50, 50)],
    ids=["small", "medium"],
)
def test_phi3_is_even_on_four_ranks(model, weights_gib, kv_kib_per_token):
    ranks = plan(model, *FOUR_T4, "--gpu-memory-utilization", 0.97)["ranks"]
    assert [(rank["device"], rank["role"]) for rank in ranks] == [(f"cuda:{i}", "decoder") for i in range(4)]
    for rank in ranks:
        assert rank["weights_bytes"] == pytest.approx(weights_gib * GIB, rel=0.02)
        assert rank["kv_bytes_per_token"] == pytest.approx(kv_kib_per_token * 1024, rel=0.01)


def test_phi3_small_fits_four_t4():
    report = plan(SMALL, *FOUR_T4)
    assert report["fits"] and report["problem"] is None
    assert report["kv_cache_tokens"] >= report["max_model_len"] == 131072
    # The program and its pool, the driver's part for each card, and pinned buffers.
    assert report["host_bytes"] <= (544 + 4 * 256 + 384) * 2**20
    assert plan(SMALL, *FOUR_T4, "--device", "cpu", "--threads", 4)["host_bytes"] <= 544 * 2**20
    for rank in report["ranks"]:
        assert rank["budget_bytes"] == pytest.approx(0.9 * 14.58 * GIB)
        assert 0 < rank["activation_bytes"] < GIB
        assert rank["reserve_bytes"] == 0.75 * GIB
    assert plan(SMALL, *USERS_FLAGS, "--gpu", "t4") == report


def test_phi3_medium_is_a_near_miss_on_four_t4():
    report = plan(MEDIUM, *FOUR_T4)
    assert not report["fits"] and "131072" in report["problem"].replace(",", "")
    assert 100_000 < report["kv_cache_tokens"] < 131072
    assert {"--gpu-memory-utilization", "--max-model-len", "--tensor-parallel-size"} <= set().union(
        *advice(report)
    )
    check_advice(report, MEDIUM, *FOUR_T4)
    assert plan(MEDIUM, *FOUR_T4, "--gpu-memory-utilization", 0.97)["fits"]


def test_phi3_medium_is_refused_on_two_t4():
    flags = [*FOUR_T4, "-tp", 2]
    report = plan(MEDIUM, *flags)
    assert not report["fits"] and not plan(MEDIUM, *flags, "--gpu-memory-utilization", 1)["fits"]
    assert {"--tensor-parallel-size": "5"} in advice(report)
    check_advice(report, MEDIUM, *flags)


def test_a_t4_turns_bfloat16_into_float16():
    report = plan(LLAMA_1B, "--gpu", "t4")
    assert report["dtype"] == "float16" and any("no bfloat16" in note for note in report["notes"])
    assert plan(LLAMA_1B, "--gpu", "l4")["dtype"] == "bfloat16"
    assert plan(LLAMA_1B, "--gpu", "t4", "--device", "cpu")["dtype"] == "bfloat16"
    assert advice(plan(LLAMA_1B, "--gpu", "t4", "--dtype", "bfloat16")) == [{"--dtype": "float16"}]


def test_ranks_that_share_a_card_share_its_memory():
    ranks = plan(LLAMA_1B, "--gpu", "h100", "-tp", 3, "--devices", "cuda:1,cuda:0,cuda:1")["ranks"]
    assert [rank["device"] for rank in ranks] == ["cuda:1", "cuda:0", "cuda:1"]
    whole = 0.9 * 79.09 * GIB
    assert [rank["budget_bytes"] for rank in ranks] == pytest.approx([whole / 2, whole, whole / 2])
    refusal = failure_of(tenon("plan", LLAMA_1B, "--gpu", "h100", "--devices", "cuda:0,cuda:1"), status=2)
    assert "--devices names 2 for 1 rank" in refusal


def random_command(rng):
    model = rng.choice(MODELS)
    tensor, stages = rng.choice([1, 1, 2, 3, 4, 5, 8]), rng.choice([1, 1, 2, 3])
    capacity = rng.choice([4, 8, 16, 24, 48])
    sizes = [f"{capacity * rng.uniform(0.7, 1):.2f}GiB" for _ in range(rng.choice([1, tensor * stages]))]
    flags = ["-tp", tensor, "-pp", stages, "--device", rng.choice(["cpu", "cuda", "rocm"])]
    flags += ["--device-memory", ",".join(sizes), "--threads", rng.choice([1, 2, 16])]
    for flag, values in {
        "--max-model-len": ["auto", 100, 4096, 5000, "64K"],
        "--gpu-memory-utilization": [0.5, 0.8, 1],
        "--dtype": ["float16", "float32"],
        "--kv-cache-dtype": ["bfloat16", "float32", "fp8"],
        "--quantization": ["int8", "int4", "fp8"],
        "--max-num-batched-tokens": [64, 8192],
        "--max-num-seqs": [1, 16],
        "--block-size": [32, 128],
        "--kv-cache-memory-bytes": ["256MiB", "8GiB"],
        "--num-gpu-blocks-override": [100, 20000],
    }.items():
        if rng.random() < 0.25:
            flags += [flag, rng.choice(values)]
    if rng.random() < 0.1:
        flags.append("--no-enable-chunked-prefill")
    return model, *flags


@pytest.mark.parametrize("seed", range(60))
def test_any_plan_adds_up_and_its_advice_works(seed):
    command = random_command(random.Random(seed))
    report = plan(*command)
    assert len(report["ranks"]) == report["tensor_parallel_size"] * report["pipeline_parallel_size"]
    assert {rank["stage"] for rank in report["ranks"]} == set(range(report["pipeline_parallel_size"]))
    for rank in report["ranks"]:
        assert sum(rank[part] for part in PARTS) == rank["total_bytes"]
        assert 0.9 * rank["activation_bytes"] <= rank["live_activation_bytes"] <= rank["activation_bytes"]
    if report["fits"]:
        assert report["kv_cache_tokens"] >= report["max_model_len"]
        for rank in report["ranks"]:
            assert rank["total_bytes"] <= rank["budget_bytes"]
            assert rank["kv_cache_bytes"] >= rank["kv_bytes_per_token"] * report["kv_cache_tokens"]
    else:
        assert report["problem"]
    check_advice(report, *command)
    text = text_of(*command)
    assert max(map(len, text.splitlines())) <= 100
    pasted = text.replace("\\\n", "")
    assert all(f"\n  {' '.join(suggestion['flags'])}" in pasted for suggestion in report["suggestions"])
    assert ("No one change" in text) == (not report["fits"] and not report["suggestions"])


def test_the_random_commands_cover_both_answers():
    reports = [plan(*random_command(random.Random(seed))) for seed in range(60)]
    assert sum(report["fits"] for report in reports) >= 10
    assert sum(not report["fits"] and bool(report["suggestions"]) for report in reports) >= 10


@pytest.mark.parametrize("model", MODELS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("card", ["t4", "a10g", "l20", "h100"])
def test_one_common_card_is_enough_or_there_is_advice(model, card):
    report = plan(model, "--gpu", card)
    assert report["fits"] or report["suggestions"]
    check_advice(report, model, "--gpu", card)
    for flags in advice(report):
        if ranks := flags.get("--tensor-parallel-size"):
            assert not plan(model, "--gpu", card, "-tp", int(ranks) - 1)["fits"]


@pytest.mark.parametrize(
    "command",
    [
        (MEDIUM, *FOUR_T4),
        (LLAMA_70B, "--gpu", "l20,l40s,l20,h100", "-tp", 2, "-pp", 2, "--block-size", 48),
        (LLAMA_1B, "--device-memory", "4GiB"),
    ],
)
def test_auto_is_the_longest_that_fits(command):
    report = plan(*command, "--max-model-len", "auto")
    longest = report["max_model_len"]
    assert report["fits"] and plan(*command, "--max-model-len", longest)["ranks"] == report["ranks"]
    longer = plan(*command, "--max-model-len", longest + 1)
    assert not longer["fits"] and {"--max-model-len": str(longest)} in advice(longer)


def test_auto_stops_at_the_models_own_length():
    assert plan(LLAMA_1B, "--gpu", "h100", "--max-model-len", "auto")["max_model_len"] == 131072


def test_stages_are_suggested_when_traffic_would_dominate():
    flags = ["--gpu", "a10g", "--max-model-len", 4096]
    assert plan(LLAMA_1B, *flags)["traffic_per_token"]["bytes"] == 0
    report = plan(LLAMA_1B, *flags, "-tp", 8)
    traffic = report["traffic_per_token"]
    assert report["fits"] and traffic["pcie_seconds"] > traffic["compute_seconds"] > 0
    staged = plan(LLAMA_1B, *flags, *report["suggestions"][0]["flags"])
    assert len(staged["ranks"]) == 8 and staged["pipeline_parallel_size"] > 1
    assert staged["fits"] and 0 < staged["traffic_per_token"]["bytes"] < traffic["bytes"]


def test_without_hardware_flags_it_plans_for_this_machine(tiny):
    with open("/proc/meminfo") as meminfo:
        installed = int(meminfo.readline().split()[1]) * 1024
    report = plan(tiny, "-tp", 2, "--host-pool-bytes", "1MiB")
    assert report["fits"] and [rank["device"] for rank in report["ranks"]] == ["cpu", "cpu"]
    assert sum(rank["budget_bytes"] for rank in report["ranks"]) <= 0.9 * installed
    # Stored responses take an eighth as much again.
    assert plan(tiny, "-tp", 2, "--host-pool-bytes", "9MiB")["host_bytes"] == report["host_bytes"] + 9 * 2**20


def test_the_manual_names_every_key():
    report = plan(MEDIUM, *FOUR_T4)
    keys = {*report, *report["ranks"][0], *report["traffic_per_token"], *report["suggestions"][0]}
    keys |= set(plan(EXAMPLES / "qwen3.6-27b", "--gpu", "h100")["media"])
    keys |= set(plan(MEDIUM, *FOUR_T4, "--hosts", "a,b")["network_per_token"])
    speculation = plan(MEDIUM, *FOUR_T4, "-sc.model", MEDIUM)["speculation"]
    keys |= {*speculation, *speculation["draft"]}
    page = (ROOT / "docs/reference/plan.md").read_text()
    assert keys <= set(re.findall(r"(\w+)` \|", page))


@pytest.mark.parametrize("utilization", [0.9, 0.97])
def test_the_text_says_what_the_json_says(utilization):
    command = (MEDIUM, *FOUR_T4, "--gpu-memory-utilization", utilization)
    report, text = plan(*command), text_of(*command)
    for index, rank in enumerate(report["ranks"]):
        bar, row = re.findall(rf"^  rank {index} .*", text, re.MULTILINE)
        assert f"{rank['total_bytes'] / GIB:.2f} GiB of {rank['budget_bytes'] / GIB:.2f} GiB" in bar
        assert re.search(
            rf"{rank['weights_bytes'] / GIB:.2f} GiB +{rank['kv_cache_bytes'] / GIB:.2f} GiB", row
        )
        cells = re.search("[█▒▓░·│]+", bar)[0]
        assert cells.endswith("│") == report["fits"]
        assert cells.count("█") == pytest.approx(
            len(cells) * rank["weights_bytes"] / rank["total_bytes"], abs=2
        )
    assert f"{report['kv_cache_tokens']:,} tokens" in text
    assert ("It does not fit" in text) != report["fits"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--gpu", "t4", "-tp", 64],
        ["--gpu", "t4", "-tp", 8, "-pp", 8],
        ["--device-memory", "999MiB", "-tp", 16, "-pp", 4, "--threads", 1024],
    ],
)
def test_64_ranks_are_each_shown_within_100_columns(flags):
    text = text_of(LLAMA_70B, *flags)
    assert max(map(len, text.splitlines())) <= 100
    spans = re.findall(r"^  ranks? (\d+)(?:-(\d+))? ", text, re.MULTILINE)
    shown = [rank for first, last in spans for rank in range(int(first), int(last or first) + 1)]
    assert shown == 2 * list(range(64)) and len(spans) < 64


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--max-modle-len", 5], "did you mean --max-model-len?"),
        (["--gpu", "voodoo2"], "t4, a10g"),
        (["--device", "cuda"], "--device-memory"),
        (["--device-memory", "1G,1G", "-tp", 3], "--device-memory"),
        (["-pp", 0], "--pipeline-parallel-size"),
        (["--max-model-len", 4097], "4096"),
        (["--quantization", "awq"], "--quantization"),
        (["--model", "./absent"], "does not exist"),
        (["--hf-overrides", '{"architectures": ["Mamba"], "model_type": "mamba"}'], "Mamba"),
    ],
)
def test_what_cannot_be_planned_exits_with_2(tiny, flags, expected):
    result = tenon("plan", tiny, *flags, "--json")
    assert expected in failure_of(result, status=2)
    assert result.stdout == ""


def test_serve_logs_the_same_plan_and_takes_the_users_flags(tiny):
    flags = [*USERS_FLAGS, "--max-model-len", 512, "-pp", 2, "--device-memory", "64MiB", "--threads", 1]
    flags += ["--load-format", "dummy", "--skip-tokenizer-init"]
    with serve(tiny, *flags) as server:
        lines = [line for line in output_of(tenon("plan", tiny, *flags)).splitlines() if line]
        assert len(lines) > 16 and "\n".join(lines) in LOG_LINE.sub("", server.log)


class TestDownloads:
    NAME = "acme/tiny"

    @pytest.fixture
    def hub(self):
        with MockHub() as hub:
            self.publish(hub)
            yield hub

    @pytest.fixture
    def run(self, hub, tmp_path):
        def run(command, *flags, **variables):
            return tenon(command, self.NAME, *flags, env=hub.environment(tmp_path, **variables))

        return run

    def publish(self, hub, **changes):
        config = json.dumps(TINY | changes).encode()
        hub.publish(self.NAME, {"config.json": config, "tokenizer.json": b"{}", "model.safetensors": b"?"})

    def test_plan_takes_only_the_configuration(self, hub, run):
        assert "It fits." in output_of(run("plan"))
        assert hub.downloads() == ["config.json"]
        assert "It fits." in output_of(run("plan", HF_HUB_OFFLINE=1))

    def test_plan_leaves_a_cached_model_usable(self, hub, run):
        folder = output_of(run("download"))
        self.publish(hub, vocab_size=600)
        output_of(run("plan"))
        assert output_of(run("download", HF_HUB_OFFLINE=1)) == folder

    def test_serve_refuses_a_gpu_before_it_asks_the_hub(self, hub, run):
        assert "the flags ask for a GPU" in failure_of(run("serve", "--gpu", "t4"), status=2)
        assert not hub.requests

    def test_serve_refuses_what_does_not_fit_before_the_weights(self, hub, run):
        refusal = failure_of(run("serve", "--kv-cache-memory-bytes", "1MiB"), status=2)
        assert "It fits with" in refusal and hub.downloads() == ["config.json"]

    def test_serve_refuses_an_unsupported_model_before_the_weights(self, hub, run):
        self.publish(hub, architectures=["Mamba"], model_type="mamba")
        assert "Mamba" in failure_of(run("serve")) and hub.downloads() == ["config.json"]

    def test_serve_downloads_what_fits_and_then_asks_the_hub_once(self, hub, run):
        # The files are no real model, so it goes no further than opening them.
        failure_of(run("serve", "--port", 0))
        assert hub.downloads() == ["config.json", "tokenizer.json", "model.safetensors"]
        hub.requests.clear()
        failure_of(run("serve", "--port", 0))
        assert len(hub.requests) == 1

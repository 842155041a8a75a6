"""`tenon plan` for models with an encoder: the set-ups that it was made for, and where the encoder runs."""

import random
import re

import pytest
from support.command import failure_of, tenon
from support.paths import ROOT
from support.plans import EXAMPLES, GIB, PARTS, check_advice, plan, text_of

VISION, LLAVA, ULTRAVOX = (
    EXAMPLES / name for name in ["llama-3.2-11b-vision", "llava-1.5-7b", "ultravox-v0_4"]
)

# As their users gave them to vLLM, with the cards added.
FOUR_A10G = [
    *(VISION, "--trust-remote-code", "--max-model-len", 30000, "--gpu-memory-utilization", "0.90"),
    *("--dtype", "float16", "--disable-custom-all-reduce", "--tensor-parallel-size", 4, "--gpu", "a10g"),
]
TWO_T4 = [LLAVA, "--tensor-parallel-size", 2, "--gpu", "t4"]
ONE_L20 = [VISION, "--max-model-len", 4096, "--trust-remote-code", "--enforce-eager", "--gpu", "l20"]
TWO_L20 = [*ONE_L20, "--tensor-parallel-size", 2]
TWO_MI100 = [
    ULTRAVOX,
    "--tensor-parallel-size",
    2,
    "--max-model-len",
    120000,
    "--trust-remote-code",
    "--gpu",
    "mi100",
]

# What an encoder's parameters take at 16 bits, its projector's included. LLaVA never uses its last layer.
ENCODER_GIB = {VISION: 1.667, LLAVA: 0.581, ULTRAVOX: 0.650}
each_model = pytest.mark.parametrize(
    "command", [FOUR_A10G, TWO_T4, TWO_MI100], ids=lambda command: command[0].name
)


def column(report, key):
    return [rank[key] for rank in report["ranks"]]


def encoder_bytes(command):
    return pytest.approx(ENCODER_GIB[command[0]] * GIB, rel=0.02)


@pytest.mark.parametrize(
    ("command", "weights_gib", "kv_gib"),
    [
        (FOUR_A10G, 4.97, 0.92),
        (TWO_T4, 6.58, 1),
        (ONE_L20, 19.87, 0.5),
        (TWO_L20, 9.94, 0.25),
        (TWO_MI100, 7.8, 7.32),
    ],
    ids=["four A10G", "two T4", "one L20", "two L20", "two MI100"],
)
def test_it_fits_its_cards_with_256_sequences(command, weights_gib, kv_gib):
    report = plan(*command)
    assert report["fits"] and report == plan(*command, "--max-num-seqs", 256)
    assert report["media"]["modality"] == ("audio" if command[0] == ULTRAVOX else "image")
    assert (report["media"]["cross_cache_pieces"] > 0) == (command[0] == VISION)
    for rank in report["ranks"]:
        assert rank["role"] == "both"
        assert rank["weights_bytes"] == pytest.approx(weights_gib * GIB, rel=0.02)
        assert rank["kv_bytes_per_token"] * report["max_model_len"] == pytest.approx(kv_gib * GIB, rel=0.01)
        assert 0 < rank["activation_bytes"] + rank["encoder_cache_bytes"] < 2.5 * GIB


@each_model
def test_a_limit_of_zero_drops_the_encoder(command):
    whole, text = plan(*command), plan(*command, "--limit-mm-per-prompt", "image=0,audio=0")
    assert text["media"] is None and set(column(text, "role")) == {"decoder"}
    assert not any(column(text, "encoder_cache_bytes"))
    dropped = sum(column(whole, "weights_bytes")) - sum(column(text, "weights_bytes"))
    # Without images, Llama 3.2 Vision also skips its 8 cross-attention layers.
    cross_layers = 8 * 2 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 14336) if command[0] == VISION else 0
    assert dropped - cross_layers == encoder_bytes(command)


@each_model
def test_in_data_mode_each_rank_holds_a_whole_encoder(command):
    split, copied = plan(*command), plan(*command, "--mm-encoder-tp-mode", "data")
    assert copied["fits"] and set(column(copied, "role")) == {"both"}
    assert [report["media"]["encoder_tp_mode"] for report in (split, copied)] == ["weights", "data"]
    added = sum(column(copied, "weights_bytes")) - sum(column(split, "weights_bytes"))
    assert added / (len(split["ranks"]) - 1) == encoder_bytes(command)


@each_model
def test_the_encoders_memory_does_not_depend_on_the_sequences(command):
    one, many = (plan(*command, "--max-num-seqs", count) for count in (1, 256))
    assert column(one, "encoder_cache_bytes") == column(many, "encoder_cache_bytes")
    assert one["media"]["encoder_cache_pieces"] == many["media"]["encoder_cache_pieces"]
    one, many = (plan(*command, "--mm-encoder-devices", "cpu", "--max-num-seqs", count) for count in (1, 256))
    assert [one["ranks"][-1][part] for part in PARTS] == [many["ranks"][-1][part] for part in PARTS]


@pytest.mark.parametrize("devices", [["rocm:2"], ["rocm:5", "rocm:3"]], ids=len)
def test_the_encoder_gets_cards_of_its_own(devices):
    report = plan(*TWO_MI100, "--mm-encoder-devices", ",".join(devices))
    assert report["fits"] and column(report, "device") == ["rocm:0", "rocm:1", *devices]
    assert column(report, "role") == ["decoder"] * 2 + ["encoder"] * len(devices)
    assert column(report, "budget_bytes") == [pytest.approx(0.9 * 31.98 * GIB)] * len(report["ranks"])
    text_only = plan(*TWO_MI100, "--language-model-only")
    assert column(report, "weights_bytes")[:2] == column(text_only, "weights_bytes")
    for rank in report["ranks"][2:]:
        assert rank["weights_bytes"] * len(devices) == encoder_bytes(TWO_MI100)
        assert rank["kv_cache_bytes"] == 0


def test_the_encoders_card_may_have_its_own_size():
    flags = [*TWO_MI100, "--mm-encoder-devices", "rocm:2", "--device-memory"]
    report = plan(*flags, "32GiB,32GiB,4GiB")
    assert report["fits"] and report["ranks"][2]["budget_bytes"] == pytest.approx(0.9 * 4 * GIB)
    report = plan(*flags, "32GiB,32GiB,1GiB")
    assert not report["fits"] and "rank 2" in report["problem"]
    check_advice(report, *flags, "32GiB,32GiB,1GiB")


def test_an_encoder_on_the_cpu_beside_cards_uses_the_machines_memory():
    small, large = (
        plan(*TWO_MI100, "--mm-encoder-devices", "cpu", "--gpu", card) for card in ("mi100", "mi300x")
    )
    encoder = small["ranks"][-1]
    assert small["fits"] and (encoder["device"], encoder["role"]) == ("cpu", "encoder")
    assert encoder["threads"] > 0 and encoder["reserve_bytes"] == 0
    with open("/proc/meminfo") as meminfo:
        assert large["ranks"][-1]["budget_bytes"] <= 0.9 * int(meminfo.readline().split()[1]) * 1024


def test_the_flags_size_the_caches_and_the_pool():
    flags = [*TWO_T4, "--limit-mm-per-prompt.image", 2, "--mm-encoder-cache-pieces"]
    small, large = (
        plan(*flags, 8, "--media-pool-bytes", "100MiB"),
        plan(*flags, 9, "--media-pool-bytes", "101MiB"),
    )
    assert (small["media"]["items_per_prompt"], small["media"]["encoder_cache_pieces"]) == (2, 8)
    assert (
        large["ranks"][0]["encoder_cache_bytes"] - small["ranks"][0]["encoder_cache_bytes"] == 576 * 4096 * 4
    )
    assert large["host_bytes"] - small["host_bytes"] == 2**20


def test_a_text_model_has_no_media_and_no_pool():
    command = [EXAMPLES / "llama-3.2-1b", "--gpu", "t4"]
    report = plan(*command)
    assert report["media"] is None and "Encoder" not in text_of(*command)
    assert plan(*command, "--limit-mm-per-prompt", "image=0", "--media-pool-bytes", "1GiB") == report


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "split over ranks 0-3, with the decoder"),
        (
            ["-tp", 2, "-pp", 2, "--mm-encoder-tp-mode", "data"],
            "a copy on each of ranks 0-1, with the decoder",
        ),
        (["--mm-encoder-devices", "cuda:7"], "on rank 4, apart from the decoder"),
    ],
)
def test_the_text_says_where_the_encoder_runs(flags, expected):
    media, text = plan(*FOUR_A10G, *flags)["media"], " ".join(text_of(*FOUR_A10G, *flags).split())
    assert f"Encoder {expected}" in text
    assert ("rank 4 cuda:7, encoder" in text) == ("apart" in expected)
    assert f"up to {media['items_per_prompt']} images a prompt" in text
    assert f"{media['cross_cache_pieces']} for cross-attention" in text


def random_command(rng):
    tensor, stages = rng.choice([1, 2, 3, 5]), rng.choice([1, 1, 2, 3])
    flags = [rng.choice(list(ENCODER_GIB)), "-tp", tensor, "-pp", stages, "--gpu", rng.choice(["t4", "a10g"])]
    for flag, values in {
        "--max-model-len": ["auto", 1000, 4096],
        "--mm-encoder-tp-mode": ["data"],
        "--mm-encoder-devices": ["cpu", "cpu,cpu", "cuda:40", "cuda:40,cuda:42,cuda:41"],
        "--limit-mm-per-prompt": ["image=1,audio=1", "image=20,audio=20"],
        "--mm-encoder-cache-pieces": [32, 500],
        "--kv-cache-memory-bytes": ["2GiB"],
    }.items():
        if rng.random() < 0.4:
            flags += [flag, rng.choice(values)]
    if "--mm-encoder-devices" not in flags and rng.random() < 0.2:
        flags.append("--language-model-only")
    return flags


@pytest.mark.parametrize("seed", range(30))
def test_any_plan_adds_up_and_its_advice_works(seed):
    command = random_command(random.Random(seed))
    report = plan(*command)
    for rank in report["ranks"]:
        assert sum(rank[part] for part in PARTS) == rank["total_bytes"]
        assert rank["total_bytes"] <= rank["budget_bytes"] or not report["fits"]
    assert (set(column(report, "role")) == {"decoder"}) == (report["media"] is None)
    check_advice(report, *command)
    assert max(map(len, text_of(*command).splitlines())) <= 100


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--mm-encoder-cache-pieces", 0], "--mm-encoder-cache-pieces"),
        (["--mm-encoder-devices", "cuda:2,cuda:2"], "--mm-encoder-devices"),
        (["--mm-encoder-devices", "cpu", "--language-model-only"], "turns the encoder off"),
        (["--mm-encoder-devices", "cuda:1"], "--mm-encoder-devices"),
        (["--mm-encoder-devices", "cuda:2", "--device-memory", "9G,9G,9G,9G"], "--device-memory"),
    ],
)
def test_what_cannot_be_planned_exits_with_2(flags, expected):
    assert expected in failure_of(tenon("plan", *TWO_T4, *flags), status=2)


def test_serve_refuses_an_encoder_on_a_gpu_that_is_not_there():
    refusal = failure_of(tenon("serve", LLAVA, "--mm-encoder-devices", "cuda:0"), status=2)
    assert "--mm-encoder-devices names a GPU" in refusal


@pytest.mark.parametrize(
    ("flags", "largest"),
    [
        ("--gpu h100 --max-model-len 131072", 16384),
        ("--gpu l4 --max-model-len 8192 --quantization int4", 8192),
    ],
)
def test_qwen3_6_fits_one_card_with_its_tower(flags, largest):
    report = plan(EXAMPLES / "qwen3.6-27b", *flags.split())
    assert report["fits"] and [rank["role"] for rank in report["ranks"]] == ["both"]
    assert report["media"]["max_piece_tokens"] == largest <= report["media"]["encoder_cache_tokens"]


def test_smaller_images_take_less_memory_and_are_advised():
    model, flags = EXAMPLES / "qwen3.6-27b", ["--gpu", "h100", "--max-model-len", 32768]
    usual, small = plan(model, *flags), plan(model, *flags, "--mm-processor-kwargs.max_pixels", 2**20)
    assert small["media"]["max_piece_tokens"] == 1024
    assert small["host_bytes"] < usual["host_bytes"] - GIB
    flags += ["--mm-encoder-devices", "cuda:1", "--device-memory", "80GiB,2.5GiB"]
    report = plan(model, *flags)
    assert "smaller images" in [suggestion["reason"] for suggestion in report["suggestions"]]
    check_advice(report, model, *flags)


def test_the_manuals_figures_are_the_plans():
    pattern = r"^\| `(\S+)` \| (\d) x `(\S+)` \| (\S+) \| (\S+) \| (\S+) \| (\S+) \|"
    rows = re.findall(pattern, (ROOT / "docs/dev/memory.md").read_text().replace(",", ""), re.MULTILINE)
    assert rows
    for model, ranks, card, length, *figures in rows:
        report = plan(EXAMPLES / model, "-tp", ranks, "--gpu", card, "--max-model-len", length)
        weights = max(column(report, "weights_bytes"))
        working = max(rank["activation_bytes"] + rank["encoder_cache_bytes"] for rank in report["ranks"])
        assert figures == [f"{weights / GIB:.2f}", f"{working / GIB:.2f}", str(report["kv_cache_tokens"])]


def test_the_examples_plan_as_their_page_says():
    page = (EXAMPLES / "README.md").read_text().split("## Planning vision and audio")[1].split("\n## ")[0]
    commands = re.findall(r"^    tenon (.*)", page.replace("\\\n", ""), re.MULTILINE)
    assert len(commands) > 3
    assert [tenon(*command.split(), cwd=ROOT).returncode for command in commands] == [0] * len(commands)

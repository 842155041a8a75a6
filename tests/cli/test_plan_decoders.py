"""`tenon plan` on the shapes with experts, or with attention that differs by layer."""

import pytest
from support.plans import EXAMPLES, GIB, check_advice, plan

H100 = ["--gpu", "h100"]


def weights_gib(report):
    return sum(rank["weights_bytes"] for rank in report["ranks"]) / GIB


def test_gemma_4_31b_fits_one_h100_at_131072_tokens():
    report = plan(
        EXAMPLES / "gemma-4-31b", *H100, "--max-model-len", 131072, "--gpu-memory-utilization", 0.95
    )
    (rank,) = report["ranks"]
    assert report["fits"] and report["max_model_len"] == 131072
    # The global layers need 80 KiB a token, and the windowed ones 800 KiB for each of 1,024.
    assert rank["kv_cache_bytes"] >= (80 * 131072 + 800 * 1024) * 1024
    assert rank["total_bytes"] <= rank["budget_bytes"]


def test_an_8_bit_cache_for_two_widths_of_head_takes_about_half_the_room():
    flags = [*H100, "--max-model-len", 4096, "--num-gpu-blocks-override", 4096]
    wide, narrow = (
        plan(EXAMPLES / "gemma-4-31b", *flags, "--kv-cache-dtype", kind)["ranks"][0]["kv_cache_bytes"]
        for kind in ("auto", "int8")
    )
    assert narrow < 0.51 * wide


def test_gpt_oss_120b_fits_one_h100_at_32768_tokens():
    report = plan(EXAMPLES / "gpt-oss-120b", *H100, "--max-model-len", 32768)
    assert report["fits"] and report["max_model_len"] == 32768 and report["quantization"] == "mxfp4"


@pytest.mark.parametrize(
    ("shape", "gib"),
    [
        ("qwen3-30b-a3b", 56.9),
        ("gpt-oss-20b", 13.4),
        ("gpt-oss-120b", 64.2),
        ("gemma-4-26b-a4b", 47.0),
        ("gemma-4-31b", 57.2),
    ],
)
def test_the_weights_are_the_models_and_split_evenly_over_any_ranks(shape, gib):
    flags = [*H100, "--max-model-len", 4096]
    assert weights_gib(plan(EXAMPLES / shape, *flags)) == pytest.approx(gib, rel=0.01)
    for ranks in (3, 5, 8):
        report = plan(EXAMPLES / shape, *flags, "--tensor-parallel-size", ranks)
        assert (
            report["fits"]
            and max(rank["weights_bytes"] for rank in report["ranks"]) < 1.1 * gib * GIB / ranks
        )


@pytest.mark.parametrize("shape", ["qwen3-30b-a3b", "gpt-oss-120b", "gemma-4-26b-a4b"])
def test_the_advice_for_a_small_card_fits(shape):
    flags = ["--gpu", "l20", "--max-model-len", 32768]
    report = plan(EXAMPLES / shape, *flags)
    assert not report["fits"] and report["suggestions"]
    check_advice(report, EXAMPLES / shape, *flags)


@pytest.mark.parametrize("ranks", [1, 3, 4, 8])
@pytest.mark.parametrize(("shape", "mib"), [("qwen3.6-27b", 144), ("qwen3.6-35b-a3b", 60)])
def test_a_recurrent_state_takes_little_more_than_its_matrices(shape, mib, ranks):
    flags = [
        "--gpu",
        "h200",
        "--max-model-len",
        4096,
        "--language-model-only",
        "--tensor-parallel-size",
        ranks,
    ]
    report = plan(EXAMPLES / shape, *flags)
    state, cache = report["recurrent_state"], sum(rank["kv_cache_bytes"] for rank in report["ranks"])
    print(state["bytes"] / 2**20)
    assert mib < state["bytes"] / 2**20 < 1.3 * mib
    assert 0.98 * cache < state["sequences"] * state["bytes"] <= cache


def test_sequences_reserve_no_state():
    flags = [EXAMPLES / "qwen3.6-27b", *H100, "--max-model-len", 4096, "--max-num-seqs"]
    few, many = (plan(*flags, count) for count in (16, 1024))
    assert many["fits"] and many["kv_cache_tokens"] > 0.98 * few["kv_cache_tokens"]

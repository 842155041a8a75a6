"""What `tenon plan` advises, and in which order, for the cards that it knows."""

import pytest
from support.plans import EXAMPLES, advice, check_advice, plan, text_of

LLAMA_8B, LLAMA_70B = EXAMPLES / "llama-3.1-8b", EXAMPLES / "llama-3.1-70b"
OTHER_HARDWARE = {"--tensor-parallel-size", "--pipeline-parallel-size"}


@pytest.mark.parametrize("card", ["t4", "l4", "rtx5090", "l40s", "h100", "rtx-pro-6000"])
@pytest.mark.parametrize("model", [LLAMA_8B, LLAMA_70B, EXAMPLES / "qwen3-30b-a3b"], ids=lambda m: m.name)
def test_advice_is_usable_and_keeps_the_hardware_first(model, card):
    suggestions = advice(plan(model, "--gpu", card))
    needs_more = [bool(OTHER_HARDWARE & set(flags)) for flags in suggestions]
    assert needs_more == sorted(needs_more)
    for flags in suggestions:
        assert float(flags.get("--gpu-memory-utilization", 0)) <= 0.97
        assert int(flags.get("--max-model-len", 2048)) >= 2048


def test_changes_are_combined_when_none_is_enough():
    report = plan(LLAMA_70B, "--gpu", "l40s")
    first = advice(report)[0]
    assert set(first) == {"--quantization", "--max-model-len"} and first["--quantization"] == "int4"
    check_advice(report, LLAMA_70B, "--gpu", "l40s")


def test_a_length_that_is_of_no_use_is_not_offered():
    def flags(memory):
        return LLAMA_8B, "--device", "cuda", "--device-memory", f"{memory}MiB"

    # The most memory with which 2,048 tokens do not fit.
    low, high = 16_000, 24_000
    while high - low > 1:
        middle = (low + high) // 2
        fits = plan(*flags(middle), "--max-model-len", 2048)["fits"]
        low, high = (low, middle) if fits else (middle, high)
    assert plan(*flags(low), "--max-model-len", 1024)["fits"]
    assert [{"--max-model-len"}] not in ([set(each)] for each in advice(plan(*flags(low))))
    assert set(advice(plan(*flags(high)))[0]) == {"--max-model-len"}


@pytest.mark.parametrize(
    ("printed", "name"),
    [
        ("Tesla T4", "t4"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA H100 PCIe", "h100-pcie"),
        ("NVIDIA A100-SXM4-80GB", "a100-80gb"),
        ("NVIDIA A100 80GB PCIe", "a100-80gb-pcie"),
        ("NVIDIA H20", "h20"),
        ("NVIDIA B200", "b200"),
        ("NVIDIA GeForce RTX 5090", "rtx5090"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "rtx-pro-6000"),
        ("AMD Instinct MI300X", "mi300x"),
    ],
)
def test_cards_are_known_as_nvidia_smi_spells_them(printed, name):
    assert plan(LLAMA_8B, "--gpu", printed) == plan(LLAMA_8B, "--gpu", name)


def test_stages_are_not_advised_over_nvlink():
    def flags(card):
        return LLAMA_70B, "--gpu", card, "-tp", 8, "--max-model-len", 4096

    linked, apart = plan(*flags("h100")), plan(*flags("h100-pcie"))
    assert linked["fits"] and not linked["suggestions"] and "over NVLink" in text_of(*flags("h100"))
    assert "--pipeline-parallel-size" in advice(apart)[0]
    assert 0 == apart["traffic_per_token"]["nvlink_seconds"] < linked["traffic_per_token"]["nvlink_seconds"]
    assert plan(*flags("h100-pcie"), "--device-nvlink") == linked

"""Adapters in `tenon plan`."""

import pytest
from support.plans import EXAMPLES, PARTS, advice, check_advice, plan, text_of

LLAMA = EXAMPLES / "llama-3.1-8b"
FLAGS = ["--max-model-len", 4096, "--enable-lora"]
# The inputs and outputs of its linear layers, embedding and head.
WIDTHS = 32 * (2 * 8192 + 2 * 5120 + 3 * 18432) + 2 * (128256 + 4096)


@pytest.mark.parametrize("device", [["--device-memory", "40GiB"], ["--gpu", "A100-40GB"]])
def test_slots_and_the_hosts_cache_are_counted(device):
    plain = plan(LLAMA, *FLAGS[:2], *device)
    report = plan(LLAMA, *FLAGS, *device, "--max-loras", 3, "--max-lora-rank", 32, "--max-cpu-loras", 5)
    (rank,), adapter_bytes = report["ranks"], 2 * 32 * WIDTHS
    assert plain["lora"] is None and plain["ranks"][0]["adapter_bytes"] == 0
    assert 3 * adapter_bytes <= rank["adapter_bytes"] < 3.01 * adapter_bytes
    assert rank["weights_bytes"] == plain["ranks"][0]["weights_bytes"] + rank["adapter_bytes"]
    assert rank["total_bytes"] == sum(rank[part] for part in PARTS)
    assert report["lora"] == {
        "max_loras": 3,
        "max_lora_rank": 32,
        "max_cpu_loras": 5,
        "host_bytes": 7 * adapter_bytes,
    }
    assert report["host_bytes"] >= plain["host_bytes"] + 7 * adapter_bytes
    assert "Adapters  1 slot of rank up to 16" in text_of(LLAMA, *FLAGS, *device)


def test_advice_for_slots_that_do_not_fit():
    flags = [*FLAGS, "--device-memory", "20GiB", "--max-loras", 16, "--max-lora-rank", 64]
    report = plan(LLAMA, *flags)
    assert {"--max-loras": "4"} in advice(report) and {"--max-lora-rank": "16"} in advice(report)
    check_advice(report, LLAMA, *flags)

"""The most uneven routing stays inside the plan."""

import pytest
import torch
from support import decoders
from support.plans import plan
from support.scores import random_prompt
from support.server import serve

SEQUENCES, LENGTH = 32, 128
SHAPE = {"num_hidden_layers": 1, "num_local_experts": 16, "num_experts_per_tok": 4, "intermediate_size": 2000}
FLAGS = [
    *("--skip-tokenizer-init", "--max-model-len", LENGTH + 16, "--max-num-seqs", SEQUENCES),
    *("--max-num-batched-tokens", SEQUENCES * LENGTH, "--host-pool-bytes", "8MiB", "--threads", 2),
]
# What a request's own handling may touch. One more copy of the experts' rows would be 125 MiB.
REQUEST_BYTES = 16 << 20


@pytest.mark.parametrize("ranks", [1, 3])
@torch.no_grad()
def test_every_token_goes_to_the_same_experts(tmp_path, ranks):
    model = decoders.random_model("mixtral", **SHAPE)
    model.get_parameter("model.layers.0.mlp.gate.weight").zero_()  # Ties go to the lower experts.
    decoders.write(tmp_path, model)
    flags = [*FLAGS, "--tensor-parallel-size", ranks]
    report = plan(tmp_path, *flags)
    working = sum(rank["activation_bytes"] + rank["kv_cache_bytes"] for rank in report["ranks"])
    with serve(tmp_path, *flags) as server:
        before, steps = server.peak_bytes(), server.get("/load")["steps"]
        server.complete([random_prompt(LENGTH, seed) for seed in range(SEQUENCES)], max_tokens=1)
        server.wait_for_load(running=0)
        assert server.get("/load")["steps"] == steps + 1
        peak = server.peak_bytes()
    print(f"{before >> 20} MiB at the start, {peak >> 20} at the peak, {working >> 20} planned for the work")
    assert peak - before <= working + REQUEST_BYTES
    assert peak <= sum(rank["total_bytes"] for rank in report["ranks"]) + report["host_bytes"]

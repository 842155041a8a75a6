"""A trained model on the emulation, against the CPU back end."""

import pytest
from support import models
from support.gpu_cards import TUNING_FLAG

PROMPT, TOKENS = "The capital of Australia is", 4


@pytest.mark.slow
@pytest.mark.parametrize(("capability", "tuning_seconds"), [(80, 0), (90, 3600)])
def test_greedy_tokens_are_the_cpus(emulated, capability, tuning_seconds):
    folder = models.download(models.CHAT_MODEL)
    flags = ["--max-model-len", 64, "--num-gpu-blocks-override", 4, "--max-num-seqs", 1]
    flags += ["--max-num-batched-tokens", 8, TUNING_FLAG, tuning_seconds]

    def greedy(device):
        with emulated(capability).serve(folder, *flags, "--device", device) as server:
            assert ("wgmma" in str(server.get("/plan")["kernels"])) == ((capability, device) == (90, "cuda"))
            return server.complete(PROMPT, max_tokens=TOKENS, temperature=0)["choices"][0]["text"]

    text = greedy("cuda")
    assert text == greedy("cpu") and "Canberra" in text

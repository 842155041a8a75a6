"""Ten KV heads give the same bits on any number of ranks.

This also runs under the thread sanitizer, so it stays small and does not import torch.
"""

import numpy as np
import pytest
from support import phi3_checkpoints as checkpoints
from support.scores import NEW_TOKENS, ask, random_prompt
from support.server import serve

# No count of ranks divides all of these, and neither count of stages divides the layers.
SHAPE = {"hidden_size": 160, "num_attention_heads": 20, "num_key_value_heads": 10, "num_hidden_layers": 5}
LONGROPE = {"type": "su"} | checkpoints.rope_factors(8)
MEDIUM = SHAPE | {
    "architectures": ["Phi3ForCausalLM"],
    "model_type": "phi3",
    "vocab_size": checkpoints.VOCABULARY,
    "intermediate_size": 100,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
    "sliding_window": 100,
    "max_position_embeddings": 512,
    "original_max_position_embeddings": 64,
    "rope_theta": 10000.0,
    "rope_scaling": LONGROPE,
}
# Its tied table is needed by the first stage and by the last.
SMALL = checkpoints.SMALL | SHAPE | {"dummy_token_indices": [3, 100, 210]}
MODELS = {
    "medium": (MEDIUM, checkpoints.phi3_weights, np.float16),
    "small": (SMALL, checkpoints.phi3_small_weights, np.float32),
}
# The first takes two attention segments. Together they keep several steps in flight.
PROMPTS = [random_prompt(length, seed=length) for length in (140, 33, 1, 18)]


def answers(folder, *flags):
    with serve(folder, "--skip-tokenizer-init", *flags) as server:
        return ask(server, PROMPTS)


@pytest.fixture(scope="module", params=MODELS)
def model(request, tmp_path_factory):
    """A checkpoint, and its answers on one rank."""
    config, weights, dtype = MODELS[request.param]
    folder = checkpoints.save(tmp_path_factory.mktemp(request.param), config, weights(config), dtype)
    expected = answers(folder)
    # A model that said the same everywhere would agree with anything.
    assert all(len(set(scores.decode.values())) >= 3 * NEW_TOKENS for scores in expected)
    return folder, expected


@pytest.mark.parametrize(
    ("tensor", "pipeline"),
    [(1, 1), (2, 1), (3, 1), (4, 1), (5, 1), (8, 1), (12, 1), (1, 2), (1, 3), (2, 2), (3, 2), (4, 3)],
)
def test_same_bits_as_one_rank(model, tensor, pipeline):
    folder, expected = model
    sizes = ["--tensor-parallel-size", tensor, "--pipeline-parallel-size", pipeline]
    assert answers(folder, *sizes, "--max-num-batched-tokens", 48) == expected

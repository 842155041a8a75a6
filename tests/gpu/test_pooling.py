"""Models that pool agree with transformers, and give a text the same bits in any batch and on any ranks."""

import pytest
import torch
from support import poolers
from support.poolers import pooled

TEXTS = poolers.texts(lengths=(1, 17, 150, 2, 40))
MEAN = ["--pooler-config", '{"pooling_type": "MEAN"}']
SMALL = ["--skip-tokenizer-init", "--dtype", "float16", "--max-num-seqs", 4, "--max-num-batched-tokens", 32]


def relative_error(found, expected):
    found, expected = torch.cat(found), torch.cat(expected)
    return (found - expected).norm() / expected.norm()


@pytest.mark.parametrize(
    ("family", "head"),
    [
        ("bert", "none"),
        ("modernbert", "texts"),
        pytest.param("roberta", "texts", marks=pytest.mark.slow),
        pytest.param("embeddinggemma", "none", marks=pytest.mark.slow),
        pytest.param("qwen3", "texts", marks=pytest.mark.slow),
        pytest.param("mistral-window", "none", marks=pytest.mark.slow),
    ],
)
def test_parity_and_bits(bank, tmp_path, family, head):
    model = poolers.random_model(family, head, num_hidden_layers=2).half().float()
    folder = poolers.write(tmp_path, model, torch.float16)
    if head == "none":
        task, flags, expected = "embed", MEAN, [poolers.hidden_states(model, ids).mean(0) for ids in TEXTS]
    else:
        task, flags, expected = "classify", [], [poolers.logits(model, ids) for ids in TEXTS]

    with bank.serve(folder, *SMALL, *flags, "--enforce-eager") as server:
        alone = [pooled(server, [ids], task)[0] for ids in TEXTS]
        if head == "none":
            rows = pooled(server, TEXTS[:2], "token_embed")
            assert relative_error(rows, [poolers.hidden_states(model, ids) for ids in TEXTS[:2]]) < 0.01
    assert relative_error(alone, expected) < 0.01

    with bank.serve(folder, *SMALL, *flags, tp=2, pp=2) as server:
        # Graphs take lone tokens and small steps.
        for chosen in (range(len(TEXTS)), [0], [0, 0], [3, 1]):
            found = pooled(server, [TEXTS[index] for index in chosen], task)
            assert [each.tolist() for each in found] == [alone[index].tolist() for index in chosen]

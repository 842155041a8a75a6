"""The same request gives the same bits, whatever else is going on. JSON carries floats exactly."""

import pytest
from support.prompts import PROMPTS
from support.server import serve

# The first is long enough for two attention segments, and shares its start with the second.
TIDES = PROMPTS[-1]
SUBJECTS = [TIDES[:520], TIDES[:200] + " Then", PROMPTS[2]]
CROWD = [f"{number}. {PROMPTS[number % 19][:24]}" for number in range(32 - len(SUBJECTS))]
SAMPLING = {"temperature": 0.9, "top_p": 0.95, "seed": 11, "presence_penalty": 0.3}
FIELDS = {"max_tokens": 20, "ignore_eos": True, "logprobs": 5, "return_token_ids": True}


def answers(server, prompts, **fields):
    reply = server.complete(prompts, **FIELDS | SAMPLING | fields)
    return [(c["token_ids"], c["logprobs"], c.get("prompt_logprobs")) for c in reply["choices"]]


@pytest.fixture(scope="module")
def alone(real_model):
    with serve(real_model, "--no-enable-prefix-caching") as server:
        return [answers(server, [prompt], prompt_logprobs=2)[0] for prompt in SUBJECTS]


def unscored(results):
    return [result[:2] for result in results]


def test_in_a_batch_of_32(real_model, alone):
    with serve(real_model) as server:
        batch = answers(server, CROWD[:10] + SUBJECTS + CROWD[10:], prompt_logprobs=2)
    assert len(batch) == 32
    assert batch[10:13] == alone


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param("--max-num-batched-tokens 1", marks=pytest.mark.slow),
        "--max-num-batched-tokens 7",
        "--max-num-batched-tokens 129 --block-size 64",
        "--no-enable-chunked-prefill",
        "--threads 1",
        "--threads 5",
        *(f"--tensor-parallel-size {ranks}" for ranks in (2, 3, 4, 5, 8)),
        "--pipeline-parallel-size 2 --max-num-batched-tokens 32",
        "--pipeline-parallel-size 3",
        "--tensor-parallel-size 2 --pipeline-parallel-size 3 --threads 12",
    ],
)
def test_under_other_flags(real_model, alone, flags):
    with serve(real_model, *flags.split()) as server:
        assert answers(server, SUBJECTS, prompt_logprobs=2) == alone


def test_from_the_prefix_cache(real_model, alone):
    with serve(real_model) as server:
        assert unscored(answers(server, SUBJECTS)) == unscored(alone)
        first = server.get("/load")["computed_tokens"]
        assert unscored(answers(server, SUBJECTS)) == unscored(alone)
        assert server.get("/load")["computed_tokens"] - first < first / 2


@pytest.mark.parametrize("flag", ["--enable-prefix-caching", "--no-enable-prefix-caching", "-pp=2"])
def test_after_preemption(real_model, alone, flag):
    # Room for the first and last prompts, but not for what they generate.
    lengths = [len(scores) for _, _, scores in (alone[0], alone[2])]
    blocks = sum(-(-length // 16) for length in lengths) + 1
    flags = ["--num-gpu-blocks-override", blocks, "--max-model-len", 16 * blocks, flag]
    with serve(real_model, *flags) as server:
        assert answers(server, [SUBJECTS[2], SUBJECTS[0]], prompt_logprobs=2) == [alone[2], alone[0]]
        assert server.get("/load")["preemptions"] > 0


def test_another_seed_gives_other_tokens(real_model, alone):
    with serve(real_model) as server:
        assert answers(server, [SUBJECTS[2]], seed=12)[0][0] != alone[2][0]

"""Experts and mixed caches give the same bits on any ranks, in any batch, and however a sequence resumes."""

import bisect
import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import decoders
from support.metrics import scrape
from support.plans import plan
from support.scores import NEW_TOKENS, ask, random_prompt
from support.server import serve

LENGTH = 400
FLAGS = ["--skip-tokenizer-init", "--max-model-len", LENGTH, "--enable-prompt-tokens-details"]
# The second parts from the first long after the window has left their start.
LONG = random_prompt(340)
PROMPTS = [LONG, LONG[:290] + random_prompt(9, seed=1), *(random_prompt(n, seed=n) for n in (45, 1, 18))]
# These grow from inside the window until it has given two runs of blocks back.
GROWING = [random_prompt(length, seed=length) for length in (20, 21, 22)]
# A few likely tokens, so that n-grams recur and some of their drafts are accepted.
LONG_REPLY = {"max_tokens": 300, "prompt_logprobs": None, "logit_bias": {"5": 9, "6": 8}}


@dataclass
class Subject:
    folder: Path
    alone: list  # the answers to PROMPTS, one at a time and with no prefix cache
    grown: list  # the same, to GROWING

    is_recurrent: bool

    def serve(self, *flags):
        return serve(self.folder, *FLAGS, *flags)


@pytest.fixture(scope="module", params=["glm4-moe", "gpt-oss", "gemma4-moe", "gemma4-e2b", "qwen3-next"])
def subject(request, tmp_path_factory):
    folder = decoders.write(tmp_path_factory.mktemp(request.param), decoders.random_model(request.param))
    with serve(folder, *FLAGS, "--no-enable-prefix-caching", "--threads", 1, "-sc", "None") as server:
        alone = [ask(server, [prompt])[0] for prompt in PROMPTS]
        grown = [ask(server, [prompt], **LONG_REPLY)[0] for prompt in GROWING]
    # A model that said the same everywhere would agree with anything.
    assert all(len(set(scores.decode.values())) >= 3 * NEW_TOKENS for scores in alone)
    return Subject(folder, alone, grown, request.param == "qwen3-next")


@pytest.mark.parametrize(
    "flags",
    [
        "--threads 3",
        "--max-num-batched-tokens 7 --threads 1",
        "--max-num-batched-tokens 129 --block-size 64",
        *(f"--tensor-parallel-size {ranks}" for ranks in (2, 3, 5, 8)),
        "--pipeline-parallel-size 3 --max-num-batched-tokens 48",
        "--tensor-parallel-size 2 --pipeline-parallel-size 2 --max-num-batched-tokens 48",
    ],
)
def test_in_a_batch_under_other_flags(subject, flags):
    with subject.serve(*flags.split()) as server:
        assert ask(server, PROMPTS) == subject.alone


def test_from_the_prefix_cache(subject):
    with subject.serve("--max-num-batched-tokens", 48) as server:
        computed = []
        for index in (0, 0, 0, 1, 1):
            before = server.get("/load")["computed_tokens"]
            (scores,) = ask(server, [PROMPTS[index]], prompt_logprobs=None)
            assert (scores.ids, scores.decode) == (subject.alone[index].ids, subject.alone[index].decode)
            computed.append(server.get("/load")["computed_tokens"] - before - (NEW_TOKENS - 1))
    # Each hit reaches the last whole block in common. A state is saved there once two prompts have shared it.
    again, parted = (340 - 320, 299) if subject.is_recurrent else (340 - 336, 299 - 288)
    assert computed == [340, again, 340 - 336, parted, 299 - 288]


@pytest.mark.parametrize("flag", ["--enable-prefix-caching", "--no-enable-prefix-caching", "-pp=2"])
def test_after_preemption(subject, flag):
    flags = [
        "--max-num-batched-tokens",
        32,
        "--max-num-seqs",
        len(GROWING),
        flag,
        "--num-gpu-blocks-override",
    ]
    fewest = bisect.bisect(
        range(128), False, 1, key=lambda n: plan(subject.folder, *FLAGS, *flags, n)["fits"]
    )
    with subject.serve(*flags, fewest) as server:
        assert ask(server, GROWING, **LONG_REPLY) == subject.grown
        assert server.get("/load")["preemptions"] > 0


@pytest.mark.parametrize("method", ["ngram", "draft_model"])
def test_with_speculation(subject, method, tmp_path):
    draft = subject.folder
    if subject.is_recurrent and method == "draft_model":
        draft = decoders.write(tmp_path, decoders.random_model("granite"))
    drafter = {"method": "ngram"} if method == "ngram" else {"model": str(draft), "quantization": "int4"}
    with subject.serve("-sc", json.dumps(drafter | {"num_speculative_tokens": 4}), "--threads", 1) as server:
        assert ask(server, GROWING, **LONG_REPLY) == subject.grown
        counts = scrape(server)
    assert 0 < counts["spec_decode_num_accepted_tokens_total"] < counts["spec_decode_num_draft_tokens_total"]

"""Turns with images or clips give the same bits however they are computed.

This also runs under the sanitizers, so it stays small.
"""

import dataclasses
from pathlib import Path

import pytest
from support import media_checkpoints as checkpoints
from support import media_oracle as oracle
from support.pictures import clip, picture
from support.server import serve

TILE, CROP = checkpoints.MLLAMA_TILE, checkpoints.IDEFICS3_CROP
# Three items of each family, and how many pieces they make in all.
ITEMS = {
    "llava": ([picture(seed, 50, 40) for seed in range(3)], 3),
    "mllama": ([picture(0, 2 * TILE, 2 * TILE), picture(1, TILE, TILE), picture(2, TILE, 3 * TILE)], 3),
    "idefics3": ([picture(0, 2 * CROP, CROP), picture(1, CROP, 2 * CROP), picture(2, 2 * CROP, CROP)], 9),
    "ultravox": ([clip(0, checkpoints.ULTRAVOX_PIECE + 5000), clip(1, 500), clip(2, 30_001)], 4),
}
SAMPLING = {"temperature": 0.9, "seed": 11, "presence_penalty": 0.3}
ROOMY = ["--mm-encoder-cache-pieces", 16]


@dataclasses.dataclass
class Subject:
    folder: Path
    turns: list
    pieces: int
    alone: list = None

    def serve(self, *flags):
        return serve(self.folder, *oracle.FLAGS, *flags)

    def ask_in_turn(self, server, **fields):
        return [oracle.ask(server, turn, **SAMPLING | fields) for turn in self.turns]


@pytest.fixture(scope="module", params=ITEMS)
def subject(request, media_checkpoint):
    """A checkpoint, and its answers on one rank, one at a time, with nothing cut up or reused."""
    (a, b, c), pieces = ITEMS[request.param]
    turns = [["Some words come first. ", a, " and ", b, "?"], ["Only words, and enough for a block."], [c, a]]
    subject = Subject(media_checkpoint(request.param), turns, pieces)
    subject.alone = []
    for turn in turns:
        with subject.serve("--max-num-batched-tokens", 512, "--no-enable-prefix-caching") as server:
            subject.alone.append(oracle.ask(server, turn, **SAMPLING))
    # A model that said the same everywhere would agree with anything.
    assert len({score for answer in subject.alone for at in answer.scores for score in at.values()}) > 50
    return subject


def assert_nothing_is_held(server):
    load = server.wait_for_load(running=0, waiting=0, blocks_used=0)
    assert load["media_held"] == 0
    return load


@pytest.mark.parametrize(
    "flags",
    [
        "--threads 3",
        "-tp 2",
        "-tp 3 --mm-encoder-tp-mode weights",
        "-tp 4",
        "-tp 2 --mm-encoder-tp-mode data",
        "-tp 3 --mm-encoder-tp-mode data",
        "-tp 4 --mm-encoder-tp-mode data",
        "--mm-encoder-devices cpu",
        "-tp 2 --mm-encoder-devices cpu",
        "-tp 3 --mm-encoder-devices cpu,cpu",
        "-tp 4 --mm-encoder-devices cpu,cpu --mm-encoder-tp-mode data",
        "-pp 2 --max-num-batched-tokens 24",
        "-pp 3 -tp 2 --max-num-batched-tokens 50",
        "-pp 2 -tp 2 --mm-encoder-tp-mode data",
        "-pp 2 --mm-encoder-devices cpu --max-num-batched-tokens 24",
        "--max-num-batched-tokens 9",
        "--max-num-batched-tokens 129 --block-size 64",
        "--no-enable-chunked-prefill --max-model-len 8192",
    ],
)
def test_in_one_batch_under_other_flags(subject, flags):
    with subject.serve(*flags.split()) as server:
        assert oracle.ask_in_one_batch(server, subject.turns, **SAMPLING) == subject.alone
        assert_nothing_is_held(server)


@pytest.mark.parametrize("types", ["--dtype bfloat16", "--dtype float16", "-q int4 --kv-cache-dtype fp8"])
def test_in_narrower_types(subject, types):
    flags = [subject.folder, *types.split(), "--max-num-seqs", oracle.SEATS, "--server-dev-mode"]
    with serve(*flags) as server:
        expected = subject.ask_in_turn(server)
    assert expected != subject.alone
    with serve(*flags, "-tp", 3, "--mm-encoder-devices", "cpu,cpu", "--max-num-batched-tokens", 21) as server:
        assert oracle.ask_in_one_batch(server, subject.turns, **SAMPLING) == expected


def test_from_the_encoder_cache(subject):
    with subject.serve(*ROOMY, "--no-enable-prefix-caching") as server:
        for _ in range(2):
            assert oracle.ask_in_one_batch(server, subject.turns, **SAMPLING) == subject.alone
            assert assert_nothing_is_held(server)["encoded_pieces"] == subject.pieces


@pytest.mark.parametrize("flags", ["", "-pp 2 --mm-encoder-devices cpu", "-tp 2 --mm-encoder-tp-mode data"])
def test_when_outputs_are_evicted(subject, flags):
    # The smallest cache has cross-attention pages for only two of the three images.
    smallest = ["--max-model-len", 512, "--num-gpu-blocks-override", 32, "--limit-mm-per-prompt", "image=2"]
    with subject.serve("--mm-encoder-cache-pieces", 1, *smallest, *flags.split()) as server:
        for _ in range(2):
            assert oracle.ask_together(server, subject.turns, **SAMPLING) == subject.alone
        assert assert_nothing_is_held(server)["encoded_pieces"] > subject.pieces


def test_from_the_prefix_cache(subject):
    unscored = [dataclasses.replace(answer, prompt_scores=[]) for answer in subject.alone]
    with subject.serve("--mm-encoder-cache-pieces", 1) as server:
        assert subject.ask_in_turn(server, score_prompt=False) == unscored
        again = subject.ask_in_turn(server, score_prompt=False)
        assert again == unscored
        assert all(answer.cached_tokens >= len(answer.prompt_ids) - oracle.BLOCK > 0 for answer in again)
        assert_nothing_is_held(server)


@pytest.mark.parametrize("flag", ["--enable-prefix-caching", "--no-enable-prefix-caching", "-pp=2"])
def test_after_preemption(subject, flag):
    fields = SAMPLING | {"n": 3, "max_tokens": 40, "score_prompt": False}
    with subject.serve() as server:
        expected = subject.ask_in_turn(server, **fields)
        assert server.get("/load")["preemptions"] == 0
    # Several choices of the first turn start, but there is no room for all that they generate.
    length = len(expected[0].prompt_ids)
    copies = 2 if flag == "--no-enable-prefix-caching" else 1
    blocks = copies * -(-length // oracle.BLOCK) + 3
    tight = ["--num-gpu-blocks-override", blocks, "--max-model-len", blocks * oracle.BLOCK]
    with subject.serve(*tight, *ROOMY, flag) as server:
        assert oracle.ask(server, subject.turns[0], **fields) == expected[0]
        assert server.get("/load")["preemptions"] > 0
        assert oracle.ask_together(server, subject.turns, **fields) == expected
        assert assert_nothing_is_held(server)["encoded_pieces"] == subject.pieces

"""A request gets the same bits however it is computed."""

import dataclasses
import functools

import pytest
from support import media_oracle as oracle
from support.pictures import picture

SAMPLING = {"temperature": 0.9, "seed": 11}
QUICK = ["llama"]
SLOW = [
    "llava",
    "ultravox",
    "mllama",
    "phi3-small",
    "mistral",
    "gpt-oss",
    "gemma4-e2b-images",
    "gemma3-images",
    "qwen3-vl-images",
    "qwen2.5-vl-images",
    "qwen3.5-images",
    "qwen3.5",
]
every_family = pytest.mark.parametrize(
    "family", [*QUICK, *(pytest.param(family, marks=pytest.mark.slow) for family in SLOW)]
)


def one_by_one(server, subject, **fields):
    return [oracle.ask(server, turn, **SAMPLING | fields) for turn in subject.turns]


@pytest.fixture(scope="module")
def alone(bank, subject_of):
    """Gives a family's answers on one rank, one at a time, with nothing cut up, reused or captured."""

    @functools.cache
    def answers_of(family):
        subject = subject_of(family)
        with subject.serve(bank, "--enforce-eager", "--no-enable-prefix-caching") as server:
            answers = one_by_one(server, subject)
        # A model that said the same everywhere would agree with anything.
        assert len({score for answer in answers for at in answer.scores for score in at.values()}) > 50
        return answers

    return answers_of


def test_replicas(bank, subject_of, alone):
    assert_batch_is_as_alone(bank, subject_of(QUICK[0]), alone(QUICK[0]), "", {"tp": 2, "dp": 2})


def assert_batch_is_as_alone(bank, subject, expected, flags, ranks):
    with subject.serve(bank, *flags.split(), **ranks) as server:
        assert oracle.ask_in_one_batch(server, subject.turns, **SAMPLING) == expected
        assert server.wait_for_load(running=0, waiting=0, blocks_used=0).get("media_held", 0) == 0


@every_family
@pytest.mark.parametrize(
    ("flags", "ranks"),
    [
        ("", {}),
        ("--max-num-batched-tokens 9", {}),
        ("--max-num-batched-tokens 129 --block-size 64 --enforce-eager", {"tp": 3}),
        ("--max-num-batched-tokens 50", {"tp": 2, "pp": 2}),
    ],
    ids=["graphs", "small-chunks", "eager-on-3-ranks", "stages"],
)
def test_in_one_batch(bank, subject_of, alone, family, flags, ranks):
    assert_batch_is_as_alone(bank, subject_of(family), alone(family), flags, ranks)


@pytest.mark.parametrize(
    "family",
    [
        "llava",
        *(
            pytest.param(family, marks=pytest.mark.slow)
            for family in ["ultravox", "mllama", "qwen3-vl-images"]
        ),
    ],
)
@pytest.mark.parametrize(
    ("flags", "ranks"),
    [("--mm-encoder-tp-mode data", {"tp": 2}), ("--max-num-batched-tokens 24", {"tp": 2, "encoders": 1})],
    ids=["replicated", "apart"],
)
def test_wherever_the_encoder_is(bank, subject_of, alone, family, flags, ranks):
    assert_batch_is_as_alone(bank, subject_of(family), alone(family), flags, ranks)


@every_family
def test_from_the_prefix_cache(bank, subject_of, alone, family):
    subject = subject_of(family)
    unscored = [dataclasses.replace(answer, prompt_scores=[]) for answer in alone(family)]
    with subject.serve(bank) as server:
        assert one_by_one(server, subject, score_prompt=False) == unscored
        again = one_by_one(server, subject, score_prompt=False)
    assert again == unscored
    # A recurrent state is first saved a little before its prompt's end.
    assert (
        again[0].cached_tokens
        >= len(again[0].prompt_ids) - oracle.BLOCK * (2 if family == "qwen3.5" else 1)
        > 0
    )


def test_two_images_of_any_shape_in_one_pass(bank, subject_of):
    """Their patches have rotary positions of their own, and are pooled."""
    subject = subject_of("gemma4-images")
    turn = [subject.turns[0][1], subject.turns[2][0], "Compare."]
    answers = []
    for tokens, pieces in [(512, 1), (2600, 2)]:
        with subject.serve(bank, "--max-num-batched-tokens", tokens, "--enforce-eager") as server:
            assert server.get("/plan")["media"]["pieces_per_pass"] == pieces
            answers.append(oracle.ask(server, turn, **SAMPLING))
    assert answers[0] == answers[1]


def test_when_windows_give_their_blocks_back(bank, subject_of):
    """Block tables then begin later than a sequence does, and blocks pass between cache groups."""
    subject = subject_of("gemma2")
    turn = [subject.turns[0][0] * 3]
    with subject.serve(bank, "--max-num-batched-tokens", 1024) as server:
        expected = oracle.ask(server, turn, **SAMPLING)
    whole = -(-len(expected.prompt_ids) // oracle.BLOCK)
    flags = ["--max-model-len", len(expected.prompt_ids) + 32, "--max-num-batched-tokens", 20]
    # Each of the three groups would take `whole` blocks, if it kept them all.
    with subject.serve(bank, *flags, "--num-gpu-blocks-override", 3 * whole - 8) as server:
        assert oracle.ask(server, turn, **SAMPLING) == expected


@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
def test_after_preemption(bank, subject_of, family):
    subject = subject_of(family)
    fields = SAMPLING | {"n": 3, "max_tokens": 45, "ignore_eos": True, "score_prompt": False}
    with subject.serve(bank) as server:
        expected = oracle.ask(server, subject.turns[2], **fields)
        assert server.get("/load")["preemptions"] == 0
    with subject.serve(bank, "--num-gpu-blocks-override", 6, "--max-model-len", 64) as server:
        assert oracle.ask(server, subject.turns[2], **fields) == expected
        assert server.get("/load")["preemptions"] > 0


@pytest.mark.parametrize(
    "family", ["qwen3-vl-images", pytest.param("qwen3.5-images", marks=pytest.mark.slow)]
)
def test_rotary_positions_after_an_image_hold_through_preemption_and_drafts(bank, subject_of, family):
    subject = subject_of(family)
    oracle.assert_same_after_preemption_and_drafts(
        functools.partial(subject.serve, bank), [picture(0, 20, 12)]
    )

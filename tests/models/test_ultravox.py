"""Ultravox against a reference in PyTorch, through HTTP."""

import pytest
import torch
from support import media_checkpoints as checkpoints
from support import media_oracle as oracle
from support.hub import MockHub
from support.pictures import SAMPLE_RATE, clip
from support.server import serve
from support.ultravox import UltravoxReference, mel_frames

FAMILY = "ultravox"
PIECE = checkpoints.ULTRAVOX_PIECE
A, B = clip(0, 16_000), clip(1, 23_456)
OPENING = "Before any sound there are enough words to fill some blocks of the cache. "
TWO_CLIPS = [A, B, "Is <|audio|> louder than <|audio|>?"]


@pytest.fixture(scope="module")
def reference(folder):
    return UltravoxReference(folder)


@torch.no_grad()
def test_the_reference_encodes_a_whole_piece_as_whisper_does(reference):
    mel = mel_frames(clip(0, PIECE))
    torch.testing.assert_close(reference.encode(mel), reference.whisper(mel[None]).last_hidden_state[0])


@pytest.mark.parametrize(
    ("samples", "tokens"),
    [
        (1, 1),
        (480, 1),
        (2560, 1),
        (2561, 2),
        (16_000, 7),
        (45_001, 18),
        (PIECE, 20),
        (PIECE + 1, 21),
        (2 * PIECE + 7777, 44),
    ],
)
def test_clips_of_any_length(reference, server, samples, tokens):
    turn = [clip(samples, samples), "Hear <|audio|> now"]
    answer = oracle.ask(server, turn)
    oracle.assert_agrees(reference, turn, answer)
    assert answer.prompt_ids.count(reference.filler) == tokens


def test_a_quiet_piece_is_floored_by_the_loudest_of_the_whole_clip(reference, server):
    sound = clip(2, PIECE + 16_000)
    sound[PIECE - 400 :] //= 4000
    turn = [sound, "<|audio|>"]
    oracle.assert_agrees(reference, turn, oracle.ask(server, turn))


def test_45_seconds_in_pieces_of_30(tmp_path):
    folder = checkpoints.write_ultravox(tmp_path, piece_samples=30 * SAMPLE_RATE)
    reference, turn = UltravoxReference(folder), [clip(3, 45 * SAMPLE_RATE), "<|audio|> Sum it up."]
    with serve(folder, *oracle.FLAGS) as server:
        answer = oracle.ask(server, turn)
    oracle.assert_agrees(reference, turn, answer)
    assert answer.prompt_ids.count(reference.filler) == 188 + 94


@pytest.mark.parametrize(
    "text", ["<|audio|><|audio|>", "Is <|reserved_special_token_0|> louder than <|audio|>?"]
)
def test_the_order_of_two_clips_matters(reference, server, text):
    oracle.assert_differ(reference, [A, B, text], [B, A, text])
    for turn in ([A, B, text], [B, A, text]):
        oracle.assert_agrees(reference, turn, oracle.ask(server, turn))


def test_batch_with_text_only_requests(reference, server):
    oracle.assert_batch_agrees(reference, server, [["Hello"], TWO_CLIPS, [OPENING], [B, "<|audio|>"]])


def test_changing_the_second_clip_keeps_the_text_in_the_cache(reference, server):
    turn, other = ([A, clip(seed, 40_000), OPENING + "<|audio|> then <|audio|>"] for seed in (4, 5))
    assert oracle.assert_cache_tells_apart(reference, server, turn, other) >= 2 * oracle.BLOCK


def test_the_later_projector(tmp_path):
    folder = checkpoints.write_ultravox(tmp_path, ln_mid=True)
    with serve(folder, *oracle.FLAGS) as server:
        oracle.assert_agrees(UltravoxReference(folder), TWO_CLIPS, oracle.ask(server, TWO_CLIPS))


def test_weights_in_three_folders(tmp_path, server):
    ids = {"text_model_id": tmp_path / "llama", "audio_model_id": tmp_path / "whisper"}
    with serve(checkpoints.write_ultravox(tmp_path / "ultravox", **ids), *oracle.FLAGS) as linked:
        assert oracle.ask(linked, TWO_CLIPS) == oracle.ask(server, TWO_CLIPS)


@pytest.mark.parametrize(
    "ids",
    [
        {"text_model_id": "acme/llama", "audio_model_id": "acme/whisper"},
        {"text_model_id": "acme/llama"},
        {"audio_model_id": "acme/whisper"},
    ],
    ids=["both", "text", "audio"],
)
def test_weights_in_repositories_that_the_checkpoint_names(tmp_path, server, ids):
    checkpoints.write_ultravox(tmp_path / "models" / "ultravox", **ids)
    with MockHub() as hub:
        for part in (tmp_path / "models").iterdir():
            hub.publish(f"acme/{part.name}", {file.name: file.read_bytes() for file in part.iterdir()})
        # The server also inherits this process's variables, so those that choose a cache or a proxy are set.
        own = {"HF_HOME": tmp_path, "HF_HUB_CACHE": tmp_path / "hub", "HF_HUB_OFFLINE": 0, "no_proxy": "*"}
        with serve("acme/ultravox", *oracle.FLAGS, env=hub.environment(tmp_path, **own)) as linked:
            assert oracle.ask(linked, TWO_CLIPS) == oracle.ask(server, TWO_CLIPS)
        assert hub.downloads().count("model.safetensors") == 1 + len(ids)


def test_the_checkpoints_own_weights_come_before_those_that_it_names(tmp_path, folder, server):
    ids = {"text_model_id": str(tmp_path / "llama"), "audio_model_id": str(tmp_path / "whisper")}
    checkpoints.write_ultravox(tmp_path / "unused", **ids)
    # Other weights under the same names.
    for part, (one, other) in {"llama": ("k_proj", "v_proj"), "whisper": ("q_proj", "v_proj")}.items():
        swap = {one: other, other: one}
        checkpoints.copy_with(
            (tmp_path / part).rename(tmp_path / f"true-{part}"),
            tmp_path / part,
            lambda name, swap=swap: ".".join(swap.get(word, word) for word in name.split(".")),
        )
    with serve(checkpoints.copy_with(folder, tmp_path / "whole", **ids), *oracle.FLAGS) as whole:
        assert oracle.ask(whole, TWO_CLIPS) == oracle.ask(server, TWO_CLIPS)

"""Llama 3.2 Vision against transformers, set up to compute what Meta's code does."""

import pytest
import torch
import transformers
from support import media_checkpoints as checkpoints
from support import media_oracle as oracle
from support.pictures import picture
from support.server import serve

FAMILY = "mllama"
TILE = checkpoints.MLLAMA_TILE
GRIDS = [(1, 1), (1, 2), (1, 3), (1, 4), (2, 1), (2, 2), (3, 1), (4, 1)]


def tiled(seed, rows, columns):
    return picture(seed, columns * TILE, rows * TILE)


A, B, C = tiled(0, 1, 2), tiled(1, 2, 2), tiled(2, 1, 1)
OPENING = "Before any picture there are enough words to fill some blocks of the cache. "
TURNS = {
    "only an image": [B],
    "text before the image": [OPENING, A, "What is it?"],
    "two images": ["Is ", A, " older than ", B, "?"],
    "adjacent images": [C, A, "Count them."],
    "adjacent images between others": ["One ", B, " two ", C, A, " three ", tiled(3, 3, 1), "!"],
    "adjacent images at the end": [B, OPENING, A, C],
    "the same image twice": [A, " and ", A, "?"],
    "padded but not resized": [picture(4, 2 * TILE, TILE + 7), "And this?"],
    "text past an attention segment": [OPENING * 2, C, OPENING * 2, B, "?"],
    "no image": [OPENING],
}
TWO_IMAGES = TURNS["two images"]


@pytest.mark.parametrize(("rows", "columns"), GRIDS)
def test_every_grid_of_tiles(reference, server, rows, columns):
    turn = [tiled(9, rows, columns), "What is it?"]
    assert reference.inputs(turn)["aspect_ratio_ids"].item() == 1 + GRIDS.index((rows, columns))
    oracle.assert_agrees(reference, turn, oracle.ask(server, turn))


@pytest.mark.parametrize("name", TURNS)
def test_agrees_with_transformers(reference, server, name):
    oracle.assert_agrees(reference, TURNS[name], oracle.ask(server, TURNS[name]))


def test_text_only_requests_skip_cross_attention_in_a_mixed_batch(reference, server):
    oracle.assert_batch_agrees(reference, server, [["Hello"], TWO_IMAGES, [OPENING], [C, "Why?"]])


def test_text_before_the_first_image_sees_none_and_is_cached_for_all(reference, server):
    words = "These words open all requests, and only some of them go on to a picture. "
    turns = [[words, A], [words], [words, B]]
    first, *others = answers = [oracle.ask(server, turn, score_prompt=False) for turn in turns]
    for turn, answer in zip(turns, answers, strict=True):
        oracle.assert_agrees(reference, turn, answer)
    assert first.cached_tokens == 0 and all(answer.cached_tokens >= oracle.BLOCK for answer in others)
    first_blocks = [oracle.ask(server, turn).prompt_scores[: oracle.BLOCK] for turn in turns]
    assert first_blocks[0] == first_blocks[1] == first_blocks[2]


def test_the_cache_tells_later_images_apart(reference, server):
    turn, other = ([OPENING, B, " then ", tiled(seed, 1, 2), "Compare."] for seed in (5, 6))
    assert oracle.assert_cache_tells_apart(reference, server, turn, other) >= oracle.BLOCK


def test_transformers_as_it_comes_is_far_off(folder, reference):
    as_it_comes = transformers.AutoModelForImageTextToText.from_pretrained(folder).eval()
    for turn in ([B], [OPENING, B]):
        with torch.no_grad():
            theirs = as_it_comes(**reference.inputs(turn)).logits[0].log_softmax(-1)
        assert (theirs - reference.logprobs(turn, []))[-1].abs().mean() > 10 * oracle.TOLERANCE


def test_the_image_token_has_no_logit(reference, server):
    answer = oracle.ask(server, TWO_IMAGES)
    image_token = reference.model.config.image_token_id
    assert image_token == reference.model.lm_head.out_features
    scores = answer.prompt_scores[answer.prompt_ids.index(image_token) - 1]
    assert scores[image_token] == oracle.MINUS_INFINITY


def test_penalties_pass_over_the_image_token(reference, server):
    answer = oracle.ask(server, TWO_IMAGES, max_tokens=20, repetition_penalty=5, frequency_penalty=0.5)
    oracle.assert_agrees(reference, TWO_IMAGES, answer, greedy=False)
    rows = reference.logits(TWO_IMAGES, answer.ids)[len(answer.prompt_ids) - 1 : -1]
    assert answer.ids != rows.argmax(-1).tolist()
    for index, logits in enumerate(rows):
        output = answer.ids[:index]
        seen = [token for token in {*answer.prompt_ids, *output} if token < len(logits)]
        logits[seen] = torch.where(logits[seen] > 0, logits[seen] / 5, logits[seen] * 5)
        logits -= 0.5 * torch.tensor(output, dtype=torch.long).bincount(minlength=len(logits))
        assert answer.ids[index] == logits.argmax()


@pytest.mark.parametrize(
    "changes",
    [
        {"intermediate_layers_indices": [1, 2, 3], "patch_size": 6},
        {"hidden_size": 160, "attention_heads": 2, "patch_size": 3},
    ],
    ids=["snapshot of the last layer", "heads of 80"],
)
def test_other_configurations(tmp_path, changes):
    folder = checkpoints.write_mllama(tmp_path, **changes)
    with serve(folder, *oracle.FLAGS) as server:
        oracle.assert_agrees(oracle.VisionReference(folder), TWO_IMAGES, oracle.ask(server, TWO_IMAGES))


def test_the_nested_spelling_of_tensor_names(tmp_path, folder, server):
    prefixes = {"language_model.model.": "model.language_model.", "language_model.": "", "": "model."}
    with serve(checkpoints.copy_with(folder, tmp_path, checkpoints.respell(prefixes)), *oracle.FLAGS) as copy:
        assert oracle.ask(copy, TWO_IMAGES) == oracle.ask(server, TWO_IMAGES)

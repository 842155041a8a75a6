"""LLaVA against transformers, through HTTP."""

import pytest
from support import media_checkpoints as checkpoints
from support import media_oracle as oracle
from support.pictures import picture
from support.server import serve

FAMILY = "llava"
SIDE = checkpoints.LLAVA_SIDE
A, B, C = (picture(seed, SIDE, SIDE) for seed in range(3))
OPENING = "Before any picture there are enough words to fill some blocks of the cache. "
TURNS = {
    "one image": [A, "What is it?"],
    "only an image": [B],
    "text before the image": [OPENING, A],
    "two images": ["Is ", A, " older than ", B, "?"],
    "adjacent images": [C, A, B, "Count them."],
    "the same image twice": [A, " and ", A],
    "cropped but not resized": [picture(3, SIDE + 15, SIDE), "And this?"],
    "no image": [OPENING],
}
TWO_IMAGES = TURNS["two images"]


def ask_once(folder, turn, *flags):
    with serve(folder, *oracle.FLAGS, *flags) as server:
        return oracle.ask(server, turn)


@pytest.mark.parametrize("name", TURNS)
def test_agrees_with_transformers(reference, server, name):
    oracle.assert_agrees(reference, TURNS[name], oracle.ask(server, TURNS[name]))


def test_batch_with_text_only_requests(reference, server):
    oracle.assert_batch_agrees(reference, server, [["Hello"], TWO_IMAGES, [OPENING], [C, "Why?"]])


def test_changing_the_second_image_keeps_only_the_blocks_before_it(reference, server):
    turn, other = ([OPENING, B, " then ", second, "Compare."] for second in (A, C))
    ids = reference.prompt_ids(turn)
    places = [i for i, token in enumerate(ids) if token == reference.model.config.image_token_id]
    second_start = places[checkpoints.LLAVA_TOKENS]
    cached = oracle.assert_cache_tells_apart(reference, server, turn, other)
    assert cached == second_start - second_start % oracle.BLOCK


def test_a_generated_placeholder_is_an_ordinary_token(reference, server):
    placeholder = reference.model.config.image_token_id
    answer = oracle.ask(server, [A], logit_bias={placeholder: 100})
    assert set(answer.ids) == {placeholder}
    oracle.assert_agrees(reference, [A], answer, greedy=False)


@pytest.mark.parametrize(
    "changes",
    [
        {"vision_feature_layer": -1},
        {"vision_feature_layer": 0},
        {"vision_feature_layer": 1, "vision_feature_select_strategy": "full"},
        {"multimodal_projector_bias": False, "projector_hidden_act": "silu"},
        {"tie_word_embeddings": True},
    ],
    ids=str,
)
def test_other_configurations(tmp_path, changes):
    folder = checkpoints.write_llava(tmp_path, **changes)
    oracle.assert_agrees(oracle.VisionReference(folder), TWO_IMAGES, ask_once(folder, TWO_IMAGES))


@pytest.mark.parametrize("level", ["", "vision_model."])
@pytest.mark.parametrize("spelling", ["hub", "nested"])
def test_spellings_of_tensor_names(tmp_path, folder, server, spelling, level):
    prefixes = {
        "hub": {"vision_tower.": f"vision_tower.{level}", "": ""},
        "nested": {
            "language_model.model.": "model.language_model.",
            "language_model.": "",
            "vision_tower.": f"model.vision_tower.{level}",
            "": "model.",
        },
    }[spelling]
    copy = checkpoints.copy_with(folder, tmp_path, checkpoints.respell(prefixes))
    assert ask_once(copy, TWO_IMAGES) == oracle.ask(server, TWO_IMAGES)


def test_text_is_served_without_the_encoder(tmp_path, folder, server):
    copy = checkpoints.copy_with(folder, tmp_path, lambda name: name if "language_model" in name else None)
    assert ask_once(copy, [OPENING], "--limit-mm-per-prompt", "image=0") == oracle.ask(server, [OPENING])

"""Idefics3 against transformers, through HTTP: a small random checkpoint, and SmolVLM."""

import pytest
from PIL import Image, ImageDraw
from support import media_checkpoints as checkpoints
from support import media_oracle as oracle
from support import models
from support.pictures import picture
from support.server import serve

FAMILY = "idefics3"
CROP = checkpoints.IDEFICS3_CROP
A, B, C = picture(0, 2 * CROP, 2 * CROP), picture(1, 2 * CROP, CROP), picture(2, CROP, 2 * CROP)
OPENING = "Before any picture there are enough words to fill some blocks of the cache. "
TURNS = {
    "four crops": [A, "What is it?"],
    "a row of crops": [OPENING, B],
    "a column of crops": [C],
    "two images": ["Is ", A, " older than ", B, "?"],
    "adjacent images": [C, B, "Count them."],
    "no image": [OPENING],
}


@pytest.mark.parametrize("name", TURNS)
def test_agrees_with_transformers(reference, server, name):
    oracle.assert_agrees(reference, TURNS[name], oracle.ask(server, TURNS[name]))


def test_batch_with_text_only_requests(reference, server):
    oracle.assert_batch_agrees(reference, server, [["Hello"], TURNS["two images"], [OPENING], [C, "Why?"]])


def test_changing_the_second_image_keeps_the_first_in_the_cache(reference, server):
    turn, other = ([B, " then ", picture(seed, CROP, 2 * CROP), "Compare."] for seed in (3, 4))
    assert oracle.assert_cache_tells_apart(reference, server, turn, other) >= 3 * checkpoints.IDEFICS3_TOKENS


@pytest.mark.parametrize(
    "arguments", [{"do_image_splitting": False}, {"size": {"longest_edge": 3 * CROP}}], ids=str
)
def test_processor_arguments(folder, reference, server, arguments):
    changed = oracle.VisionReference(folder, **arguments)
    assert changed.prompt_ids([A]) != reference.prompt_ids([A])
    oracle.assert_agrees(changed, [A], oracle.ask(server, [A], mm_processor_kwargs=arguments))


@pytest.mark.slow
def test_smolvlm_names_a_drawn_shape_as_transformers_does():
    folder = models.download(models.VISION_MODEL)
    drawing = Image.new("RGB", (1024, 512), "white")
    ImageDraw.Draw(drawing).ellipse((330, 76, 690, 436), fill="red")
    turn = [drawing, "What colour and shape is this?"]
    # Two crops and the whole, where the default would make nine pieces.
    arguments = {"size": {"longest_edge": 1024}}
    with serve(folder, *oracle.FLAGS, "--generation-config", "vllm") as server:
        answer = oracle.ask(server, turn, max_tokens=12, mm_processor_kwargs=arguments)
    reference = oracle.VisionReference(folder, **arguments)
    oracle.assert_agrees(reference, turn, answer)
    assert "red" in reference.processor.decode(answer.ids).lower()

"""Gemma 3 and Gemma 4 with images, against transformers, through HTTP."""

import dataclasses
import subprocess

import pytest
from support import gemma_checkpoints as checkpoints
from support import media_oracle as oracle
from support.paths import probe
from support.pictures import picture
from support.server import serve

WIDE, TALL, STRIP = picture(0, 90, 37), picture(1, 23, 71), picture(2, 300, 2)
OPENING = "Before any picture there are enough words to fill some blocks of the cache.\n"
TURNS = {
    "wide": [WIDE, "What is it?"],
    "tall": [OPENING, TALL],
    "two images": ["Is ", WIDE, "\n" + OPENING, TALL, "?"],
    "adjacent images": [TALL, STRIP, "Count them."],
    "no image": [OPENING * 2],
}


@pytest.fixture(scope="module", params=checkpoints.WRITERS)
def folder(request, tmp_path_factory):
    return checkpoints.WRITERS[request.param](tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def alone(server):
    return [oracle.ask(server, turn) for turn in TURNS.values()]


def test_agrees_with_transformers(reference, alone):
    for turn, answer in zip(TURNS.values(), alone, strict=True):
        oracle.assert_agrees(reference, turn, answer)


@pytest.mark.parametrize(
    "flags", ["-tp 3", "-pp 2", "--max-num-batched-tokens 24", "-tp 2 --mm-encoder-tp-mode data"]
)
def test_same_bits_in_one_batch_under_other_flags(folder, alone, flags):
    with serve(folder, *oracle.FLAGS, *flags.split()) as server:
        assert oracle.ask_in_one_batch(server, list(TURNS.values())) == alone


def test_same_bits_from_the_prefix_cache(server, alone):
    for turn, expected in zip(TURNS.values(), alone, strict=True):
        answer = oracle.ask(server, turn, score_prompt=False)
        assert answer == dataclasses.replace(expected, prompt_scores=[])
        assert answer.cached_tokens > 0


def test_changing_the_second_image_keeps_the_first_in_the_cache(reference, server):
    turn, other = ([WIDE, OPENING, picture(seed, 40, 40), "Compare."] for seed in (3, 4))
    assert oracle.assert_cache_tells_apart(reference, server, turn, other) > checkpoints.GEMMA3_TOKENS


def test_processor_arguments(folder, reference, server):
    arguments = {"max_soft_tokens": 2 * checkpoints.GEMMA4_TOKENS}
    if reference.model.config.model_type == "gemma3":
        arguments = {"resample": 3}
    changed = oracle.VisionReference(folder, **arguments)
    oracle.assert_agrees(changed, [TALL], oracle.ask(server, [TALL], mm_processor_kwargs=arguments))


def test_prompt_given_as_ids_is_placed_like_its_text(folder, reference, tmp_path):
    images = [WIDE, TALL, WIDE]
    files = [tmp_path / f"{index}.png" for index in range(len(images))]
    for image, file in zip(images, files, strict=True):
        image.save(file)
    # Gemma 3's own line breaks join those of the prompt, and those of the next image.
    marker = reference.processor.image_token
    text = f"a\n{marker}{marker}\nb{marker}"
    printed = subprocess.check_output([probe("media_prompt_probe"), folder, text, *files], text=True)
    from_text, from_ids, from_expanded = printed.splitlines()
    assert from_text == from_ids == from_expanded
    expected = reference.processor(images=[images], text=[text], add_special_tokens=False)["input_ids"][0]
    assert list(map(int, from_text.split("|")[0].split())) == list(expected)


def test_markers_must_match_the_images(reference, server):
    marker = reference.processor.image_token
    error = server.http.post("/v1/completions", json={"prompt": "a" + checkpoints.SOFT}).json()["error"]
    assert f"has 1 of the placeholder {checkpoints.SOFT}" in error["message"]
    # In a message, a marker beyond the number of images is text.
    typed = oracle.ask(server, [WIDE, f"What is {marker}?"]).prompt_ids
    assert typed.count(reference.processor.tokenizer.boi_token_id) == 1

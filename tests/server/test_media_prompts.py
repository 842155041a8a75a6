"""Where each family's placeholders end up in the prompt."""

import base64
import json
import subprocess

import pytest
from support import dummy_media
from support.dummy_media import (
    CHAT,
    IMAGE_TOKENS,
    PIECE_SAMPLES,
    chat,
    refusal,
    scores,
    serve_dummy,
    url_part,
)
from support.paths import BUILD
from support.pictures import clip, data_url, picture

IMAGE = url_part(data_url(picture(0, 64, 64)))
OTHER = url_part(data_url(picture(1, 64, 20)))
RUN = "<image>" * IMAGE_TOKENS
FENCE = "<fake_token_around_image>"
RESERVED = "<|reserved_special_token_0|>"


def family_fixture(family):
    @pytest.fixture(scope="module", name=family)
    def fixture(tmp_path_factory):
        with serve_dummy(family, tmp_path_factory.mktemp(family)) as server:
            yield server

    return fixture


_llava, _mllama, _idefics3, _ultravox = map(family_fixture, ["llava", "mllama", "idefics3", "ultravox"])


def ids_of(server, text):
    return server.tokenizer.encode(text, add_special_tokens=False).ids


def prompt_of(server, *parts, **fields):
    """The ids that the model is given, which /tokenize must report too."""
    body = chat(*parts, return_token_ids=True, **fields)
    reply = server.post(CHAT, **body)
    assert reply["prompt_token_ids"] == server.post("/tokenize", **body)["tokens"]
    assert reply["usage"]["prompt_tokens"] == len(reply["prompt_token_ids"])
    return reply["prompt_token_ids"]


def test_llava_expands_each_image_in_place_after_the_tokenizers_start_token(llava):
    bare = ids_of(llava, f"hello{RUN}world{RUN}")
    assert prompt_of(llava, "hello", IMAGE, "world", OTHER) == ids_of(llava, "<s>") + bare
    assert prompt_of(llava, "hello", IMAGE, "world", OTHER, add_special_tokens=False) == bare


def test_llava_takes_placeholders_that_are_already_expanded(tmp_path):
    with serve_dummy("llava", tmp_path, "--chat-template", dummy_media.STRING_TEMPLATE) as server:
        assert scores(server, IMAGE, RUN + "hello") == scores(server, IMAGE, "<image>hello")
        assert "of the placeholder <image>" in refusal(server, IMAGE, RUN + "<image>hello")


@pytest.mark.parametrize(
    ("family", "placeholder"), [("llava", "<image>"), ("mllama", "<|image|>"), ("idefics3", "<image>")]
)
def test_a_typed_placeholder_without_an_image_is_text(request, family, placeholder):
    server = request.getfixturevalue(family)
    (token,) = ids_of(server, placeholder)
    question = f"What does the {placeholder} tag do?"
    assert token not in prompt_of(server, question)
    assert question in server.post("/detokenize", tokens=prompt_of(server, question))["prompt"]
    assert prompt_of(server, IMAGE, question).count(token) == prompt_of(server, IMAGE).count(token)


def test_string_template_gets_the_missing_placeholders_first(tmp_path):
    with serve_dummy("llava", tmp_path, "--chat-template", dummy_media.STRING_TEMPLATE) as server:
        assert prompt_of(server, "a", IMAGE, "b", OTHER) == ids_of(server, f"<s>[{RUN}\n{RUN}\na\nb]")
        assert prompt_of(server, IMAGE, OTHER, "a<image>b") == ids_of(server, f"<s>[{RUN}\na{RUN}b]")


def test_template_that_prints_the_system_message_gets_a_string(tmp_path):
    template = dummy_media.parts_template("<|image|>", "<s>{{ messages[0].content | trim }}")
    template = template.replace("in messages %}", "in messages[1:] %}")
    messages = [{"role": "system", "content": "hello"}, {"role": "user", "content": "world"}]
    with serve_dummy("mllama", tmp_path, "--chat-template", template) as server:
        assert server.post("/tokenize", messages=messages)["tokens"] == ids_of(server, "<s>helloworld")


@pytest.mark.parametrize("add_special_tokens", [None, False, True])
def test_mllama_has_one_start_token_after_leading_images(mllama, add_special_tokens):
    for parts, text in [
        ([IMAGE, OTHER, "hello"], "<|image|><|image|><s>hello"),
        (["hello", IMAGE], "<s>hello<|image|>"),
    ]:
        assert prompt_of(mllama, *parts, add_special_tokens=add_special_tokens) == ids_of(mllama, text)


def test_mllama_image_token_has_no_logit_and_needs_an_image(mllama):
    [token] = ids_of(mllama, "<|image|>")
    reply = mllama.post(CHAT, **chat("hello", IMAGE, "world", prompt_logprobs=1, repetition_penalty=1.5))
    [entry] = [place[str(token)] for place in reply["prompt_logprobs"][1:] if str(token) in place]
    assert (entry["logprob"], entry["decoded_token"]) == (-9999, "<|image|>")
    assert mllama.post("/detokenize", tokens=[token])["prompt"] == "<|image|>"
    for prompt in ["<|image|>hello", [7, token]]:
        error = mllama.http.post("/v1/completions", json={"prompt": prompt}).json()["error"]
        assert error["param"] == "prompt" and "image items is 0" in error["message"]


def test_idefics3_writes_its_grid(idefics3):
    def row(number):
        return "".join(f"{FENCE}<row_{number}_col_{column}>{RUN}" for column in (1, 2)) + "\n"

    whole = f"{FENCE}<global-img>{RUN}{FENCE}"
    expected = f"<s>a{row(1)}{row(2)}\n{whole}b{row(1)}\n{whole}"
    assert prompt_of(idefics3, "a", IMAGE, "b", OTHER) == ids_of(idefics3, expected)
    unsplit = prompt_of(idefics3, IMAGE, mm_processor_kwargs={"do_image_splitting": False})
    assert unsplit == ids_of(idefics3, f"<s>{whole}")


def test_processor_settings_from_the_flag_and_the_request(tmp_path):
    def pieces(**fields):
        return prompt_of(server, IMAGE, **fields).count(ids_of(server, "<image>")[0]) // IMAGE_TOKENS

    with serve_dummy(
        "idefics3", tmp_path, "--mm-processor-kwargs", '{"do_image_splitting": false}'
    ) as server:
        assert (pieces(), pieces(mm_processor_kwargs={"do_image_splitting": True})) == (1, 5)
        assert "num_crops" in refusal(server, IMAGE, mm_processor_kwargs={"num_crops": 4})
        assert "mm_processor_kwargs" in refusal(server, IMAGE, mm_processor_kwargs=[1])


def test_ultravox_takes_both_placeholders_and_joins_a_long_clips_pieces(ultravox):
    short, long = (url_part(data_url(clip(0, size)), "audio_url") for size in (16_000, PIECE_SAMPLES + 2560))
    filler = ids_of(ultravox, RESERVED)
    before, between, after = (ids_of(ultravox, text) for text in ("<s>[a", "b", "c]"))
    expected = before + filler * 7 + between + filler * 21 + after
    assert prompt_of(ultravox, short, long, f"a<|audio|>b{RESERVED}c") == expected
    assert prompt_of(ultravox, short) == ids_of(ultravox, "<s>[") + filler * 7 + ids_of(ultravox, "]")
    assert prompt_of(ultravox, short, f"<|audio|> {RESERVED}").count(*filler) == 7


def test_truncation_keeps_media_whole_or_refuses(llava):
    kept = IMAGE_TOKENS + len(ids_of(llava, "<image>world")) - 1
    truncated = scores(llava, "hello", IMAGE, "world", truncate_prompt_tokens=kept)
    assert truncated == scores(llava, IMAGE, "world", add_special_tokens=False)
    assert f"needs the last {kept}" in refusal(
        llava, "hello", IMAGE, "world", truncate_prompt_tokens=kept - 1
    )


def test_end_id_is_found_in_text_config(llava):
    [choice] = llava.complete([7], logit_bias={5: 100}, temperature=0, return_token_ids=True)["choices"]
    assert (choice["token_ids"], choice["finish_reason"]) == ([5], "stop")


def test_end_ids_are_found_in_a_linked_model(tmp_path):
    llama = tmp_path / "llama"
    dummy_media.write("ultravox", llama)
    text = json.loads((llama / "config.json").read_text())["text_config"]
    (llama / "config.json").write_text(json.dumps(text))
    (llama / "generation_config.json").write_text(json.dumps({"eos_token_id": [8, 9]}))
    with serve_dummy("ultravox", tmp_path / "model", changes={"text_model_id": str(llama)}) as server:
        assert server.complete([7], logit_bias={9: 100})["usage"]["completion_tokens"] == 1


@pytest.mark.parametrize(
    ("family", "placeholder", "pieces"),
    [
        ("llava", "<image>", 2),
        ("mllama", "<|image|>", 2),
        ("idefics3", "<image>", 10),
        ("ultravox", RESERVED, 4),
    ],
)
def test_prompt_given_as_ids_is_placed_like_its_text(tmp_path, family, placeholder, pieces):
    marker = dummy_media.write(family, tmp_path).token_to_id(placeholder)
    item = clip(0, PIECE_SAMPLES + 2560) if family == "ultravox" else picture(0, 64, 64)
    file = tmp_path / "item"
    file.write_bytes(base64.b64decode(data_url(item).split(",")[1]))
    command = [BUILD / "tests/media_prompt_probe", tmp_path, f"<s>a{placeholder}b{placeholder}c", file, file]
    from_text, from_ids, from_expanded = subprocess.check_output(command, text=True).splitlines()
    assert from_text == from_ids == from_expanded
    ids, positions = (list(map(int, half.split())) for half in from_text.split("|"))
    assert [ids[position] for position in positions] == [marker] * pieces

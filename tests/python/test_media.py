"""Images and clips as Python objects give the bits that their files give over HTTP."""

import base64
import io

import numpy as np
import pytest
import torch
from PIL import Image
from support import pictures
from support.loopback import LoopbackServer
from support.media_files import image_file
from support.package import wait_until_idle
from tenon import RequestError, SamplingParams

FIELDS = {"temperature": 0, "max_tokens": 3, "ignore_eos": True}
PARAMS = SamplingParams(**FIELDS, logprobs=0)
PICTURE = pictures.picture(0, 50, 31)
PIXELS = np.asarray(PICTURE)
ALPHA = pictures.picture(1, 50, 31).convert("L")
CLIP = pictures.clip(0, 9000)


def scores(output):
    choice = output.outputs[0]
    values = [listed[id].logprob for id, listed in zip(choice.token_ids, choice.logprobs, strict=True)]
    return output.prompt_token_ids, np.float32(values).tolist()


def http_scores(server, messages):
    reply = server.post(
        "/v1/chat/completions", messages=messages, logprobs=True, return_token_ids=True, **FIELDS
    )
    values = [entry["logprob"] for entry in reply["choices"][0]["logprobs"]["content"]]
    return reply["prompt_token_ids"], np.float32(values).tolist()


def turn(*parts):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "What is it?"}]}]


def url_part(file):
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/x;base64,{base64.b64encode(file).decode()}"},
    }


def generate(llm, prompt, **media):
    return scores(llm.generate({"prompt": prompt, "multi_modal_data": media}, PARAMS, use_tqdm=False)[0])


@pytest.fixture(scope="module")
def llava(load, serve_alike, media_model):
    with (
        load(media_model("llava"), allowed_media_domains=["127.0.0.1"]) as llm,
        serve_alike(media_model("llava")) as server,
    ):
        yield llm, server


@pytest.fixture(scope="module")
def ultravox(load, media_model):
    with load(media_model("ultravox")) as llm:
        yield llm


FILES = {
    "turned": lambda: image_file(PICTURE, "JPEG", orientation=6),
    "rgba": lambda: image_file(Image.merge("RGBA", [*PICTURE.split(), ALPHA]), "PNG"),
    "grey-alpha": lambda: image_file(Image.merge("LA", [PICTURE.convert("L"), ALPHA]), "PNG"),
    "palette": lambda: image_file(PICTURE.quantize(8), "PNG", transparency=2),
    "16-bit": lambda: image_file(Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 250), "PNG"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_pil_image_is_read_as_its_file_is(llava, name):
    llm, server = llava
    file = FILES[name]()
    expected = http_scores(server, turn(url_part(file)))
    image = Image.open(io.BytesIO(file))
    for part in [
        {"type": "image_pil", "image_pil": image},
        {"type": "image", "image": image},
        url_part(file),
    ]:
        (output,) = llm.chat(turn(part), PARAMS, use_tqdm=False)
        assert scores(output) == expected
    assert generate(llm, output.prompt, image=image) == expected


def test_every_form_of_an_image(llava, tmp_path):
    llm, _ = llava
    PICTURE.save(tmp_path / "a.png")
    tensor = torch.tensor(PIXELS)
    opaque = np.asarray(PICTURE.convert("RGBA"))
    forms = [
        [PICTURE],
        PIXELS,
        PIXELS.transpose(2, 0, 1),
        PIXELS[None],
        opaque,
        tensor,
        tensor.permute(2, 0, 1),
    ]
    forms += [tmp_path / "a.png", (tmp_path / "a.png").read_bytes()]
    expected = generate(llm, "<image>a", image=PICTURE)
    assert [generate(llm, "<image>a", image=form) for form in forms] == [expected] * len(forms)
    assert generate(llm, "<image>a", image=PIXELS[::-1]) != expected
    assert generate(llm, "<image>a", image=np.asarray(ALPHA)) == generate(llm, "<image>a", image=ALPHA)


def test_objects_and_fetched_images_keep_their_order(llava):
    llm, server = llava
    files = [image_file(image, "PNG") for image in (PICTURE, ALPHA)]
    with LoopbackServer(lambda request: request.reply(200, files[1])) as host:
        parts = [
            {"type": "image_pil", "image_pil": PICTURE},
            {"type": "image_url", "image_url": {"url": host.url}},
        ]
        outputs = llm.chat([turn(*parts), turn(*parts[::-1])], PARAMS, use_tqdm=False)
    assert list(map(scores, outputs)) == [
        http_scores(server, turn(*map(url_part, f))) for f in (files, files[::-1])
    ]


def test_more_images_than_the_host_pool_holds(load, media_model):
    llm = load(media_model("llava"), host_pool_bytes="1MiB")
    prompts = [
        {"prompt": "<image>", "multi_modal_data": {"image": pictures.picture(i, 300, 300)}} for i in range(12)
    ]
    outputs = llm.generate(prompts, PARAMS, use_tqdm=False)
    assert (
        scores(outputs[-1])
        == scores(llm.generate(prompts[-1], PARAMS, use_tqdm=False)[0])
        != scores(outputs[0])
    )


@pytest.mark.parametrize(
    ("media", "message"),
    [
        ({"image": [PICTURE] * 2}, "Each item needs exactly one"),
        ({"image": PIXELS / 255}, "float64"),
        ({"image": PIXELS[:0]}, "0"),
        ({"image": torch.zeros(1, 3, 5, 5)}, r"\[3, 36, 36\]"),
        ({"image": "cat.png"}, "has a str as image"),
        ({"image": b"not an image"}, "cannot be used"),
        ({"image": image_file(PICTURE, "PNG")[:-900]}, "damaged or cut short"),
        ({"image": Image.open(io.BytesIO(image_file(PICTURE, "PNG")[:-900]))}, "cannot be decoded"),
        ({"audio": (CLIP, 16000)}, "takes only text and image"),
        ({"video": [PICTURE]}, "has video input, and this model takes only text and image"),
        ({"smell": []}, "'smell'"),
    ],
)
def test_bad_media_is_refused(llava, media, message):
    llm, _ = llava
    with pytest.raises(RequestError, match=message):
        generate(llm, "<image>a", **media)
    wait_until_idle(llm.llm_engine)


def test_every_form_of_a_clip(ultravox, serve_alike, media_model):
    messages = pictures.messages([CLIP, "What is it?"])
    with serve_alike(media_model("ultravox")) as server:
        expected = http_scores(server, messages)
    (output,) = ultravox.chat(turn({"type": "audio", "audio": (CLIP, 16000)}), PARAMS, use_tqdm=False)
    assert scores(output) == expected
    prompt = output.prompt.removeprefix(ultravox.get_tokenizer().bos_token)
    floats = CLIP / 32768
    stereo = np.stack([2 * floats, 0 * floats])
    for samples in [
        CLIP,
        floats,
        floats.tolist(),
        torch.tensor(floats),
        stereo,
        stereo.T,
        torch.tensor(stereo),
    ]:
        assert generate(ultravox, prompt, audio=(samples, 16000)) == expected
    assert (
        generate(ultravox, prompt, audio=floats)
        == generate(ultravox, prompt, audio=[(floats, 16e3)])
        == expected
    )
    assert len(generate(ultravox, prompt, audio=(floats, 8000))[0]) > len(expected[0])


@pytest.mark.parametrize(
    "clip",
    [
        (CLIP, 0),
        (CLIP, 16000.5),
        (CLIP[:0], 16000),
        (CLIP * np.nan, 16000),
        (CLIP[None, None], 16000),
        (["a"], 1),
    ],
)
def test_a_bad_clip_is_refused(ultravox, clip):
    with pytest.raises(RequestError, match="multi_modal_data"):
        generate(ultravox, "<|audio|>", audio=clip)

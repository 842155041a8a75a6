"""Images and clips inside chat requests, as people send them."""

import base64
import io
import json
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image
from support.dummy_media import (
    CHAT,
    chat,
    check_idle,
    distinct_answers,
    refusal,
    scores,
    serve_dummy,
    url_part,
)
from support.pictures import clip, data_url, picture
from support.server import serve
from support.speech import write_small_whisper

PHOTO = picture(0, 45, 31)


def file_of(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def inline(file):
    return url_part("data:image/png;base64," + base64.b64encode(file).decode())


PNG = file_of(PHOTO)
PNG += bytes((1 - len(PNG)) % 3)  # so that its base64 has padding
ENCODED = base64.b64encode(PNG).decode()
URL = f"data:image/png;base64,{ENCODED}"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    outside = tmp_path_factory.mktemp("files")
    for name in ["allowed/a b%.png", "allowed/sub/c.png", "allowed-not/c.png", "secret.png"]:
        (outside / name).parent.mkdir(exist_ok=True)
        (outside / name).write_bytes(PNG)
    (outside / "allowed/large.png").write_bytes(PNG + bytes(1 << 20))
    (outside / "allowed/out.png").symlink_to(outside / "secret.png")
    (outside / "allowed/in.png").symlink_to("sub/c.png")
    (outside / "door").symlink_to("allowed")
    return outside


@pytest.fixture(scope="module")
def running(tmp_path_factory, files):
    flags = ["--limit-mm-per-prompt", "image=2", "--allowed-local-media-path", files / "door"]
    with serve_dummy(
        "llava", tmp_path_factory.mktemp("llava"), *flags, "--max-media-bytes", 1 << 20
    ) as server:
        yield server


@pytest.fixture
def llava(running):
    yield running
    check_idle(running)


SPELLINGS = {
    "bare": {"type": "image_url", "image_url": URL},
    "detail": {"type": "image_url", "image_url": {"url": URL, "detail": "low"}},
    "untyped": {"image_url": URL},
    "responses": {"type": "input_image", "image_url": URL, "detail": "auto"},
    "lines": url_part("data:image/png;base64," + base64.encodebytes(PNG).decode().replace("\n", "\r\n")),
    "unpadded": url_part(URL.rstrip("=")),
    "url-safe": url_part("data:image/png;base64," + base64.urlsafe_b64encode(PNG).decode()),
    "mislabelled": url_part(f"DATA:image/jpeg;charset=utf-8;BASE64,{ENCODED}"),
    "unlabelled": url_part(f"data:;base64,{ENCODED}"),
    "escaped-base64": url_part("data:image/png;base64," + quote(ENCODED, safe="")),
    "escaped-bytes": url_part("data:image/png," + quote(PNG)),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_is_the_same_image(llava, spelling):
    assert scores(llava, SPELLINGS[spelling], "hello") == scores(llava, url_part(URL), "hello")


@pytest.mark.parametrize(
    ("part", "reason"),
    [
        (url_part("data:image/png;base64"), "comma"),
        (url_part("data:image/png;base64,AA*A"), "not base64 at character 2"),
        (url_part("data:image/png;base64,AA==AA"), "not base64 at character 4"),
        (url_part("data:image/png;base64,AAAAA"), "cut short"),
        (url_part("data:image/png;base64,"), "cannot be used"),
        (inline(file_of(PHOTO, "BMP")), "JPEG"),
        (inline(PNG + bytes(1 << 20)), "--max-media-bytes"),
        (url_part(ENCODED), "must begin with data:"),
        (url_part("/tmp/a.png"), "must begin with data:"),
        (url_part(5), "image_url.url must be a string"),
        ({"type": "image_url"}, "image_url.url is required"),
        ({"type": "image_url", "image_url": {"url": URL, "detail": 1}}, "detail must be a string"),
        (url_part(URL, "file"), "has the type file"),
        (url_part(URL, "video_url"), "is video input, and this model takes only text and image"),
        (url_part(URL, "audio_url"), "takes only text and image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_part_is_named_with_its_fault(llava, part, reason):
    message = refusal(llava, "hello", part)
    assert "messages[0].content[1]" in message and reason in message


def test_too_many_items(llava):
    assert "is 3, and the limit is 2 (--limit-mm-per-prompt)" in refusal(llava, *[url_part(URL)] * 3)


def test_models_without_images_say_so(server, tmp_path):
    assert "takes only text" in refusal(server, url_part(URL))
    with serve_dummy("llava", tmp_path, "--limit-mm-per-prompt", "image=0") as blind:
        assert "the limit is 0" in refusal(blind, url_part(URL))


@pytest.mark.parametrize("stream", [False, True])
def test_damage_that_only_decoding_finds_is_a_400(llava, stream):
    header_bytes = 33
    cut = inline(file_of(picture(0, 45, 62))[:header_bytes] + PNG[header_bytes:])  # half its rows are missing
    assert llava.post("/tokenize", **chat(cut))["count"] > 0
    assert "media that cannot be used" in refusal(llava, cut, stream=stream, n=2)


def test_stream_with_an_image(llava):
    chunks = llava.stream(CHAT, **chat(url_part(URL), "hello"))
    assert chunks[-1]["choices"][0]["logprobs"] == scores(llava, url_part(URL), "hello")


@pytest.mark.parametrize(
    "url",
    [
        "file://{}/allowed/a%20b%25.png",
        "file://localhost{}/door/in.png",
        "file:{}/allowed-not/../allowed/sub/c.png?x#y",
    ],
)
def test_file_under_the_allowed_folder(llava, files, url):
    assert scores(llava, url_part(url.format(files))) == scores(llava, url_part(URL))


@pytest.mark.parametrize(
    "path",
    [
        *("secret.png", "missing.png", "allowed-not/c.png", "allowed/../secret.png"),
        *("allowed/%2e%2e/secret.png", "allowed/out.png", "allowed/missing/../out.png"),
        *("allowed/sub", "allowed/sub/c.png%00.txt"),
    ],
)
def test_every_other_file_gets_one_answer(llava, files, path):
    message = refusal(llava, url_part(f"file://{files}/{path}"))
    assert message.endswith("names no regular file under --allowed-local-media-path")


def test_other_faults_of_file_urls(llava, files):
    assert "absolute path" in refusal(llava, url_part("file:allowed/sub/c.png"))
    assert "--max-media-bytes" in refusal(llava, url_part(f"file://{files}/allowed/large.png"))


def test_no_image_is_answered_from_the_cache_of_another(llava):
    """SGLang's report 2151."""
    pixels = np.asarray(picture(1, 30, 150))
    images = [PHOTO, Image.fromarray(pixels), Image.fromarray(pixels.reshape(30, 150, 3))]
    parts = [[inline(file_of(image)), "the model " * 20] for image in images]
    before = llava.get("/load")["encoded_pieces"]
    answers = [scores(llava, *each) for each in parts]
    assert len({json.dumps(answer) for answer in answers}) == 3
    assert llava.get("/load")["encoded_pieces"] >= before + 2
    assert answers == [scores(llava, *each, cache_salt="fresh") for each in parts]


def test_rotated_photo_is_the_upright_one(llava):
    """llama.cpp's report 20870."""
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = file_of(PHOTO, "JPEG", exif=exif)
    decoded = Image.open(io.BytesIO(stored))
    upright = scores(llava, inline(file_of(decoded.transpose(Image.Transpose.ROTATE_270))))
    assert scores(llava, inline(stored)) == upright != scores(llava, inline(file_of(PHOTO, "JPEG")))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_colour_under_transparency_is_not_seen(llava, mode):
    """vLLM's report 18569."""
    image = PHOTO.convert(mode)
    if mode == "P":
        image.info["transparency"] = bytes([0, 255] * 128)
    else:
        image.putalpha(PHOTO.convert("1"))
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    assert scores(llava, inline(file_of(image))) == scores(llava, inline(file_of(flat.convert("RGB"))))


@pytest.mark.parametrize("size", [(1, 1), (300, 1), (1, 300)])
def test_thin_image(llava, size):
    """vLLM's report 8954."""
    assert scores(llava, url_part(data_url(picture(2, *size))))["content"]


def test_two_clips_in_their_order(tmp_path):
    """vLLM's report 13966."""
    first, second = (data_url(clip(seed, 8000)) for seed in (1, 2))
    with serve_dummy("ultravox", tmp_path) as server:
        expected = scores(server, url_part(first, "audio_url"), url_part(second, "audio_url"), "hello")
        assert (
            scores(server, url_part(second, "audio_url"), url_part(first, "audio_url"), "hello") != expected
        )
        bare = {"type": "input_audio", "input_audio": {"data": first.split(",")[1], "format": "mp3"}}
        assert scores(server, bare, {"input_audio": {"data": second}}, "hello") == expected
        assert "takes only text and audio" in refusal(server, url_part(URL))
        assert "--allowed-local-media-path" in refusal(server, url_part(f"file://{tmp_path}/a", "audio_url"))


def test_256_uploads_that_together_exceed_the_pool_all_finish(tmp_path):
    # Each body is 200 KB. The pool has room for ten.
    turns = [[inline(file_of(picture(seed, 8, 8)) + bytes(150_000))] for seed in range(256)]
    with serve_dummy("llava", tmp_path, "--host-pool-bytes", 8 << 20) as server:
        assert distinct_answers(server, turns) == 256


def test_data_is_not_charged_as_text(tmp_path):
    with serve_dummy("llava", tmp_path, "--host-pool-bytes", 8 << 20) as server:
        assert scores(server, inline(PNG + bytes(400_000))) == scores(server, inline(PNG))
        assert "--host-pool-bytes" in refusal(server, "a" * 400_000)


def test_whisper_points_to_the_audio_routes(tmp_path):
    with serve(write_small_whisper(tmp_path), "--load-format", "dummy", "--threads", 1) as server:
        for path, body in [(CHAT, chat("hello")), ("/v1/completions", {"prompt": [7]})]:
            error = server.http.post(path, json=body).json()["error"]
            assert error["code"] == 400 and "/v1/audio/transcriptions" in error["message"]
        # It has no placeholder, so the first id of its vocabulary is an ordinary token.
        text = server.post("/detokenize", tokens=[0])["prompt"]
        assert server.post("/tokenize", prompt=text, add_special_tokens=False)["tokens"] == [0]

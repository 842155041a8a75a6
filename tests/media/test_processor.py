"""Settings, arguments, digests, and the ways in which an item may be given."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from support.media_files import image_file, sound, sound_file
from support.media_probe import MediaError, ModelError
from support.pictures import picture

PHOTO = picture(0, 150, 30)
TONE = sound(5000, 22_050)[:, 0]


def load(media, family, folder, **settings):
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    media.load(family, folder)


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("llava", "crop_size", {"height": 32, "width": 48}),
        ("llava", "size", {"shortest_edge": 16}),
        ("llava", "size", {"shortest_edge": 32, "longest_edge": 64}),
        ("llava", "size", "large"),
        ("llava", "do_center_crop", False),
        ("llava", "do_resize", False),
        ("llava", "resample", 0),
        ("llava", "image_std", [1, 0, 1]),
        ("llava", "image_mean", [0.5, 0.5]),
        ("llava", "image_processor_type", "LlavaNextImageProcessor"),
        ("mllama", "size", {"height": 560, "width": 560}),
        ("mllama", "max_image_tiles", 6),
        ("mllama", "do_pad", False),
        ("idefics3", "max_image_size", {"longest_edge": 364}),
        ("idefics3", "size", {"height": 64, "width": 64}),
        ("idefics3", "do_image_splitting", "yes"),
        ("whisper", "feature_size", 128),
        ("ultravox", "sampling_rate", 8000),
        ("whisper", "chunk_length", 10),
        ("whisper", "dither", 0.1),
    ],
)
def test_settings_that_cannot_be_honoured_are_named(media, tmp_path, family, key, value):
    with pytest.raises(ModelError, match=f"preprocessor_config.json: {key} is "):
        load(media, family, tmp_path, **{key: value})


@pytest.mark.parametrize(
    ("family", "section", "key"),
    [("mllama", "image_processor", "max_image_tiles"), ("whisper", "feature_extractor", "n_fft")],
)
def test_processor_config_wins_if_it_has_the_section(media, tmp_path, family, section, key):
    (tmp_path / "processor_config.json").write_text('{"image_seq_len": 64}')
    with pytest.raises(ModelError, match=f"^preprocessor_config.json: {key} is 7"):
        load(media, family, tmp_path, **{key: 7})
    (tmp_path / "processor_config.json").write_text(json.dumps({section: {key: 9}}))
    with pytest.raises(ModelError, match=f"^processor_config.json: {key} is 9"):
        media.load(family, tmp_path)


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("llava", "do_pad", True),
        ("llava", "resample", "bicubic"),
        ("mllama", "max_image_tiles", 5),
        ("idefics3", "num_crops", 4),
        ("idefics3", "size", {"longest_edge": 4097}),
        ("idefics3", "size", {"longest_edge": 1e300}),
        ("idefics3", "max_image_size", {"longest_edge": 64}),
        ("ultravox", "sampling_rate", 8000),
        ("whisper", "do_normalize", True),
    ],
)
def test_arguments_that_cannot_be_honoured_are_named(media, tmp_path, family, key, value):
    media.load(family, tmp_path)
    with pytest.raises(MediaError, match=f"mm_processor_kwargs: .?{key}"):
        media.prepare(PHOTO, **{key: value})


@pytest.mark.parametrize("text", ["[]", "{", "7"])
def test_arguments_must_be_an_object(media, tmp_path, text):
    media.load("llava", tmp_path)
    with pytest.raises(MediaError, match="mm_processor_kwargs"):
        media.ask("file", text=text)


def test_fewer_tiles_keep_the_models_aspect_ratio_ids(media, tmp_path):
    media.load("mllama", tmp_path)
    tall = picture(0, 30, 150)
    assert [media.prepare(tall, max_image_tiles=most).pieces for most in (4, 2)] == [[[4, 8]], [[2, 5]]]


def test_crops_are_bounded(media, tmp_path):
    media.load("idefics3", tmp_path)
    with pytest.raises(MediaError, match="128 x 26 crops, but the limit is 256"):
        media.prepare(PHOTO, size={"longest_edge": 4096})


def test_an_images_digest_follows_all_that_changes_its_values(media, tmp_path):
    media.load("idefics3", tmp_path)
    digests = [
        media.prepare(PHOTO).digest,
        media.prepare(picture(1, 150, 30)).digest,
        media.prepare(Image.frombytes("RGB", (30, 150), PHOTO.tobytes())).digest,
        media.prepare(image_file(PHOTO, "PNG")).digest,
        media.prepare(PHOTO, resample=2).digest,
        media.prepare(PHOTO, do_image_splitting=False).digest,
        media.prepare(PHOTO, size={"longest_edge": 126}).digest,
    ]
    assert media.prepare(PHOTO, do_image_splitting=True).digest == digests[0]
    for settings in [{"image_mean": 0.4}, {"image_std": 0.4}, {"do_rescale": False}]:
        load(media, "idefics3", tmp_path, **settings)
        digests.append(media.prepare(PHOTO).digest)
    assert len(set(digests)) == len(digests)


def test_a_clips_digest_follows_all_that_changes_its_values(media, tmp_path):
    digests = []
    for family, bins in [("ultravox", 80), ("ultravox", 128), ("whisper", 80)]:
        media.load(family, tmp_path, bins=bins)
        digests += [media.prepare(clip, rate).digest for clip in (TONE, -TONE) for rate in (16_000, 16_001)]
    assert len(set(digests)) == len(digests)


def test_a_file_gives_the_same_values_as_its_contents(media, tmp_path):
    media.load("mllama", tmp_path)
    on_its_side = image_file(PHOTO.transpose(Image.Transpose.ROTATE_90), "PNG", orientation=6)
    assert_array_equal(media.process_item(on_its_side).values, media.process_item(PHOTO).values)
    media.load("ultravox", tmp_path)
    file = sound_file(TONE, 22_050, subtype="FLOAT")
    assert_array_equal(media.process_item(file).values, media.process_item(TONE, rate=22_050).values)


def test_ready_values_are_not_normalised_again(media, tmp_path):
    media.load("llava", tmp_path)
    values = np.random.default_rng(0).normal(size=(3, 32, 32)).astype(np.float32)
    assert_array_equal(media.process_item(values).values, values.ravel())


@pytest.mark.parametrize(
    ("family", "item", "reason"),
    [
        ("llava", np.zeros((3, 32, 31), np.float32), r"\[3, 32, 32\]"),
        ("llava", np.full((3, 32, 32), np.nan, np.float32), "finite"),
        ("mllama", np.zeros((3, 32, 32), np.float32), "Only LLaVA"),
        ("llava", PHOTO.convert("L"), "13500 bytes, but 4500"),
        ("llava", Image.new("RGB", (0, 5)), "no pixels"),
        ("llava", TONE, "not audio"),
        ("whisper", PHOTO, "not images"),
        ("whisper", TONE[:0], "no samples"),
        ("ultravox", np.float32([0, np.inf]), "finite"),
    ],
)
def test_bad_items_are_refused(media, tmp_path, family, item, reason):
    media.load(family, tmp_path)
    with pytest.raises(MediaError, match=reason):
        media.prepare(item)


@pytest.mark.parametrize("size", [(1, 1), (10_000, 1), (1, 10_000), (1 << 18, 1), (1, 1 << 18)])
@pytest.mark.parametrize(
    ("family", "pads"), [("llava", False), ("llava", True), ("mllama", True), ("idefics3", True)]
)
def test_extreme_shapes_need_little_memory(media, tmp_path, family, pads, size):
    settings = {"image_processor_type": f"{family.title()}ImageProcessor", "do_pad": pads}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    media.load(family, tmp_path, tile=336)
    prepared = media.process_item(Image.new("RGB", size, "teal"))
    assert prepared.decoding_bytes < 32 << 20
    assert np.abs(prepared.values).max() < 3

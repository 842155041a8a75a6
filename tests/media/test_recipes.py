"""Each family's pieces and values, against its processor in transformers."""

import numpy as np
import pytest
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from support.media_files import image_file, sound_file
from support.media_probe import MediaError, ModelError
from support.pictures import clip, picture

TILE = 32
SQUARE = {"height": TILE, "width": TILE}
CLIP = {"size": {"shortest_edge": TILE}, "crop_size": SQUARE}
IDEFICS3 = {"size": {"longest_edge": 4 * TILE}, "max_image_size": {"longest_edge": TILE}}
# The two FFTs round differently, which shows in bins eight decades below the loudest.
MEL_TOLERANCE = 1e-4


def pictures(count=40):
    edges = [
        (1, 1),
        (300, 1),
        (1, 300),
        (32, 32),
        (64, 64),
        (33, 32),
        (128, 32),
        (32, 96),
        (128, 128),
        (63, 65),
    ]
    sizes = edges + np.random.default_rng(0).integers(2, 220, (count, 2)).tolist()
    return [picture(seed, *size) for seed, size in enumerate(sizes)]


def saved(media, family, folder, processor, **spec):
    processor.save_pretrained(folder)
    media.load(family, folder, **spec)
    return processor


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("CLIP", CLIP),
        ("CLIP", CLIP | {"size": {"shortest_edge": 41}, "resample": 2, "do_normalize": False}),
        ("CLIP", CLIP | {"do_pad": True, "do_rescale": False, "image_mean": 100, "image_std": [50, 60, 70]}),
        ("Llava", CLIP),
        ("Llava", CLIP | {"do_pad": True}),
        ("Llava", CLIP | {"do_pad": True, "size": {"shortest_edge": 41}}),
        ("Siglip", {"size": SQUARE}),
    ],
)
def test_llava(media, tmp_path, name, settings):
    theirs = saved(media, "llava", tmp_path, getattr(transformers, f"{name}ImageProcessorPil")(**settings))
    for image in pictures():
        ours = media.process_item(image)
        assert ours.pieces == [[1, 0]]
        assert_array_equal(ours.values, np.ravel(theirs(image)["pixel_values"]), str(image.size))


def test_mllama(media, tmp_path):
    theirs = saved(media, "mllama", tmp_path, transformers.MllamaImageProcessorPil(size=SQUARE))
    ids = set()
    for image in pictures(150):
        ours, expected = media.process_item(image), theirs([[image]])
        assert ours.pieces == [[expected["num_tiles"][0][0], expected["aspect_ratio_ids"][0][0]]]
        assert_array_equal(ours.values, np.ravel(expected["pixel_values"]), str(image.size))
        ids.add(ours.pieces[0][1])
    assert ids == set(range(1, 9))


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"do_image_splitting": False},
        {"do_resize": False},
        {"size": {"longest_edge": 75}, "resample": 3},
        {"size": {"longest_edge": TILE}},
    ],
)
def test_idefics3(media, tmp_path, arguments):
    theirs = saved(media, "idefics3", tmp_path, transformers.Idefics3ImageProcessorPil(**IDEFICS3))
    for image in pictures():
        ours = media.process_item(image, **arguments)
        expected = theirs([[image]], return_row_col_info=True, **arguments)
        assert ours.grid == [expected["rows"][0][0], expected["cols"][0][0]]
        assert ours.pieces == [[1, 0]] * len(expected["pixel_values"][0])
        assert_array_equal(ours.values, np.ravel(expected["pixel_values"]), str(image.size))


@pytest.mark.parametrize("arguments", [{}, {"resample": 3, "do_pan_and_scan": False}])
def test_gemma3(media, tmp_path, arguments):
    theirs = saved(media, "gemma3", tmp_path, transformers.Gemma3ImageProcessorPil(size=SQUARE))
    for image in pictures():
        ours = media.process_item(image, **arguments)
        assert ours.pieces == [[1, 0]]
        assert_array_equal(ours.values, np.ravel(theirs(image, **arguments)["pixel_values"]), str(image.size))


def test_gemma3_refuses_pan_and_scan(media, tmp_path):
    media.load("gemma3", tmp_path)
    with pytest.raises(MediaError, match="do_pan_and_scan is true"):
        media.prepare(picture(0, 9, 9), do_pan_and_scan=True)
    with pytest.raises(ModelError, match="do_pan_and_scan is true"):
        saved(media, "gemma3", tmp_path, transformers.Gemma3ImageProcessorPil(do_pan_and_scan=True))


def assert_gemma4_agrees(ours, expected, patch):
    """transformers lists patches, each with its colours last. Tenon lists tiles of 3 x 3 patches."""
    columns, rows = (expected["image_position_ids"][0].max(0) + 1) // 3
    assert ours.pieces == [[expected["num_soft_tokens_per_image"][0], columns]]
    patches = expected["pixel_values"][0][: 9 * rows * columns].reshape(rows, 3, columns, 3, patch, patch, 3)
    tiles = patches.transpose(0, 2, 6, 1, 4, 3, 5).ravel()
    assert_array_equal(ours.values, np.pad(tiles, (0, ours.values.size - tiles.size)))


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({}, {}),
        ({}, {"max_soft_tokens": 70, "resample": 2}),
        ({"max_soft_tokens": 140, "do_normalize": True, "image_mean": 0.4, "image_std": 0.3}, {}),
    ],
)
def test_gemma4(media, tmp_path, settings, arguments):
    theirs = transformers.Gemma4ImageProcessorPil(patch_size=2, **settings)
    saved(media, "gemma4", tmp_path, theirs, tile=6)
    # The last two need no resizing at 280 and at 70 tokens.
    for image in [*pictures(), picture(0, 100, 1), picture(0, 120, 84), picture(0, 42, 60)]:
        assert_gemma4_agrees(media.process_item(image, **arguments), theirs(image, **arguments), patch=2)


def test_gemma4_at_its_published_size(media, tmp_path):
    media.load("gemma4", tmp_path, tile=48, tiles=560)
    image = picture(0, 1301, 703)
    assert_gemma4_agrees(media.process_item(image), transformers.Gemma4ImageProcessorPil()(image), patch=16)


def test_gemma4_refuses_what_the_encoder_cannot_take(media, tmp_path):
    media.load("gemma4", tmp_path, tile=48)
    way_out = "max_soft_tokens is 560.*--hf-overrides '{\"vision_soft_tokens_per_image\": 560}'"
    with pytest.raises(MediaError, match=way_out):
        media.prepare(picture(0, 9, 9), max_soft_tokens=560)
    with pytest.raises(MediaError, match="max_soft_tokens is 100, but it must be 70, 140"):
        media.prepare(picture(0, 9, 9), max_soft_tokens=100)
    for settings, message in [({"max_soft_tokens": 560}, way_out), ({"patch_size": 14}, "patch_size is 14")]:
        with pytest.raises(ModelError, match=message):
            saved(media, "gemma4", tmp_path, transformers.Gemma4ImageProcessorPil(**settings), tile=48)


@pytest.mark.parametrize(
    ("family", "tile", "settings"),
    [
        ("llava", 336, {"size": {"shortest_edge": 336}, "crop_size": 336}),
        ("mllama", 560, {"size": {"height": 560, "width": 560}}),
        ("idefics3", 512, {"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}}),
        ("gemma3", 896, {"size": {"height": 896, "width": 896}}),
    ],
)
def test_with_no_files_the_published_settings_apply(media, tmp_path, family, tile, settings):
    if family == "mllama":
        usual = transformers.CLIPImageProcessorPil
        settings = settings | {"image_mean": usual.image_mean, "image_std": usual.image_std}
    theirs = getattr(transformers, f"{family.title()}ImageProcessorPil")(**settings)
    image = picture(0, 1301, 703)
    media.load(family, tmp_path, tile=tile)
    ours = media.process_item(image_file(image, "PNG", compress_level=0))
    assert_array_equal(ours.values, np.ravel(theirs([image])["pixel_values"]))


def samples_of(count):
    return clip(count, count).astype(np.float32) / 32768


@pytest.mark.parametrize("bins", [80, 128])
def test_log_mel(media, bins):
    theirs = transformers.WhisperFeatureExtractor(feature_size=bins)
    for count, padded in [(201, 201), (1, 320), (1000, 1000), (1000, 1100), (1000, 1290), (16_001, 40_000)]:
        for samples in (samples_of(count), np.zeros(count, np.float32)):
            expected = theirs(samples, sampling_rate=16_000, max_length=padded)["input_features"][0]
            assert_allclose(media.mel(samples, padded, bins), expected, atol=MEL_TOLERANCE, rtol=0)


@pytest.mark.parametrize("bins", [80, 128])
def test_whisper(media, tmp_path, bins):
    theirs = saved(media, "whisper", tmp_path, transformers.WhisperFeatureExtractor(bins), bins=bins)
    for count in (1, 50_000, 480_000):
        samples = samples_of(count)
        ours = media.process_item(sound_file(samples, 16_000, subtype="FLOAT"))
        assert ours.pieces == [[3000, 0]]
        expected = theirs(samples, sampling_rate=16_000)["input_features"]
        assert_allclose(ours.values, np.ravel(expected), atol=MEL_TOLERANCE, rtol=0)
    with pytest.raises(MediaError, match="at most 30 s.*/v1/audio/transcriptions"):
        media.prepare(samples_of(480_001))


@pytest.mark.parametrize(
    ("count", "lengths"),
    [(1, [2]), (321, [3]), (16_000, [100]), (480_000, [3000]), (480_001, [3000, 1]), (720_000, [3000, 1500])],
)
def test_ultravox(media, tmp_path, count, lengths):
    theirs = saved(media, "ultravox", tmp_path, transformers.WhisperFeatureExtractor())
    samples = samples_of(count)
    samples[480_000:] *= 1e-3  # A maximum taken for each piece would show.
    ours = media.process_item(samples)
    assert ours.pieces == [[length, 0] for length in lengths]
    mel = theirs(samples, sampling_rate=16_000, max_length=160 * sum(lengths))["input_features"][0]
    expected = np.concatenate(
        [mel[:, first : first + 3000].ravel() for first in range(0, sum(lengths), 3000)]
    )
    assert_allclose(ours.values, expected, atol=MEL_TOLERANCE, rtol=0)

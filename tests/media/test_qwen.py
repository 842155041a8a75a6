"""Qwen's images and lists of frames, against its processors in transformers."""

import json

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from support.media_probe import MediaError, ModelError
from support.pictures import picture
from support.videos import footage

PATCH, TILE = 4, 8
FAMILIES = {"qwen2.5-vl": transformers.Qwen2VLVideoProcessor, "qwen3-vl": transformers.Qwen3VLVideoProcessor}
# transformers' torchvision processors rescale and normalise in one step. A level is 0.008 or more.
ROUNDING = 1e-6


def edges(least, most):
    return {"shortest_edge": least, "longest_edge": most}


def planes(patches, grid):
    """transformers' rows of patches as [frames, 3, height, width]."""
    pairs, rows, columns = map(int, grid)
    cut = np.asarray(patches).reshape(pairs, rows // 2, columns // 2, 2, 2, 3, 2, PATCH, PATCH)
    return cut.transpose(0, 6, 5, 1, 3, 7, 2, 4, 8).reshape(2 * pairs, 3, rows * PATCH, columns * PATCH)


def pieces_of(grid):
    pairs, rows, columns = map(int, grid)
    return [[rows * columns // 4, columns // 2]] * pairs


def write(folder, name, **settings):
    (folder / name).write_text(json.dumps(settings))


@pytest.mark.parametrize("size", [edges(64, 6400), edges(3000, 3000), edges(64, 256)])
def test_images(media, tmp_path, size):
    theirs = transformers.Qwen2VLImageProcessorPil(patch_size=PATCH, size=size)
    theirs.save_pretrained(tmp_path)
    media.load("qwen2.5-vl", tmp_path, tile=TILE)
    planned, _ = media.ask("bounds")[0]
    # 12 and 20 are halves of a tile, which go to the even side.
    sizes = [(1, 1), (200, 1), (2, 400), (1600, 8), (12, 20), (20, 28), (80, 80), (81, 80), (64, 64)]
    for seed, (width, height) in enumerate(
        sizes + np.random.default_rng(0).integers(2, 220, (30, 2)).tolist()
    ):
        image = picture(seed, width, height)
        ours, expected = media.process_item(image), theirs(image)
        grid = expected["image_grid_thw"][0]
        assert ours.pieces == pieces_of(grid)
        assert_array_equal(ours.values, planes(expected["pixel_values"], grid)[0].ravel(), str(image.size))
        assert ours.pieces[0][0] * TILE**2 <= planned


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("preprocessor_config.json", {"min_pixels": 256, "max_pixels": 1024}),
        ("preprocessor_config.json", {"size": edges(256, 1024)}),
        ("preprocessor_config.json", {"size": {"min_pixels": 256, "max_pixels": 1024}}),
        ("preprocessor_config.json", {"size": edges(64, 9999), "min_pixels": 256, "max_pixels": 1024}),
        ("preprocessor_config.json", {"size": edges(256, 1024), "min_pixels": None, "max_pixels": None}),
        ("processor_config.json", {"image_processor": {"size": edges(256, 1024)}}),
    ],
)
def test_each_spelling_of_the_range(media, tmp_path, file, settings):
    write(tmp_path, file, **settings)
    media.load("qwen3-vl", tmp_path, tile=TILE)
    assert [media.prepare(picture(0, side, side)).pieces for side in (5, 99)] == [[[4, 2]], [[16, 4]]]


def test_arguments_go_over_the_file_and_reach_only_their_own_kind(media, tmp_path):
    write(tmp_path, "preprocessor_config.json", min_pixels=256, max_pixels=1024)
    write(tmp_path, "video_preprocessor_config.json", size=edges(64, 2304))
    media.load("qwen2.5-vl", tmp_path, tile=TILE)

    def tokens(**arguments):
        image = media.prepare(picture(0, 96, 96), **arguments)
        return image.pieces[0][0], media.prepare_video(footage(0, 2, 96, 96), **arguments).pieces[0][0]

    assert tokens() == (16, 36)
    assert tokens(max_pixels=4096) == tokens(size={"longest_edge": 4096}) == (64, 64)
    assert tokens(images_kwargs={"max_pixels": 256}) == (4, 36)
    assert tokens(max_pixels=256, videos_kwargs={"size": {"longest_edge": 4096}}) == (4, 64)
    assert tokens(do_resize=False) == (144, 144)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"do_pad": True}, '"do_pad" is not supported'),
        ({"images_kwargs": {"fps": 1}}, 'images_kwargs: "fps" is not supported'),
        ({"videos_kwargs": {"device": "cuda"}}, '"device" is not supported'),
        ({"videos_kwargs": 3}, "videos_kwargs must be an object"),
        ({"size": {"height": 3}}, 'size: "height" is not supported'),
        ({"max_pixels": 0}, "max_pixels is 0"),
        ({"max_pixels": "many"}, "max_pixels is"),
        ({"min_pixels": 999, "max_pixels": 99}, "min_pixels is 999, but the most pixels are 99"),
        ({"fps": 1, "num_frames": 4}, "only one of them"),
        ({"fps": [1, 2]}, "one rate must serve all videos"),
        ({"num_frames": 10**6}, "num_frames is 1000000"),
        ({"do_resize": False}, "each side must be a multiple of 8"),
        ({"min_pixels": 2**30, "max_pixels": 2**30}, "takes 16777216 tokens .* Set max_pixels below 1048576"),
    ],
)
def test_bad_arguments_are_named(media, tmp_path, arguments, message):
    media.load("qwen3-vl", tmp_path, tile=TILE)
    with pytest.raises(MediaError, match=message):
        media.prepare(picture(0, 9, 9), **arguments)


def test_a_sliver_and_a_foreign_patch_are_refused(media, tmp_path):
    media.load("qwen3-vl", tmp_path, tile=TILE)
    with pytest.raises(MediaError, match="at most 200 times the other"):
        media.prepare(picture(0, 201, 1))
    write(tmp_path, "video_preprocessor_config.json", patch_size=16)
    with pytest.raises(ModelError, match=r"video_preprocessor_config\.json: patch_size is 16"):
        media.load("qwen3-vl", tmp_path, tile=TILE)


def assert_video_agrees(media, theirs, frames, metadata, **arguments):
    ours = media.prepare_video(frames, metadata, **arguments)
    if metadata is not None:
        arguments = {"do_sample_frames": False} | arguments | {"video_metadata": [dict(metadata)]}
    if "num_frames" in arguments:
        arguments["fps"] = None
    expected = theirs([frames], input_data_format="channels_last", return_metadata=True, **arguments)
    grid, (described,) = expected["video_grid_thw"][0], expected["video_metadata"]
    assert ours.pieces == pieces_of(grid)
    assert_allclose(media.values(), planes(expected["pixel_values_videos"], grid).ravel(), 0, ROUNDING)
    if isinstance(theirs, transformers.Qwen3VLVideoProcessor):
        times = transformers.Qwen3VLProcessor._calculate_timestamps
        assert ours.seconds == times(None, described.frames_indices, described.fps or 24)
    else:
        assert (
            ours.times
            == (torch.arange(grid[0]) * (2 * torch.tensor(2 / described.sampled_fps))).long().tolist()
        )
    return ours


@pytest.mark.parametrize("family", FAMILIES)
def test_videos(media, tmp_path, family):
    theirs = FAMILIES[family](patch_size=PATCH, size=edges(512, 6000), cap_pixels_per_frame=False)
    theirs.save_pretrained(tmp_path)
    media.load(family, tmp_path, tile=TILE)
    rng = np.random.default_rng(1)
    for seed in range(60):
        # With some other counts, a rounding takes Qwen2VLVideoProcessor past the last frame, and it raises.
        count = int(rng.choice([n for n in range(4, 70) if all(n / (n / k) <= k for k in range(2, n, 2))]))
        frames = footage(seed, count, *rng.integers(5, 100, 2))
        metadata = {"fps": float(rng.choice([1, 7.5, 24, 30000 / 1001])), "total_num_frames": count}
        indices = sorted(rng.choice(9 * count, count, replace=False).tolist())
        sampled = {"do_sample_frames": True}
        metadata, arguments = [
            (None, {}),
            (metadata | {"total_num_frames": 9 * count, "frames_indices": indices}, {}),
            (metadata, sampled | {"fps": 2}),
            (metadata, sampled | {"fps": float(rng.uniform(0.2, 9))}),
            (metadata, sampled | {"num_frames": int(rng.integers(2, count))}),
            (
                metadata,
                sampled | {"fps": 5, "cap_pixels_per_frame": True, "max_video_tokens": 20, "resample": 2},
            ),
        ][seed % 6]
        ours = assert_video_agrees(media, theirs, frames, metadata, **arguments)
        assert ours.pieces[0][0] * TILE**2 <= media.ask("bounds", text=json.dumps(arguments))[0][1]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_single_frame_fills_its_pair(media, tmp_path, family):
    media.load(family, tmp_path, tile=TILE)
    assert len(media.prepare_video(footage(0, 1, 40, 24), do_resize=False, do_sample_frames=True).pieces) == 1
    first, second = media.values().reshape(2, -1)
    assert_array_equal(first, second)


def test_the_digest_follows_the_sampled_frames(media, tmp_path):
    media.load("qwen2.5-vl", tmp_path, tile=TILE)
    frames = footage(0, 8, 16, 16)

    def digest(changed=None, fps=4):
        copy = frames.copy()
        if changed is not None:
            copy[changed, 0, 0, 0] ^= 1
        return media.prepare_video(copy, {"fps": fps, "do_sample_frames": True}, num_frames=4).digest

    assert digest() == digest(changed=1)
    assert len({digest(), digest(changed=0), digest(changed=6), digest(fps=1)}) == 4


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"rate": 2}, 'metadata: "rate" is not supported'),
        ({"fps": "fast"}, "fps is"),
        ({"frames_indices": [0, 1]}, "the video has 3 frames"),
        ({"frames_indices": [2, 1, 0]}, "whole numbers that rise"),
        ({"frames_indices": [0, 1, 9], "total_num_frames": 5}, "frames_indices reaches 9"),
        ({"total_num_frames": 5}, "3 frames and no frames_indices"),
        ({"frames_indices": [0, 1, 10**8]}, "lasts 4166667 s, but the limit is 86400 s"),
    ],
)
def test_bad_metadata_is_named(media, tmp_path, metadata, message):
    media.load("qwen3-vl", tmp_path, tile=TILE)
    with pytest.raises(MediaError, match=message):
        media.prepare_video(footage(0, 3, 16, 16), metadata)

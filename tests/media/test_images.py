"""Decoding and resizing, against Pillow."""

import io
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps
from support.media_files import image_file, patched, png_chunk, png_file, sound, sound_file
from support.media_probe import MediaError
from support.pictures import picture

PHOTO = picture(0, 75, 43)


def on_white(image):
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))


def by_pillow(file):
    return on_white(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))


def in_mode(mode):
    bands = [*PHOTO.split(), picture(1, *PHOTO.size).getchannel(0).point(lambda level: 2 * level - 128)]
    return Image.merge("CMYK", bands) if mode == "CMYK" else Image.merge("RGBA", bands).convert(mode)


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *[("JPEG", "RGB", {"subsampling": chroma}) for chroma in ("4:4:4", "4:2:2", "4:2:0")],
        *[("JPEG", mode, {"progressive": True}) for mode in ("RGB", "L", "CMYK")],
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        ("JPEG", "RGB", {"restart_marker_blocks": 2, "xmp": b"<x/>", "icc_profile": bytes(70_000)}),
        ("MPO", "RGB", {"save_all": True, "append_images": [picture(2, 20, 20)]}),
        *[("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        ("PNG", "RGB", {"save_all": True, "append_images": [picture(2, *PHOTO.size)]}),
        *[("WEBP", mode, {"lossless": lossless}) for mode in ("RGB", "RGBA") for lossless in (False, True)],
        *[
            ("GIF", mode, {"interlace": interlace})
            for mode in ("1", "L", "P", "RGBA")
            for interlace in (False, True)
        ],
        ("GIF", "P", {"transparency": 3, "comment": bytes(600)}),
        (
            "GIF",
            "RGB",
            {"save_all": True, "append_images": [picture(2, *PHOTO.size)], "loop": 0, "disposal": 3},
        ),
        ("WEBP", "RGBA", {"save_all": True, "append_images": [picture(2, *PHOTO.size)]}),
    ],
)
def test_pixels_equal_pillows(media, kind, mode, options):
    file = image_file(in_mode(mode), kind, **options)
    assert_array_equal(media.image(file), by_pillow(file))


def test_ycck_jpeg(media):
    cmyk = image_file(in_mode("CMYK"), "JPEG")
    ycck = patched(cmyk, cmyk.index(b"Adobe") + 11, b"\2")
    assert not np.array_equal(by_pillow(ycck), by_pillow(cmyk))
    assert_array_equal(media.image(ycck), by_pillow(ycck))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_every_exif_orientation(media, kind):
    for orientation in range(10):
        file = image_file(PHOTO, kind, orientation)
        assert_array_equal(media.image(file), by_pillow(file))


def test_little_endian_exif_after_the_pixels_of_a_png(media):
    exif = b"II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
    file = png_file(np.asarray(PHOTO), 2, 8, after=png_chunk(b"eXIf", exif))
    assert_array_equal(media.image(file), np.rot90(np.asarray(PHOTO), -1))


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(
    ("colour_type", "channels", "depths"),
    [(0, 1, [1, 2, 4, 8]), (2, 3, [8, 16]), (3, 1, [1, 2, 4, 8]), (4, 2, [8, 16]), (6, 4, [8, 16])],
)
def test_every_kind_of_png(media, colour_type, channels, depths, interlaced):
    rng = np.random.default_rng(colour_type)
    for depth in depths:
        for shape in [(37, 21), (1, 1), (3, 2)]:
            palette = b""
            if colour_type == 3:
                palette = png_chunk(b"PLTE", rng.bytes(3 << depth)) + png_chunk(b"tRNS", rng.bytes(depth))
            file = png_file(
                rng.integers(0, 1 << depth, (*shape, channels)), colour_type, depth, interlaced, palette
            )
            assert_array_equal(media.image(file), by_pillow(file))


def test_sixteen_bit_grey_is_scaled_and_not_clipped(media):
    grey = np.random.default_rng(0).integers(0, 1 << 16, (9, 9, 1))
    assert_array_equal(media.image(png_file(grey, 0, 16)), (grey >> 8).repeat(3, axis=2))


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_transparent_colour_becomes_white(media, mode):
    image = in_mode(mode)
    file = image_file(image, "PNG", transparency=image.getpixel((0, 0)))
    assert media.image(file)[0, 0].tolist() == [255, 255, 255]
    assert_array_equal(media.image(file), by_pillow(file))


def test_every_level_under_every_alpha(media):
    file = png_file(np.stack(np.indices((256, 256)), axis=-1), 4, 8)
    assert_array_equal(media.image(file), by_pillow(file))


def test_an_animations_first_frame_may_be_smaller_than_its_canvas(media):
    first = Image.new("RGBA", (90, 60))
    first.paste(PHOTO, (10, 8))
    file = image_file(first, "WEBP", save_all=True, lossless=True, append_images=[picture(1, 90, 60)])
    assert_array_equal(media.image(file), on_white(first))


def test_stray_bytes_in_and_after_a_jpeg_are_harmless(media):
    file = image_file(PHOTO, "JPEG")
    assert_array_equal(media.image(file.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1) + b"video"), by_pillow(file))


@pytest.mark.parametrize(
    ("file", "name"),
    [
        *[(image_file(PHOTO, kind), kind) for kind in ("BMP", "TIFF", "AVIF", "PDF")],
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (b"\0\0\0\x18ftypisom", "MP4"),
        (b"\x1a\x45\xdf\xa3", "WebM"),
        (b"\n<!DOCTYPE HTML><title>Not found</title>", "HTML"),
        (b'<?xml version="1.0"?><svg/>', "SVG"),
        (sound_file(sound(100, 8000), 8000), "WAV audio"),
        (b"", "empty"),
        (b"hello", "unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(media, file, name):
    with pytest.raises(MediaError, match=f"{name}.*JPEG, PNG, WebP or GIF"):
        media.image(file)


def test_limits_are_checked_from_the_header(media, tmp_path):
    jpeg = image_file(PHOTO, "JPEG")
    dot = np.zeros((1, 1, 1), int)
    media.load("llava", tmp_path)
    assert media.prepare(png_file(dot, 0, 8, size=(1 << 14, 1 << 13))).decoding_bytes > 3 << 27
    for file in [
        patched(jpeg, jpeg.index(b"\xff\xc0") + 5, struct.pack(">HH", 60_000, 60_000)),
        *[png_file(dot, 0, 8, size=size) for size in [(1 << 14, 8193), (300_000, 1), (2**32 - 1, 2**32 - 1)]],
    ]:
        with pytest.raises(MediaError, match="limit is 134217728 pixels"):
            media.prepare(file)


def test_a_jpeg_with_endless_scans_is_refused(media):
    file = image_file(PHOTO.convert("L"), "JPEG", progressive=True)
    first_scan = file.index(b"\xff\xda")
    second = file.index(b"\xff\xc4", first_scan)
    # At full precision, a scan may be repeated without breaking the progression.
    scan = patched(file[first_scan:second], 9, b"\0")
    with pytest.raises(MediaError, match="more than 100 scans"):
        media.image(file[:first_scan] + scan * 101 + b"\xff\xd9")


@pytest.mark.parametrize("resample", [Image.BILINEAR, Image.BICUBIC, Image.LANCZOS])
def test_resizing_equals_pillows(media, resample):
    rng = np.random.default_rng(resample)
    extremes = [(1, 1, 50, 50), (10_000, 1, 33, 1), (2, 5000, 64, 64), (40, 40, 40, 40), (900, 700, 1, 1)]
    for width, height, *size in [*extremes, *rng.integers(1, 120, (150, 4)).tolist()]:
        # Pure noise overshoots everywhere, so any difference in rounding or clipping shows.
        image = Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8))
        assert_array_equal(media.resize(image, size, resample), np.asarray(image.resize(size, resample)))


def test_a_gif_that_is_cut_short_or_too_large_is_refused(media):
    file = image_file(PHOTO, "GIF")
    for length in range(6, len(file) - 1, 97):
        with pytest.raises(MediaError, match="GIF data is damaged"):
            media.image(file[:length])
    with pytest.raises(MediaError, match="outside its canvas"):
        media.image(file[:6] + struct.pack("<HH", 9, 9) + file[10:])
    with pytest.raises(MediaError, match="Scale it down"):
        media.image(file[:6] + b"\xff" * 4 + file[10:])

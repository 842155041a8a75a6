"""An item's decoding_bytes against the memory that decoding it really takes."""

import re
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.media_files import flac_claiming, image_file, patched, png_chunk, sound, sound_file
from support.pictures import picture

DEFAULT_POOL = 768 << 20


def large(mode="RGB", size=(3000, 2000)):
    return picture(0, 60, 40).convert(mode).resize(size, Image.Resampling.NEAREST)


def translucent(size):
    image = large(size=size)
    image.putalpha(image.getchannel(0))
    return image


def interlaced_png(width, height):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 1))
    # Black needs no rearranging, and the spare rows make room for each pass's filter bytes.
    return patched(image_file(Image.new("RGBA", (width, height + 2)), "PNG", compress_level=1), 8, header)


CASES = {
    "turned jpeg": ("llava", 336, lambda: image_file(large(), "JPEG", 6)),
    "progressive jpeg": ("mllama", 560, lambda: image_file(large(), "JPEG", progressive=True)),
    "progressive cmyk": ("llava", 336, lambda: image_file(large("CMYK"), "JPEG", progressive=True)),
    "enlarged jpeg": ("idefics3", 512, lambda: image_file(large(size=(900, 800)), "JPEG")),
    "png": ("idefics3", 512, lambda: image_file(large("L"), "PNG", compress_level=1)),
    "interlaced png": ("llava", 336, lambda: interlaced_png(3000, 2000)),
    "webp": ("llava", 336, lambda: image_file(large(), "WEBP", method=0)),
    "webp with alpha": ("llava", 336, lambda: image_file(translucent((3000, 2000)), "WEBP", method=0)),
    "lossless webp": ("llava", 336, lambda: image_file(large(), "WEBP", lossless=True, method=0, quality=0)),
    "wav": ("ultravox", 0, lambda: sound_file(np.tile(sound(8000, 8000, 2), (400, 1)), 8000)),
    "flac": ("whisper", 0, lambda: sound_file(np.zeros((20 * 96_000, 8), np.int16), 96_000, "FLAC")),
}


def resident(process, field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", (process / "status").read_text())[1])


@pytest.mark.parametrize("case", CASES)
def test_the_peak_stays_under_the_bound(media, tmp_path, case):
    family, tile, make = CASES[case]
    process = Path("/proc", str(media.process.pid))
    media.load(family, tmp_path, tile=tile)
    if re.search("lib[at]san", (process / "maps").read_text()):
        pytest.skip("a sanitizer's own memory would be counted")
    bound = media.prepare(make()).decoding_bytes
    before = resident(process, "VmRSS")
    media.ask("decode", 0)
    peak = resident(process, "VmHWM") - before
    # The engine counts a piece's values by itself, and nobody counts the libraries' code.
    piece = 4 * (3 * tile * tile * (4 if family == "mllama" else 1) or 80 * 3000)
    print(f"{case}: bound {bound >> 20} MiB, peak {peak >> 20} MiB")
    assert bound / 10 < peak <= bound + piece


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(("family", "tile"), [("llava", 336), ("mllama", 560), ("idefics3", 512)])
def test_a_108_megapixel_photo_fits_the_default_pool(media, tmp_path, family, tile, progressive):
    file = image_file(picture(0, 16, 16), "JPEG", 6, progressive=progressive)
    frame = file.index(b"\xff\xc2" if progressive else b"\xff\xc0")
    media.load(family, tmp_path, tile=tile)
    assert (
        media.prepare(patched(file, frame + 5, struct.pack(">HH", 9000, 12_000))).decoding_bytes
        < DEFAULT_POOL
    )


def test_an_hour_of_48_khz_stereo_fits_the_default_pool(media, tmp_path):
    media.load("ultravox", tmp_path, bins=128)
    prepared = media.prepare(flac_claiming(sound_file(sound(9, 48_000, 2), 48_000, "FLAC"), 3600 * 48_000))
    assert prepared.pieces == [[3000, 0]] * 120
    assert prepared.decoding_bytes < DEFAULT_POOL

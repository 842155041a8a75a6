"""Damaged files give an error or a result. The `media` fixture fails on a crash, or if a library prints."""

import random

import numpy as np
import pytest
from support.media_files import image_file, patched, png_file, sound, sound_file
from support.media_probe import MediaError
from support.pictures import picture

PHOTO = picture(0, 61, 40)
CUT_OUT = PHOTO.copy()
CUT_OUT.putalpha(PHOTO.getchannel(0))
TONE = sound(30_000, 24_000, 2)

IMAGES = {
    "jpeg": image_file(PHOTO, "JPEG", 6),
    "progressive jpeg": image_file(PHOTO, "JPEG", progressive=True),
    "cmyk jpeg": image_file(PHOTO.convert("CMYK"), "JPEG"),
    "png": image_file(CUT_OUT, "PNG", 6),
    "palette png": image_file(CUT_OUT.convert("P"), "PNG"),
    "interlaced png": png_file(np.asarray(PHOTO), 2, 8, interlaced=True),
    "webp": image_file(CUT_OUT, "WEBP", 6),
    "lossless webp": image_file(PHOTO, "WEBP", lossless=True),
    "animated webp": image_file(PHOTO, "WEBP", save_all=True, append_images=[CUT_OUT]),
}
SOUNDS = {
    "wav": sound_file(TONE, 24_000),
    "adpcm wav": sound_file(TONE, 24_000, subtype="MS_ADPCM"),
    "flac": sound_file(TONE, 24_000, "FLAC"),
    "mp3": sound_file(np.tile(TONE, (3, 1)), 24_000, "MP3"),
    "vorbis": sound_file(TONE, 24_000, "OGG", "VORBIS"),
    "opus": sound_file(TONE, 24_000, "OGG", "OPUS"),
}
FILES = IMAGES | SOUNDS


def decoder(media, name):
    return media.image if name in IMAGES else media.audio


@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_short_is_refused(media, name):
    file = FILES[name]
    # An MP3's last five frames, and a PNG's closing chunk, may go unmissed.
    for length in [*range(60), *random.Random(0).sample(range(len(file) * 9 // 10), 40)]:
        if file[length:].startswith(b"OggS"):
            continue  # It looks just like a recording that was stopped.
        with pytest.raises(MediaError):
            decoder(media, name)(file[:length])


def test_a_jpeg_whose_scan_ends_early_is_refused_and_not_filled_with_grey(media):
    with pytest.raises(MediaError, match="premature end of data segment"):
        media.image(IMAGES["jpeg"][:-300] + b"\xff\xd9")


@pytest.mark.parametrize("name", FILES)
def test_corruption_never_crashes(media, name):
    rng = random.Random(name)
    refused = 0
    for _ in range(120):
        file = FILES[name]
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(rng.choice([64, 400, len(file)]))
            file = patched(
                file, offset, rng.choice([rng.randbytes(1), rng.randbytes(4), bytes(4), b"\xff" * 4])
            )
        try:
            assert np.isfinite(decoder(media, name)(file)).all()
        except MediaError:
            refused += 1
    assert refused > 0

"""Sound in MP4, M4A and WebM files, against PyAV, which has an FFmpeg of its own."""

import io
import random

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.media_files import sound, sound_file
from support.media_probe import MediaError
from support.videos import H264, footage, video_file

FRAGMENTED = {"movflags": "frag_keyframe+empty_moov", "frag_duration": "200000"}  # as Safari records
LIVE = {"live": "1"}  # as Chrome records


def track_file(container, codec, rate=48_000, channels=1, muxing=(), pictures=False):
    samples = sound(rate + 37, rate, channels).astype(np.float32).reshape(1, -1)
    layout = ["mono", "stereo"][channels - 1]
    file = io.BytesIO()
    with av.open(file, "w", container, options=dict(muxing)) as output:
        video = output.add_stream("mjpeg", 1, width=16, height=16, pix_fmt="yuvj420p") if pictures else None
        stream = output.add_stream(codec, rate, {"strict": "experimental"}, layout=layout)
        if video:
            output.mux(video.encode(av.VideoFrame.from_ndarray(footage(0, 1, 16, 16)[0].copy(), "rgb24")))
        frame = av.AudioFrame.from_ndarray(samples, "flt", layout)
        frame.rate, frame.pts = rate, 0
        output.mux(stream.encode(frame) + stream.encode())
    return file.getvalue()


def by_pyav(file):
    """The same sound as a WAV file."""
    with av.open(io.BytesIO(file)) as source:
        to_float = av.AudioResampler("fltp")
        frames = [one for frame in source.decode(audio=0) for one in to_float.resample(frame)]
    return sound_file(np.hstack([frame.to_ndarray() for frame in frames]).T, frames[0].rate, subtype="FLOAT")


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("ipod", "aac", {"rate": 44_100, "channels": 2}),
        ("mp4", "aac", {"pictures": True}),
        ("mp4", "aac", {"muxing": FRAGMENTED}),
        ("mp4", "libmp3lame", {}),
        ("mp4", "libopus", {}),
        ("webm", "libopus", {"channels": 2}),
        ("webm", "libopus", {"muxing": LIVE}),
    ],
)
def test_lossy_sound_agrees_with_pyav(media, container, codec, options):
    file = track_file(container, codec, **options)
    heard, expected = media.audio(file), media.audio(by_pyav(file))
    # Versions of FFmpeg differ on whether they drop the padding of the last block.
    assert 16_000 <= len(heard) <= 16_000 + 800
    assert_allclose(heard[:15_500], expected[:15_500], atol=1e-3)


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        ("ipod", "alac"),
        ("matroska", "flac"),
        ("matroska", "pcm_f32le"),
        ("mov", "pcm_s16be"),
        ("mov", "pcm_s24le"),
    ],
)
def test_lossless_sound_is_exact(media, container, codec):
    file = track_file(container, codec, 16_000, 2)
    assert_array_equal(media.audio(file), media.audio(by_pyav(file)))


def test_vorbis_is_close_to_its_source(media):
    """PyAV reads this file back as something far from its source, so it is no oracle here."""
    heard = media.audio(track_file("webm", "vorbis", 16_000, 2))
    assert_allclose(heard[3000:9000], sound(16_037, 16_000, 2).mean(axis=1)[3000:9000], atol=0.1)


def test_refusals_give_the_reason(media):
    with pytest.raises(MediaError, match="holds no audio"):
        media.audio(video_file(footage(0, 2, 16, 16), **H264))
    with pytest.raises(MediaError, match="codec is ac3"):
        media.audio(track_file("mp4", "ac3"))


@pytest.mark.parametrize(("container", "codec"), [("ipod", "aac"), ("ipod", "alac"), ("webm", "libopus")])
def test_damage_is_refused_or_harmless(media, container, codec):
    file = track_file(container, codec)
    with pytest.raises(MediaError, match="damaged or cut short"):
        media.audio(file[: len(file) // 2])
    dice = random.Random(0)
    for _ in range(40):
        damaged = bytearray(file)
        for _ in range(4):
            damaged[dice.choice([1, -1]) * dice.randrange(700)] = dice.randrange(256)
        try:
            assert np.isfinite(media.audio(bytes(damaged))).all()
        except MediaError as error:
            assert str(error).endswith(".")

"""Decoding and resampling, against soundfile and against tones computed at 16 kHz."""

import io
import struct
import subprocess

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from support.media_files import flac_claiming, image_file, patched, sound, sound_file
from support.media_probe import MediaError
from support.pictures import picture

TONE = sound(20_011, 16_000)
WAV = sound_file(TONE, 16_000)
VORBIS = sound_file(TONE, 16_000, "OGG")
ID3 = b"ID3\3\0\0\0\0\1\0" + bytes(128)


def by_soundfile(file):
    return soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)[0].mean(axis=1)


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(
    ("kind", "subtype"),
    [
        *[("WAV", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")],
        *[("WAV", subtype) for subtype in ("ULAW", "ALAW", "IMA_ADPCM", "MS_ADPCM")],
        ("WAVEX", "PCM_24"),
        ("RF64", "PCM_16"),
        ("FLAC", "PCM_16"),
        ("FLAC", "PCM_24"),
    ],
)
def test_exact_codings_pass_through(media, kind, subtype, channels):
    file = sound_file(sound(20_011, 16_000, channels), 16_000, kind, subtype)
    assert_array_equal(media.audio(file), by_soundfile(file))


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(("kind", "subtype"), [("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS")])
def test_lossy_codings_agree_within_a_16_bit_step(media, kind, subtype, channels):
    file = sound_file(sound(20_011, 16_000, channels), 16_000, kind, subtype)
    assert_allclose(media.audio(file), by_soundfile(file), atol=2**-15, rtol=0)


@pytest.mark.parametrize(
    ("rate", "channels"),
    [(4000, 1), (8000, 2), (11_025, 1), (44_100, 2), (44_101, 1), (48_000, 6), (384_000, 1)],
)
def test_any_rate_and_channel_count(media, rate, channels):
    frames = rate + 37
    heard = media.audio(sound_file(sound(frames, rate, channels), rate, subtype="FLOAT"))
    expected = sound(-(-frames * 16_000 // rate), 16_000, channels).mean(axis=1)
    assert heard.shape == expected.shape
    # The filter rings where the tone stops dead.
    assert_allclose(heard[:-500], expected[:-500], atol=1e-4)
    assert_allclose(heard[:-8], expected[:-8], atol=0.05)


def test_sound_above_8_khz_does_not_fold_down(media):
    whistle = np.sin(2 * np.pi * 9000 * np.arange(48_000) / 48_000)
    assert np.abs(media.audio(sound_file(whistle, 48_000, subtype="FLOAT"))[500:-500]).max() < 1e-4


@pytest.mark.parametrize("frames", [1, 2, 5, 4096, 4097])
@pytest.mark.parametrize("rate", [8000, 44_100])
def test_lengths_round_up(media, frames, rate):
    assert len(media.audio(sound_file(np.full(frames, 0.5), rate))) == -(-frames * 16_000 // rate)


@pytest.mark.parametrize("length", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_wav_written_to_a_pipe(media, length):
    field = struct.pack("<I", length)
    assert_array_equal(media.audio(patched(patched(WAV, 4, field), 40, field)), by_soundfile(WAV))


def test_espeak_on_standard_output(media, tmp_path):
    piped = subprocess.run(["espeak-ng", "--stdout", "hello"], capture_output=True, check=True).stdout
    subprocess.run(["espeak-ng", "-w", tmp_path / "hello.wav", "hello"], check=True)
    assert_array_equal(media.audio(piped), media.audio((tmp_path / "hello.wav").read_bytes()))


def test_flac_written_to_a_pipe(media):
    file = sound_file(TONE, 16_000, "FLAC")
    assert_array_equal(media.audio(flac_claiming(file, 0)), by_soundfile(file))


@pytest.mark.parametrize("kind", ["MP3", "FLAC"])
def test_tags_are_skipped(media, kind):
    file = sound_file(TONE, 16_000, kind)
    assert_array_equal(media.audio(ID3 + file + b"TAG" + bytes(125)), media.audio(file))


def test_mp3_of_varying_bit_rate_is_read_to_its_end_without_a_xing_header(media):
    noise_then_silence = np.pad(np.random.default_rng(0).uniform(-0.5, 0.5, 8000), (0, 80_000))
    file = sound_file(noise_then_silence, 16_000, "MP3", bitrate_mode="VARIABLE", compression_level=0.5)
    assert b"Xing" in file
    assert 88_000 <= len(media.audio(file.replace(b"Xing", bytes(4), 1))) <= 88_000 + 4 * 576


def test_mp3_inside_wav(media):
    mp3 = sound_file(TONE, 16_000, "MP3")
    header = patched(WAV[:40], 20, b"\x55\0") + struct.pack("<I", len(mp3))
    assert_array_equal(media.audio(header + mp3), media.audio(mp3))


REFUSED = {
    "sample nan": sound_file([0, np.nan], 16_000, subtype="FLOAT"),
    "sample -inf": sound_file([0, -np.inf], 44_100, subtype="FLOAT"),
    "sample 1e.30": sound_file([1e30], 16_000, subtype="FLOAT"),
    "no samples": sound_file([], 16_000),
    "rate is 10 Hz": sound_file(TONE, 10),
    "rate is 1000000 Hz": sound_file(TONE, 1_000_000),
    "256 channels": sound_file(np.zeros((4, 256)), 16_000),
    "lasts 10801 s, but the limit is 10800": flac_claiming(sound_file(TONE, 8000, "FLAC"), 10_800 * 8000 + 1),
    "over all channels": flac_claiming(sound_file(sound(9, 96_000, 8), 96_000, "FLAC"), 1 << 29),
    "holds 20011 of its 30000": flac_claiming(sound_file(TONE, 8000, "FLAC"), 30_000),
    "several streams": 2 * VORBIS,
    "fails its checksum": VORBIS[:-1] + bytes([VORBIS[-1] ^ 1]),
    "ends inside its headers": VORBIS[: VORBIS.index(b"OggS", 1)],
    "AIFF audio, but audio must be WAV, FLAC, MP3, Ogg, M4A, MP4 or WebM": sound_file(TONE, 16_000, "AIFF"),
    "MP4 data is damaged": b"\0\0\0\x18ftypM4A ",
    "AAC": ID3 + b"\xff\xf1\x50\x80",
    "JPEG image": image_file(picture(0, 8, 8), "JPEG"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals_give_the_reason(media, reason):
    with pytest.raises(MediaError, match=reason):
        media.audio(REFUSED[reason])


@pytest.mark.parametrize("seed", range(12))
def test_windows_of_a_stream_are_those_of_the_whole_spectrogram(media, seed):
    random = np.random.default_rng(seed)
    rate, kind = [(16_000, "WAV"), (44_100, "FLAC"), (1000, "WAV"), (22_050, "OGG")][seed % 4]
    count = random.integers(rate, 6 * rate)
    # The loudest moment may be anywhere, and much lies below the floor that it sets.
    fading = np.roll(np.geomspace(0.2, 1e-6, count), random.integers(count))
    file = sound_file((random.normal(size=count) * fading).astype(np.float32), rate, kind)
    samples = media.audio(file)
    whole = media.mel(samples, len(samples), 128)
    frames, length = whole.shape[1], random.integers(1, 200)
    seeks = [0, *sorted(random.integers(frames, size=6)), frames - 1, frames // 2, frames // 2]
    padded = np.pad(whole, [(0, 0), (0, length)])
    expected = [padded[:, seek : seek + length] for seek in seeks]
    assert_array_equal(media.mel_windows(file, 128, length, seeks), expected)

"""Video files, against the frames that PyAV decodes from them."""

import io
import json
import re
import struct
from pathlib import Path

import av
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from support.media_files import image_file, patched, sound, sound_file
from support.media_probe import MediaError
from support.videos import H264, LOSSLESS, VP9, decoded, footage, video_file

WIDTH, HEIGHT = 70, 46
FRAMES = footage(0, 40, WIDTH, HEIGHT)
EVERY_FRAME = {"do_sample_frames": False}
QUIET_X265 = {"x265-params": "log-level=none:keyint=12"}
VP9_IN_MP4 = VP9 | {"container": "mp4", "options": {"deadline": "realtime", "g": "99999"}}


def bt709_in_full_range(stream):
    stream.codec_context.colorspace, stream.codec_context.color_range = 1, 2


ENCODINGS = {
    "h264 in mp4": H264 | {"options": {"g": "12"}},
    "open groups": H264 | {"options": {"x264-params": "keyint=12:open-gop=1:b-adapt=0:bframes=3"}},
    "intra refresh": H264 | {"options": {"x264-params": "keyint=8:intra-refresh=1"}},
    "fragments": H264 | {"options": {"g": "12"}, "muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "bt709": H264 | {"prepare": bt709_in_full_range},
    "full chroma": H264 | {"pixels": "yuv444p"},
    "h264 in matroska": H264 | {"container": "matroska"},
    "h264 in avi": H264 | {"container": "avi"},
    "hevc in quicktime": {"container": "mov", "codec": "libx265", "options": QUIET_X265},
    "10 bits": {"container": "mp4", "codec": "libx265", "pixels": "yuv420p10le", "options": QUIET_X265},
    "vp9 in webm": VP9,
    "live webm": VP9 | {"muxing": {"live": "1"}},
    "vp8": {"container": "webm", "codec": "libvpx"},
    "av1": {"container": "mp4", "codec": "libsvtav1"},
    "mpeg-4": {"container": "mp4", "codec": "mpeg4", "options": {"bf": "2"}},
    "mpeg-4 in avi": {"container": "avi", "codec": "mpeg4"},
    "motion jpeg": {"container": "avi", "codec": "mjpeg", "pixels": "yuvj420p"},
    "png": {"container": "mov", "codec": "png", "pixels": "rgb24"},
    "ffv1": LOSSLESS,
}


@pytest.fixture
def media(media, tmp_path):
    """Its values are the levels of the frames as they were decoded."""
    settings = {"do_resize": False, "do_rescale": False, "do_normalize": False}
    (tmp_path / "video_preprocessor_config.json").write_text(json.dumps(settings))
    media.load("qwen3-vl", tmp_path, tile=2, tiles=1 << 24)
    return media


def tinted(frames):
    """Of one hue, since versions of libswscale spread chroma differently for deep pixels and odd sides."""
    return frames[..., :1] // 2 + np.uint8([90, 40, 10])


def levels(media, *pieces, size=(WIDTH, HEIGHT)):
    return media.values(*pieces).reshape(-1, 3, size[1], size[0]).transpose(0, 2, 3, 1)


@pytest.mark.parametrize("name", ENCODINGS)
def test_frames_are_pyavs_in_any_order(media, name):
    file = video_file(tinted(FRAMES) if name == "10 bits" else FRAMES, **ENCODINGS[name])
    assert media.prepare_video(file, **EVERY_FRAME).seconds == pytest.approx(np.arange(0.05, 4, 0.2))
    every = levels(media)
    # Versions of libswscale round differently. The next frame is some tens of levels away.
    assert np.abs(every - decoded(file)).max() <= (0 if name in ("png", "ffv1") else 3)

    media.prepare_video(file, num_frames=10)
    pairs = every[np.linspace(0, 39, 10).round().astype(int)].reshape(5, 2, HEIGHT, WIDTH, 3)
    for order in ([0, 1, 2, 3, 4], [3, 4, 1, 1, 0, 2]):
        assert_array_equal(levels(media, *order), np.concatenate(pairs[order]))


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_turned_upright(media, degrees, mirrored):
    def turn(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    media.prepare_video(video_file(FRAMES[:2], **ENCODINGS["png"], prepare=turn))
    expected = np.rot90(FRAMES[:2], degrees // 90, (1, 2))[:, :, :: -1 if mirrored else 1]
    assert_array_equal(levels(media, size=expected.shape[2:0:-1]), expected)


def remuxed(file, change, with_sound=False):
    """`change` is given each packet, and says whether to keep it."""
    result = io.BytesIO()
    with av.open(io.BytesIO(file)) as source, av.open(result, "w", "mp4") as output:
        if with_sound:
            track = output.add_stream("aac", 8000, layout="mono")
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size and change(packet):
                packet.stream = stream
                output.mux(packet)
        if with_sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 48000), np.float32), "fltp", "mono")
            silence.sample_rate = 8000
            output.mux(track.encode(silence) + track.encode())
    return result.getvalue()


def test_an_edit_list_hides_frames_and_sound_is_passed_over(media):
    def start_earlier(packet):
        shift = int(0.6 / packet.time_base)
        packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
        return True

    whole = video_file(FRAMES, **H264)
    media.prepare_video(whole, **EVERY_FRAME)
    expected = levels(media)[6:]
    media.prepare_video(remuxed(whole, start_earlier, with_sound=True), **EVERY_FRAME)
    assert_array_equal(levels(media), expected)


@pytest.mark.parametrize(
    ("io_arguments", "arguments", "frames"),
    [
        ({}, {}, 8),
        ({"fps": 5}, {}, 20),
        ({"fps": 5}, {"fps": 1.5}, 6),
        ({"fps": -1, "num_frames": -1}, {}, 8),
        ({"num_frames": 32}, {}, 8),
        ({"num_frames": 6}, {"fps": 5}, 6),
        ({"max_frames": 4}, {}, 4),
        ({}, {"min_frames": 12}, 12),
    ],
)
def test_how_many_frames_are_sampled(media, io_arguments, arguments, frames):
    media.ask("io", text=json.dumps({"video": io_arguments}))
    assert 2 * len(media.prepare_video(video_file(FRAMES, **VP9), **arguments).pieces) == frames


@pytest.mark.parametrize("name", ["h264 in mp4", "fragments", "vp9 in webm", "ffv1", "motion jpeg"])
def test_a_file_that_is_cut_short_is_refused(media, name):
    muxing = {"muxing": {"movflags": "frag_keyframe"}} if name == "h264 in mp4" else {}
    file = video_file(FRAMES, **ENCODINGS[name] | muxing)
    for share in (0.02, 0.3, 0.61, 0.9):
        with pytest.raises(MediaError, match="damaged or cut short"):
            media.prepare_video(file[: int(share * len(file))])


@pytest.mark.parametrize("name", ["h264 in mp4", "hevc in quicktime", "vp9 in webm", "av1", "mpeg-4 in avi"])
def test_damage_is_refused_or_harmless(media, name):
    file = video_file(FRAMES, **ENCODINGS[name])
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(40):
        try:
            media.prepare_video(
                patched(file, rng.integers(12, len(file) - 64), rng.bytes(rng.choice([1, 64])))
            )
            assert 0 <= media.values().min() <= media.values().max() <= 255
        except MediaError:
            refused += 1
    assert refused >= 4


def claiming(file, width, height):
    """Only the container gives the size of VP9's frames, until they are decoded."""
    return patched(file, file.index(b"vp09", file.index(b"stsd")) + 28, struct.pack(">HH", width, height))


def test_what_is_no_video_is_named(media):
    voice = io.BytesIO()
    with av.open(voice, "w", "webm") as output:
        stream = output.add_stream("libopus", 48000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4800), np.int16), "s16", "mono")
        silence.sample_rate = 48000
        output.mux(stream.encode(silence) + stream.encode())
    for file, message in [
        (b"", "is empty, but a video must be MP4"),
        (image_file(Image.fromarray(FRAMES[0]), "JPEG"), "is a JPEG image"),
        (sound_file(sound(800, 8000), 8000), "is WAV audio"),
        (b"#EXTM3U\n#EXTINF:1,\nother.ts\n", "in an unknown format"),
        (b"ffconcat version 1.0\nfile other.mp4\n", "in an unknown format"),
        (voice.getvalue(), "holds no video"),
        (
            video_file(FRAMES, container="avi", codec="huffyuv", pixels="rgb24"),
            "codec is huffyuv, but it must be",
        ),
    ]:
        with pytest.raises(MediaError, match=message):
            media.prepare_video(file)


def test_limits_are_met_before_any_decoding(media):
    tiny = np.zeros((16, 16, 3), np.uint8)
    long = video_file([tiny] * 8200, **VP9_IN_MP4)
    table = long.index(b"stsz")
    for file, arguments, message in [
        (claiming(long, 8192, 4098), {}, "is 8192 x 4098, but the limit is 33554432 pixels"),
        (claiming(long, 8192, 4096), {}, "has 8200 frames, but the limit at 8192 x 4096 is 8192"),
        (claiming(long, 4096, 2048), {"num_frames": 2}, "comes 8199 frames after a key frame .* is 1024"),
        (long, EVERY_FRAME, "has 8200 frames, but the limit is 4096"),
        (patched(long, table + 8, struct.pack(">II", 1, 10**8)), {}, "more samples than it has bytes"),
        (video_file([tiny] * 3, "1/30000", **LOSSLESS), {}, "lasts 90000 s"),
    ]:
        with pytest.raises(MediaError, match=message):
            media.prepare_video(file, **arguments)


def test_samples_cannot_share_their_bytes_without_end(media):
    file = video_file(FRAMES, **VP9_IN_MP4)
    # Each sample becomes a chunk, and each chunk starts where the first does.
    sizes, chunks = file.index(b"stsz"), file.index(b"stco")
    file = patched(file, file.index(b"stsc") + 16, struct.pack(">I", 1))
    file = patched(file, sizes + 8, struct.pack(">I", len(file) // 2))
    table = struct.pack(">I4sII", 176, b"stco", 0, 40) + file[chunks + 12 : chunks + 16] * 40
    file = file[: chunks - 4] + table
    for box in (b"moov", b"trak", b"mdia", b"minf", b"stbl"):
        start = file.index(box) - 4
        file = patched(file, start, struct.pack(">I", len(file) - start))
    with pytest.raises(MediaError, match="far larger than the file"):
        media.prepare_video(file)


def element(name, content):
    return bytes.fromhex(name) + (1 << 56 | len(content)).to_bytes(8, "big") + content


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (element("1654ae6b", b"\xae\x80" * 20_000), "256 KiB of tracks, tags and chapters"),
        (element("1254c367", element("7373", b"\x67\xc8\x80" * 100_000)), "256 KiB of tracks, tags"),
        (element("1c53bb6b", b"\xbb\x80" * 200_000), "2048 KiB of cue points"),
        (
            element("1654ae6b", element("ae", element("6d80", element("6240", element("5032", b"\x02"))))),
            "compressed codec data",
        ),
    ],
    ids=["tracks", "tags", "cues", "compression"],
)
def test_matroska_headers_that_would_swell_are_refused_wherever_they_are(media, header, message):
    with pytest.raises(MediaError, match=message):
        media.prepare_video(video_file(FRAMES, **LOSSLESS) + element("ec", header))


def test_a_large_attachment_is_no_header(media):
    attachments = element("1941a469", element("61a7", element("465c", bytes(1 << 20))))
    assert media.prepare_video(video_file(FRAMES, **LOSSLESS) + attachments)


def test_odd_sides(media, tmp_path):
    media.load("qwen3-vl", tmp_path, tile=1)
    file = video_file(tinted(footage(0, 2, 71, 45)), **VP9)
    media.prepare_video(file)
    assert np.abs(levels(media, size=(71, 45)) - decoded(file)).max() <= 3


def test_frames_larger_than_the_header_states_are_not_decoded(media):
    media.prepare_video(claiming(video_file(footage(0, 2, 640, 480), **VP9_IN_MP4), 16, 16))
    with pytest.raises(MediaError, match="exceeds specified max pixel count"):
        media.values()


@pytest.mark.parametrize(
    "encoding",
    [H264 | {"options": {"preset": "ultrafast", "refs": "16"}}, H264 | {"pixels": "yuv444p10le"}, VP9],
    ids=["16 references", "10 bits", "vp9"],
)
def test_the_peak_of_memory_stays_under_the_bound(media, encoding):
    process = Path("/proc", str(media.process.pid))
    if re.search("lib[at]san", (process / "maps").read_text()):
        pytest.skip("a sanitizer's own memory would be counted")

    def resident(field):
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", (process / "status").read_text())[1])

    file = video_file([np.full((720, 1280, 3), level, np.uint8) for level in range(20)], **encoding)
    bound = media.prepare_video(file, do_resize=True, min_pixels=4, max_pixels=4096).decoding_bytes
    before = resident("VmRSS")
    media.ask("decode", 0)
    peak = resident("VmHWM") - before
    print(f"bound {bound >> 20} MiB, peak {peak >> 20} MiB")
    assert bound / 10 < peak <= bound

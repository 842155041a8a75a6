"""Image and sound files, among them kinds that Pillow reads but cannot write."""

import io
import struct
import zlib

import numpy as np
import soundfile
from PIL import ExifTags, Image

ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]


def image_file(image, kind, orientation=None, **options):
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Orientation] = orientation
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def png_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png_file(samples, colour_type, depth, interlaced=False, before=b"", after=b"", size=None):
    """`samples` is [height][width][channels]. `before` and `after` are chunks around the pixels."""

    def line(row):
        bits = row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
        return b"\0" + np.packbits(bits.astype(np.uint8)).tobytes()

    passes = [samples[y::down, x::right] for x, y, right, down in (ADAM7 if interlaced else [(0, 0, 1, 1)])]
    lines = b"".join(line(row) for part in passes if part.size for row in part)
    header = struct.pack(">IIBBBBB", *(size or samples.shape[1::-1]), depth, colour_type, 0, 0, interlaced)
    pixels = png_chunk(b"IDAT", zlib.compress(lines, 1))
    return (
        b"\x89PNG\r\n\x1a\n" + png_chunk(b"IHDR", header) + before + pixels + after + png_chunk(b"IEND", b"")
    )


def sound(frames, rate, channels=1):
    """A different tone in each channel, with a slow swell."""
    time = np.arange(frames)[:, None] / rate
    pitch = 220 + 130 * np.arange(channels)
    return (0.5 * np.sin(2 * np.pi * pitch * time) * np.sin(5 * time)).astype(np.float32)


def sound_file(samples, rate, kind="WAV", subtype=None, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=kind, **options)
    return file.getvalue()


def patched(file, offset, replacement):
    return file[:offset] + replacement + file[offset + len(replacement) :]


def flac_claiming(file, frames):
    """The same FLAC file with another length in its header, where 0 means unknown."""
    fields = int.from_bytes(file[18:26]) >> 36 << 36
    return patched(file, 18, (fields | frames).to_bytes(8))

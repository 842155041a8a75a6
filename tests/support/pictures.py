"""Seeded pictures and clips, and the chat messages that carry them."""

import base64
import io
import wave

import numpy as np

SAMPLE_RATE = 16_000


def picture(seed, width, height):
    """Patches of colour under noise, so that pictures differ at every scale."""
    from PIL import Image  # Clips do without it.

    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (3, 3, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
    return Image.fromarray((smooth + rng.integers(-60, 60, smooth.shape)).clip(0, 255).astype(np.uint8))


def clip(seed, samples):
    """16-bit samples: a new tone every twentieth of a second, over faint noise."""
    rng = np.random.default_rng(seed)
    note = np.arange(samples) // (SAMPLE_RATE // 20)
    pitch, loudness = rng.uniform([100, 0.1], [6000, 0.8], (note[-1] + 1, 2))[note].T
    sound = loudness * np.sin(2 * np.pi * np.cumsum(pitch) / SAMPLE_RATE) + rng.normal(0, 0.01, samples)
    return (sound * 32767).astype(np.int16)


def is_picture(part):
    return not isinstance(part, (str, np.ndarray))


def file_of(item):
    """A picture as PNG unless its `format` says otherwise, or a clip as WAV."""
    file = io.BytesIO()
    if is_picture(item):
        item.save(file, item.format or "PNG", compress_level=1)
    else:
        with wave.open(file, "wb") as sound:
            sound.setparams((1, 2, SAMPLE_RATE, len(item), "NONE", ""))
            sound.writeframes(item.tobytes())
    return file.getvalue()


def data_url(item):
    label = f"image/{(item.format or 'PNG').lower()}" if is_picture(item) else "audio/wav"
    return f"data:{label};base64,{base64.b64encode(file_of(item)).decode()}"


def messages(parts):
    """One user turn of strings, pictures and clips."""

    def content(part):
        if isinstance(part, str):
            return {"type": "text", "text": part}
        if isinstance(part, dict):
            return part
        kind = "image_url" if is_picture(part) else "audio_url"
        return {"type": kind, kind: {"url": data_url(part)}}

    return [{"role": "user", "content": [content(part) for part in parts]}]

"""Drives tests/media/media_probe.cpp."""

import json
import subprocess
import tempfile
from types import SimpleNamespace

import numpy as np

from support.paths import probe

FAMILIES = [
    "llava",
    "mllama",
    "idefics3",
    "ultravox",
    "whisper",
    "gemma3",
    "gemma4",
    "qwen2.5-vl",
    "qwen3-vl",
]


class MediaError(Exception):
    pass


class ModelError(Exception):
    pass


class MediaProbe:
    """One process, which must end well and print nothing."""

    def __enter__(self):
        self._printed = tempfile.TemporaryFile()
        self.process = subprocess.Popen(
            [probe("media_probe")], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._printed
        )
        return self

    def __exit__(self, *_):
        self.process.communicate()
        with self._printed as printed:
            printed.seek(0)
            text = printed.read().decode(errors="replace")
        assert (self.process.returncode, text) == (0, ""), f"status {self.process.returncode}: {text}"

    def ask(self, command, *numbers, text="", payload=b""):
        words = " ".join(map(str, [command, *numbers, len(payload)]))
        self.process.stdin.write(f"{words}\n{text}\n".encode() + payload)
        self.process.stdin.flush()
        line = self.process.stdout.readline().decode()
        assert line, "the probe died"
        kind, length, details = line.split(" ", 2)
        answer = self.process.stdout.read(int(length))
        if kind != "ok":
            raise {"MediaError": MediaError, "ModelError": ModelError}[kind](answer.decode())
        return json.loads(details), answer

    def image(self, file):
        shape, rgb = self.ask("image", payload=file)
        return np.frombuffer(rgb, np.uint8).reshape(shape)

    def resize(self, image, size, resample):
        _, rgb = self.ask("resize", *image.size, *size, int(resample), payload=image.tobytes())
        return np.frombuffer(rgb, np.uint8).reshape(size[1], size[0], 3)

    def audio(self, file):
        return np.frombuffer(self.ask("audio", payload=file)[1], np.float32)

    def mel(self, samples, padded, bins):
        _, values = self.ask("mel", padded, bins, payload=samples.tobytes())
        return np.frombuffer(values, np.float32).reshape(bins, -1)

    def mel_windows(self, file, bins, frames, seeks):
        _, values = self.ask("windows", bins, frames, *seeks, payload=file)
        return np.frombuffer(values, np.float32).reshape(len(seeks), bins, frames)

    def load(self, family, folder, tile=32, tiles=None, bins=80, frames=3000):
        is_audio = family in ("ultravox", "whisper")
        tiles = tiles or {"mllama": 4, "gemma4": 280, "qwen2.5-vl": 16384, "qwen3-vl": 16384}.get(family, 1)
        shape = (0, 1, bins, frames) if is_audio else (tile, tiles, 0, 0)
        self.ask("model", FAMILIES.index(family), *shape, text=folder)

    def prepare(self, item, rate=16_000, **arguments):
        """A file's bytes, a Pillow image, mono samples, or pixel values."""
        if isinstance(item, bytes):
            words = ["file"]
        elif isinstance(item, np.ndarray):
            words = ["samples", rate] if item.ndim == 1 else ["values"]
        else:
            words = ["pixels", *item.size]
        payload = item if isinstance(item, bytes) else item.tobytes()
        return SimpleNamespace(**self.ask(*words, text=json.dumps(arguments), payload=payload)[0])

    def process_item(self, item, **arguments):
        """As `prepare`, with the `values` of all pieces, end to end."""
        prepared = self.prepare(item, **arguments)
        prepared.values = self.values()
        return prepared

    def prepare_video(self, video, metadata=None, **arguments):
        """A file's bytes, or an array of frames."""
        words, payload = ["video"], video
        if isinstance(video, np.ndarray):
            count, height, width, _ = video.shape
            words = ["frames", count, width, height]
            payload = video.tobytes() + (b"" if metadata is None else json.dumps(metadata).encode())
        return SimpleNamespace(**self.ask(*words, text=json.dumps(arguments), payload=payload)[0])

    def values(self, *pieces):
        """Of these pieces of the last item, or of all, end to end."""
        return np.frombuffer(self.ask("decode", 1, *pieces)[1], np.float32)

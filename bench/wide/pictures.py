"""A question about a picture, from the request to the end of the reply."""

import base64
import io

import numpy as np
from PIL import Image

from bench import arguments, cache, large_model, peer_build
from bench.programs import BenchError, Server
from bench.wide import servers
from bench.wide.contest import Row, Setup
from bench.wide.results import Result
from bench.workloads import PLAIN, Model

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
SIZE = (1280, 320)  # The model cuts it into four tiles, and also looks at the whole.
GENERATE = 32


def picture_url(seed: int) -> str:
    """A JPEG with the grain of a photograph."""
    with Image.open(large_model.EXAMPLES / "house.png") as house:
        pixels = np.asarray(house.convert("RGB").resize(SIZE))
    grainy = np.clip(pixels + np.random.default_rng(seed).normal(0, 4, pixels.shape), 0, 255)
    Image.fromarray(grainy.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def picture(setup: Setup) -> list[Result]:
    model, weights = Model(MODEL, arguments.find_model(MODEL, setup.build)), servers.peer_type(PLAIN)
    encoder = peer_build.CACHE / "models" / f"mmproj-{cache.identity_of(model.folder)}-{weights}.gguf"
    if not encoder.exists():
        peer_build.build()
        with cache.making(encoder) as partial:
            peer_build.run_converter("hf", model.folder, weights, partial, "--mmproj")
    lengths = []

    def load(server: Server, seed: int) -> list[float]:
        image = {"type": "image_url", "image_url": {"url": picture_url(seed)}}
        messages = [{"role": "user", "content": [image, {"type": "text", "text": "Describe this picture."}]}]
        length, first, each = servers.time_stream(server, servers.CHAT, GENERATE, messages=messages)
        lengths.append(length)
        if max(lengths) > 1.05 * min(lengths):
            raise BenchError(f"the engines make prompts of different lengths: {lengths}")
        return [first + each * (GENERATE - 1)]

    title = f"SmolVLM-256M: a picture of {SIZE[0]} x {SIZE[1]}, and a reply of {GENERATE} tokens"
    return servers.compare(
        setup, {title: "s"}, model, load, length=2047, peer_flags=["--mmproj", str(encoder)]
    )


ROWS: dict[str, Row] = {"picture": picture}

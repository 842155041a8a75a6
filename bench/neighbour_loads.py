"""Heavy requests, each with the small one that must not wait for it."""

import base64
import dataclasses
import http.client
import io
import itertools
import json
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from bench import http_load
from bench.programs import LOOPBACK, RUN_TIMEOUT_S, BenchError, Server, post_json

VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
SPEECH_MODEL = "openai/whisper-tiny"
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
SAMPLE_RATE = 16_000
ORDINARY_IDS = 49_152

Request = Callable[[Server], object]


def complete(**fields: Any) -> Request:
    return lambda server: post_json(server, COMPLETIONS, seed=0, **fields)


def chat(content: object, **fields: Any) -> Request:
    messages = [{"role": "user", "content": content}]
    return lambda server: post_json(server, CHAT, messages=messages, seed=0, **fields)


GREETING = chat("Hi", max_tokens=1)


@dataclasses.dataclass(frozen=True)
class Load:
    title: str
    make_heavy: Callable[[], Sequence[Request]]  # They are sent at once.
    make_short: Callable[[], Request] = lambda: GREETING
    model: str | None = None  # None is the default model.
    can_stream: bool = True
    # It needs nearly all of the host pool, and so starts only when the stream has ended.
    waits_for_stream: bool = False


def transcribe(seconds: int) -> Request:
    """Of silence, which FLAC keeps under the limit for a body."""
    import numpy as np
    import soundfile

    file = io.BytesIO()
    soundfile.write(file, np.zeros(seconds * SAMPLE_RATE, np.int16), SAMPLE_RATE, format="FLAC")
    head = b'--cut\r\nContent-Disposition: form-data; name="file"; filename="clip.flac"\r\n\r\n'
    body = head + file.getvalue() + b"\r\n--cut--\r\n"

    def send(server: Server) -> None:
        with closing(http.client.HTTPConnection(LOOPBACK, server.port, timeout=RUN_TIMEOUT_S)) as connection:
            headers = {"Content-Type": "multipart/form-data; boundary=cut"}
            connection.request("POST", "/v1/audio/transcriptions", body, headers)
            if (response := connection.getresponse()).status != 200:
                raise BenchError(f"a transcription answered {response.status}: {response.read(300)!r}")

    return send


def describe_picture() -> list[Request]:
    from PIL import Image

    file = io.BytesIO()
    Image.effect_mandelbrot((640, 480), (-2, -1, 2 / 3, 1), 50).save(file, "PNG")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    return [chat([{"type": "image_url", "image_url": {"url": url}}], max_tokens=1)]


def require_calls(clients: int, count: int) -> list[Request]:
    def tool(client: int, number: int) -> dict[str, Any]:
        fields = {f"city_{client}": {"type": "string"}, f"days_{number}": {"type": "integer"}}
        parameters = {"type": "object", "properties": fields, "required": list(fields)}
        return {"type": "function", "function": {"name": f"plan_{number}", "parameters": parameters}}

    tool_lists = ([tool(client, number) for number in range(count)] for client in range(clients))
    return [chat("Plan a trip.", tools=tools, tool_choice="required", max_tokens=24) for tools in tool_lists]


def new_choices() -> Request:
    """Each has a word of its own, so that it is compiled."""
    numbers = itertools.count()
    return lambda server: chat("Hi", max_tokens=1, guided_choice=["yes", "no", f"{next(numbers)}"])(server)


def prompts(count: int, length: int) -> list[list[int]]:
    return http_load.make_prompts(count, length, ORDINARY_IDS, seed=0)


MANY_WORDS: dict[str, Any] = {"prompt": "Once upon a time", "n": 64, "max_tokens": 48, "ignore_eos": True}
LOADS = {
    "plain": Load("`n` 64, without a format", lambda: [complete(**MANY_WORDS)]),
    "regex": Load(
        r"`n` 64, with the regex `(\w+\s?){1,50}`",
        lambda: [complete(**MANY_WORDS, guided_regex=r"(\w+\s?){1,50}")],
    ),
    "pool": Load(
        "A prompt of 2.3 MB that waits for the host pool",
        lambda: [complete(prompt=json.dumps(prompts(1, 340_000)), truncate_prompt_tokens=512, max_tokens=1)],
        waits_for_stream=True,
    ),
    "prompt": Load("A prompt of 8,000 tokens", lambda: [complete(prompt=prompts(1, 8000), max_tokens=1)]),
    "choices": Load(
        "Three prompts with `n` 128",
        lambda: [complete(prompt=prompts(3, 16), n=128, max_tokens=32, ignore_eos=True)],
    ),
    "compiling": Load(
        'Four regexes like `[^"]{0,1000}`, then a `choice`',
        lambda: [complete(prompt="A", guided_regex=f'[^"]{{0,{1000 - i}}}', max_tokens=8) for i in range(4)],
        new_choices,
    ),
    "tools": Load("64 clients, each requiring one of 128 tools", partial(require_calls, 64, 128)),
    "picture": Load("A picture of 640 x 480 on SmolVLM", describe_picture, model=VISION_MODEL),
    "speech": Load(
        "Two recordings of 45 minutes on Whisper tiny, then 3 s",
        lambda: [transcribe(45 * 60)] * 2,
        partial(transcribe, 3),
        SPEECH_MODEL,
        can_stream=False,
    ),
}

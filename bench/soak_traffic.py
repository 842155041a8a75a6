"""The soak's model and requests, and what each request must get back."""

import base64
import dataclasses
import io
import json
import random
from pathlib import Path
from typing import Any

from PIL import Image

from bench.full_size_media import write_tokenizer
from bench.programs import LOOPBACK, BenchError

Json = dict[str, Any]

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
VOCABULARY, LENGTH, SIDE = 512, 256, 32
WORDS = ["mortise", "tenon", "dovetail", "rabbet", "dado", "kerf", "chamfer", "grain"]
SCHEMA = {
    "type": "object",
    "properties": {"joint": {"enum": WORDS}, "glued": {"type": "boolean"}},
    "required": ["joint", "glued"],
    "additionalProperties": False,
}


def write_model(folder: Path) -> None:
    """A LLaVA so small that the server's time goes to its clients."""
    layers = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 1}
    text = {"model_type": "llama", "vocab_size": VOCABULARY + 1, "max_position_embeddings": LENGTH}
    config = {
        "architectures": ["LlavaForConditionalGeneration"],
        "model_type": "llava",
        "torch_dtype": "float32",
        "image_token_index": VOCABULARY,
        "text_config": layers | text | {"num_key_value_heads": 1, "eos_token_id": 256},
        "vision_config": layers | {"model_type": "clip_vision_model", "image_size": SIDE, "patch_size": 16},
    }
    processor = {"size": {"shortest_edge": SIDE}, "crop_size": {"height": SIDE, "width": SIDE}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    write_tokenizer(folder, VOCABULARY, "<image>")


@dataclasses.dataclass(frozen=True)
class Case:
    kind: str
    path: str
    body: Json | bytes
    status: int = 200

    def on_the_wire(self, request_id: str, stream: bool) -> bytes:
        body = self.body
        if isinstance(body, dict):
            body = json.dumps(body | {"stream": stream}).encode()
        head = f"POST {self.path} HTTP/1.1\r\nHost: {LOOPBACK}\r\nX-Request-Id: {request_id}\r\n"
        return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def _chat(rng: random.Random, *parts: Json) -> Json:
    text = {"type": "text", "text": " ".join([*rng.choices(WORDS, k=rng.randrange(8)), str(rng.random())])}
    return {"messages": [{"role": "user", "content": [*parts, text]}], "logprobs": True}


def _image(rng: random.Random, whole: bool = True) -> Json:
    file = io.BytesIO()
    Image.frombytes("RGB", (SIDE, SIDE), rng.randbytes(3 * SIDE * SIDE)).save(file, "PNG")
    data = base64.b64encode(file.getvalue()[: None if whole else 1000]).decode()
    return {"type": "image_url", "image_url": {"url": "data:image/png;base64," + data}}


def good_case(rng: random.Random) -> Case:
    fields = {"seed": rng.getrandbits(32), "max_tokens": rng.randint(1, 48), "return_token_ids": True}
    kind = rng.choice(["completion", "completion", "chat", "structured", "image"])
    if kind == "completion":
        # Many share a start, so that cached blocks are shared too.
        prompt = [rng.randrange(4)] * rng.choice([1, 40]) + rng.choices(range(256), k=rng.randint(1, 80))
        return Case(kind, COMPLETIONS, fields | {"prompt": prompt, "n": rng.choice([1, 1, 3]), "logprobs": 0})
    if kind == "structured":
        return Case(kind, CHAT, fields | _chat(rng) | {"structured_outputs": {"json": SCHEMA}})
    return Case(kind, CHAT, fields | (_chat(rng, _image(rng)) if kind == "image" else _chat(rng)))


def bad_cases(rng: random.Random) -> list[Case]:
    return [
        Case("bad", COMPLETIONS, b'{"prompt": ', 400),
        Case("bad", COMPLETIONS, b'{"prompt": ' + b"[" * 5000, 400),
        Case("bad", COMPLETIONS, rng.randbytes(20_000), 400),
        Case("bad", COMPLETIONS, {"prompt": [10**6]}, 400),
        Case("bad", COMPLETIONS, {"prompt": [5] * (LENGTH + 1)}, 400),
        Case("bad", COMPLETIONS, {"prompt": [5], "n": 10**6}, 400),
        Case("bad", COMPLETIONS, {"prompt": [5], "structured_outputs": {"regex": "("}}, 400),
        Case("bad", COMPLETIONS, {"prompt": [5], "model": "another"}, 404),
        Case("bad", CHAT, _chat(rng, _image(rng, whole=False)), 400),
        Case("bad", "/nowhere", b"{}", 404),
        Case("bad", "/not http", b"", 400),
    ]


def content_of(case: Case, request_id: str, stream: bool, body: bytes) -> str:
    """Each choice's ids, text, log-probabilities and ending, in a form that streaming does not change."""
    frames = body.split(b"\n\n")
    if stream and frames[-2:] != [b"data: [DONE]", b""]:
        raise BenchError(f"the stream of {request_id} did not finish: {body[-300:]!r}")
    choices: dict[int, Json] = {}
    for frame in frames[:-2] if stream else [body]:
        reply = json.loads(frame.removeprefix(b"data: "))
        if reply.get("id", "").partition("-")[2] != request_id:
            raise BenchError(f"{request_id} got {frame[:300]!r}")
        for part in reply["choices"]:
            choice = choices.setdefault(part["index"], {"ids": [], "text": "", "logprobs": []})
            scores = part.get("logprobs") or {}
            choice["ids"] += part.get("token_ids") or []
            choice["end"] = part["finish_reason"]
            if case.path == CHAT:
                choice["text"] += part["delta" if stream else "message"].get("content") or ""
                choice["logprobs"] += [token["logprob"] for token in scores.get("content", [])]
            else:
                choice["text"] += part["text"]
                choice["logprobs"] += scores["token_logprobs"]
    return json.dumps(choices, sort_keys=True)

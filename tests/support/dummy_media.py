"""Vision and audio models that are only a configuration and a tokenizer, for `--load-format dummy`."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

from tokenizers import AddedToken

from support import bigram, tokenizer_kinds
from support.server import serve

CHAT = "/v1/chat/completions"
IDLE = {"server_load": 0, "host_pool_used": 0, "host_pool_waiting": 0, "blocks_used": 0, "media_held": 0}
SIDE = 32  # of a tile
IMAGE_TOKENS = 4  # for each of LLaVA's or Idefics3's pieces
PIECE_SAMPLES = 51_200  # Ultravox's, which take 20 tokens

_SPECIAL = [
    *("<image>", "<fake_token_around_image>", "<global-img>"),
    *("<|reserved_special_token_0|>", "<|image|>"),
]
_VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "image_size": SIDE}
_SOUND = {
    "model_type": "whisper",
    "d_model": 32,
    "encoder_layers": 1,
    "encoder_attention_heads": 1,
    "encoder_ffn_dim": 32,
    "num_mel_bins": 80,
    "max_source_positions": PIECE_SAMPLES // 320,
}
STRING_TEMPLATE = "{{ bos_token }}{% for m in messages %}[{{ m.content }}]{% endfor %}"


def parts_template(placeholder, start="{{ bos_token }}"):
    return (
        start + "{% for m in messages %}{% for part in m.content %}"
        "{% if part.type == 'text' %}{{ part.text }}{% else %}" + placeholder + "{% endif %}"
        "{% endfor %}{% endfor %}"
    )


def _family(family, tokenizer):
    """Its configuration, its processor's, and its template."""
    image, last = tokenizer.token_to_id("<image>"), tokenizer.token_to_id("<|image|>")
    text = bigram.config(vocab_size=last + 1, max_position_embeddings=2048, eos_token_id=5)
    square = {"height": SIDE, "width": SIDE}
    if family == "llava":
        vision = _VISION | {"model_type": "clip_vision_model", "num_attention_heads": 1, "patch_size": 16}
        config = {"vision_config": vision, "image_token_index": image, "text_config": text}
        return config, {"size": {"shortest_edge": SIDE}, "crop_size": square}, parts_template("<image>", "")
    if family == "idefics3":
        vision = _VISION | {"num_attention_heads": 1, "patch_size": 8}
        config = {"vision_config": vision, "image_token_id": image, "scale_factor": 2, "text_config": text}
        sizes = {"size": {"longest_edge": 2 * SIDE}, "max_image_size": {"longest_edge": SIDE}}
        return config, sizes, parts_template("<image>")
    if family == "mllama":
        vision = _VISION | {"attention_heads": 1, "patch_size": 16, "num_global_layers": 1}
        vision |= {"intermediate_layers_indices": [0], "vision_output_dim": 64, "max_num_tiles": 4}
        text |= {"model_type": "mllama_text_model", "vocab_size": last}
        text |= {"num_hidden_layers": 2, "cross_attention_layers": [1]}
        config = {"vision_config": vision, "image_token_index": last, "text_config": text}
        return config, {"size": square, "max_image_tiles": 4}, parts_template("<|image|>", "")
    config = {"hidden_size": 32, "stack_factor": 8, "projector_act": "swiglu"}
    return config | {"audio_config": _SOUND, "text_config": text}, None, STRING_TEMPLATE


def write(family, folder, changes=()):
    """Writes the model, and returns its tokenizer."""
    tokenizer = tokenizer_kinds.save("llama2", folder, chat_template="the tokenizer's, which must lose")
    tokenizer.add_special_tokens([AddedToken(name, normalized=False) for name in _SPECIAL])
    tokenizer.save(str(folder / "tokenizer.json"))
    config, processor, template = _family(family, tokenizer)
    name = family.capitalize() + ("Model" if family == "ultravox" else "ForConditionalGeneration")
    config |= {"architectures": [name], "model_type": family, "torch_dtype": "float32"}
    (folder / "config.json").write_text(json.dumps(config | dict(changes)))
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    if processor:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return tokenizer


@contextlib.contextmanager
def serve_dummy(family, folder, *flags, changes=(), env=None):
    """A Server with its `tokenizer`. At the end it must still answer, and then hold nothing."""
    tokenizer = write(family, folder, changes)
    usual = ["--load-format", "dummy", "--threads", 1, "--num-gpu-blocks-override", 512]
    with serve(folder, *usual, *flags, env=env) as server:
        server.tokenizer = tokenizer
        yield server
        if server.process.returncode is None:
            check_idle(server)


def check_idle(server):
    server.complete([7], max_tokens=1)
    server.wait_for_load(**IDLE)


def url_part(url, kind="image_url"):
    return {"type": kind, kind: {"url": url}}


def chat(*parts, **fields):
    """The body of a request for one scored token."""
    content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    usual = {"max_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": 5}
    return {"messages": [{"role": "user", "content": content}]} | usual | fields


def scores(server, *parts, **fields):
    """What the model makes of these parts. Equal inputs give equal bits."""
    return server.post(CHAT, **chat(*parts, **fields))["choices"][0]["logprobs"]


def distinct_answers(server, turns):
    """Asks all at once, and counts. Each has its own connection: httpx's pool races under so many threads."""

    def ask(parts):
        with server.request(CHAT, **chat(*parts)) as connection:
            reply = json.load(connection.getresponse())
        assert "choices" in reply, reply
        return str(reply["choices"][0]["logprobs"])

    with ThreadPoolExecutor(len(turns)) as pool:
        return len(set(pool.map(ask, turns)))


def refusal(server, *parts, **fields):
    """The message of the 400 that these parts must get."""
    response = server.http.post(CHAT, json=chat(*parts, **fields))
    assert response.status_code == 400, response.text
    return response.json()["error"]["message"]

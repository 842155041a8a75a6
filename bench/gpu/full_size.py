"""The example set-ups at full size on one card: planned against used memory, and equal bits across ranks."""

import base64
import functools
import io
import json
import random
import shutil
import time
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench.full_size import SETUPS, Json, Setup, generate
from bench.full_size_media import photo_part, write_tokenizer
from bench.gpu.setting import ROOT, TINY_SHAPE, Setting, print_table, say
from bench.programs import Command, run, serving

LENGTHS = {
    "llama-3.2-11b-vision": 30000,
    "llava-1.5-7b": 4096,
    "phi-3-small-128k": 131072,
    "ultravox-v0_4": 120000,
}
TEXT_PROMPT = 16000
CLIP_SECONDS = 40
TOKENS = 8
BATCH = 8
MIB = 2**20

TINY_LENGTH = 256
TINY_FLAGS: Command = ["--max-num-seqs", BATCH, "--kernel-tuning-seconds", 0]
TINY_ENCODERS: dict[str, Json] = {
    "llava-1.5-7b": {
        "vision_config": {
            "image_size": 28,
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "intermediate_size": 32,
        }
    },
    "ultravox-v0_4": {"audio_config": {"d_model": 32, "encoder_layers": 1, "encoder_ffn_dim": 32}},
}


def _write_config(folder: Path, name: str, tiny: bool) -> Json:
    config: Json = json.loads((ROOT / "examples" / name / "config.json").read_text())
    if tiny:
        for part, changes in (TINY_ENCODERS[name] | {"text_config": TINY_SHAPE}).items():
            config[part] |= changes
        config["image_token_index"] = TINY_SHAPE["vocab_size"] - 1
    (folder / "config.json").write_text(json.dumps(config))
    return config


def _noise_part(seconds: int) -> Json:
    file = io.BytesIO()
    with wave.open(file, "wb") as clip:
        clip.setparams((1, 2, 16000, 0, "NONE", ""))
        clip.writeframes(random.Random(0).randbytes(2 * 16000 * seconds))
    return {
        "type": "input_audio",
        "input_audio": {"format": "wav", "data": base64.b64encode(file.getvalue()).decode()},
    }


def _request(setting: Setting, setup: Setup, config: Json) -> tuple[str, Json]:
    if setup.modality is None:
        write_tokenizer(setting.folder, config["vocab_size"], None)
        return "/v1/completions", {
            "prompt": random.Random(0).choices(range(30000), k=TEXT_PROMPT),
            "logprobs": 0,
        }
    write_tokenizer(
        setting.folder,
        config.get("image_token_index", config["text_config"]["vocab_size"]),
        setup.image_token,
    )
    part = photo_part() if setup.modality == "image" else _noise_part(1 if setting.tiny else CLIP_SECONDS)
    content = [part, {"type": "text", "text": "What is this?"}]
    return "/v1/chat/completions", {"messages": [{"role": "user", "content": content}], "logprobs": True}


def _used_bytes(setting: Setting) -> int:
    """By every process on the first card, or 0 if that cannot be told."""
    if setting.tiny or shutil.which("nvidia-smi") is None:
        return 0
    return MIB * int(
        run(["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"])
    )


def _measure_setup(setting: Setting, name: str) -> bool:
    setup = SETUPS[name]
    route, body = _request(setting, setup, _write_config(setting.folder, name, setting.tiny))
    program, passed, rows = setting.programs / "tenon", True, []
    replies: list[Any] = []
    for ranks in (1, setup.ranks):
        flags: Command = [
            *(setting.folder, "--load-format", "dummy", "--dtype", "float16", "-tp", ranks),
            *(
                "--devices",
                ",".join(["cuda:0"] * ranks),
                "--max-model-len",
                TINY_LENGTH if setting.tiny else LENGTHS[name],
            ),
            *(TINY_FLAGS if setting.tiny else []),
        ]
        plan = json.loads(run([program, "plan", *flags, "--json"], statuses=(0, 1)))
        if not plan["fits"]:
            say(f"{name} does not fit this card as {ranks} ranks: {plan['problem']}")
            continue
        before, start = _used_bytes(setting), time.monotonic()
        with serving([program, "serve", *flags]) as server, ThreadPoolExecutor(BATCH) as pool:
            ready = time.monotonic() - start
            ask = functools.partial(generate, server, route, body | {"temperature": 0})
            replies += [ask(TOKENS), *pool.map(ask, [TOKENS] * BATCH)]
            used = _used_bytes(setting) - before
        planned = sum(rank["total_bytes"] for rank in plan["ranks"])
        passed &= used <= planned
        rows.append([ranks, f"{ready:.1f}", f"{planned // MIB:,}", f"{used // MIB:,}" if used else "-"])
    if not rows:
        return True
    print_table([f"{name}: ranks", "Seconds to start", "Planned MiB", "Used MiB"], rows)
    same = len({json.dumps(reply["choices"][0]["logprobs"]) for reply in replies}) == 1
    say(f"Alone, in a batch and on those ranks, the bits {'are the same' if same else '**differ**'}.")
    return passed and same


def measure(setting: Setting) -> bool:
    results = [_measure_setup(setting, name) for name in (TINY_ENCODERS if setting.tiny else LENGTHS)]
    return all(results)

"""Serves a model at full size on CPU with dummy weights, and prints its planned and measured peak memory.

    python -m bench.full_size [phi-3-small-128k | llama-3.2-11b-vision | llava-1.5-7b | ultravox-v0_4]

They take 14 to 22 GiB. If the machine has too little, text layers are left out, and the result says so.
"""

import argparse
import contextlib
import dataclasses
import http.client
import json
import random
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bench.full_size_media import photo_part, speech_part, write_tokenizer
from bench.programs import LOOPBACK, RUN_TIMEOUT_S, BenchError, Command, Server, progress, run, serving

ROOT = Path(__file__).resolve().parents[1]
ALTERNATIVES = 20
BLOCK_SIZE = 16
# Enough for one request. What it never touches would pad the plan, and could cost a model its last layers.
POOLS = ("--media-pool-bytes", "96MiB", "--host-pool-bytes", "64MiB")

Json = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Setup:
    ranks: int = 4
    dtype: str = "float16"
    length: int = 2048
    modality: str | None = None
    pieces: int = 1
    image_token: str | None = None


# By their folders in examples/.
SETUPS = {
    "phi-3-small-128k": Setup(),
    "llama-3.2-11b-vision": Setup(length=64, modality="image", image_token="<|image|>"),
    "llava-1.5-7b": Setup(ranks=2, length=640, modality="image", image_token="<image>"),
    "ultravox-v0_4": Setup(ranks=2, dtype="bfloat16", length=320, modality="audio", pieces=2),
}


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.full_size", description=__doc__.splitlines()[0])
    parser.add_argument("setup", nargs="?", choices=SETUPS, default="phi-3-small-128k")
    parser.add_argument("--model", type=Path, help="a folder with another config.json of the same kind")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the folder that holds tenon")
    parser.add_argument("--ranks", type=int, help="by default 4, or 2 for LLaVA and Ultravox")
    parser.add_argument("--layers", type=int, help="text layers at most; by default all that fit")
    parser.add_argument("--max-model-len", type=int, help="the cache holds one request of this length")
    parser.add_argument("--prompt", type=int, default=1280, help="tokens that a text model scores")
    parser.add_argument("--generate", type=int, default=8, help="tokens to generate")
    return parser.parse_args()


def generate(server: Server, route: str, body: Json, tokens: int) -> Any:
    connection = http.client.HTTPConnection(LOOPBACK, server.port, timeout=RUN_TIMEOUT_S)
    try:
        with contextlib.closing(connection):
            connection.request("POST", route, json.dumps(body | {"max_tokens": tokens, "ignore_eos": True}))
            response = connection.getresponse()
            text = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise BenchError(f"the request got no answer: {error}") from error
    if response.status != 200:
        raise BenchError(f"the request got {response.status}: {text.decode()}")
    reply = json.loads(text)
    if (generated := reply["usage"]["completion_tokens"]) != tokens:
        raise BenchError(f"it generated {generated} tokens of {tokens}")
    return reply


def score_prompt(server: Server, vocabulary: int, arguments: argparse.Namespace) -> str:
    prompt = random.Random(0).choices(range(vocabulary), k=arguments.prompt)
    body = {"prompt": prompt, "prompt_logprobs": ALTERNATIVES}
    reply = generate(server, "/v1/completions", body, arguments.generate)
    if (scored := len(reply["choices"][0]["prompt_logprobs"])) != len(prompt):
        raise BenchError(f"it scored {scored} tokens of {len(prompt)}")
    return f"{scored:,} tokens scored"


def ask_about(server: Server, part: Json, tokens: int) -> str:
    body = {"messages": [{"role": "user", "content": [part, {"type": "text", "text": "What is this?"}]}]}
    usage = generate(server, "/v1/chat/completions", body, tokens)["usage"]
    item = "a photo" if part["type"] == "image_url" else "a clip"
    return f"{item} in a prompt of {usage['prompt_tokens']:,} tokens,"


def server_peak_bytes() -> int:
    """The server is this process's only child."""
    (pid,) = Path("/proc/thread-self/children").read_text().split()
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc", pid, "status").read_text())
    if found is None:
        raise BenchError("the system does not report its peak memory")
    return 1024 * int(found[1])


def planned_rows(plan: Json) -> dict[str, int]:
    def total(key: str) -> int:
        return sum(rank[key] for rank in plan["ranks"])

    return {
        "Planned weights": total("weights_bytes"),
        "Planned KV cache": total("kv_cache_bytes"),
        "Planned activations": total("activation_bytes"),
        **({"Planned encoder cache": total("encoder_cache_bytes")} if plan["media"] else {}),
        "Planned for all ranks": total("total_bytes"),
        "Planned for the host": plan["host_bytes"],
        "**Planned peak**": total("total_bytes") + plan["host_bytes"],
    }


def flags_of(setup: Setup, folder: Path) -> Command:
    length = setup.length
    media: Command = [
        "--limit-mm-per-prompt",
        f"{setup.modality}=1",
        "--mm-encoder-cache-pieces",
        setup.pieces,
        *POOLS,
    ]
    return [
        *(folder, "--device", "cpu", "--load-format", "dummy", "--dtype", setup.dtype),
        *("--tensor-parallel-size", setup.ranks, "--max-model-len", length, "--block-size", BLOCK_SIZE),
        # Cache pages count only once they are used, so a larger cache would pad the plan.
        *("--num-gpu-blocks-override", -(-length // BLOCK_SIZE)),
        # The budget is then all that is available.
        *("--gpu-memory-utilization", 1),
        *(media if setup.modality else ["--skip-tokenizer-init"]),
    ]


def text_part(config: Json) -> Any:
    return config.get("text_config", config)


def cut_to_fit(config: Json, folder: Path, planner: Command, most_layers: int) -> Any:
    """Writes `config` into `folder` with as many text layers as fit, and returns its plan."""
    text = text_part(config)
    for layers in range(most_layers, 0, -1):
        text["num_hidden_layers"] = layers
        if "cross_attention_layers" in text:
            text["cross_attention_layers"] = [i for i in text["cross_attention_layers"] if i < layers]
        (folder / "config.json").write_text(json.dumps(config))
        plan = json.loads(run(planner, statuses=(0, 1)))
        if plan["fits"]:
            return plan
        progress(f"With {layers} text layers: {plan['problem']}")
    raise BenchError("not even one layer fits")


def measure(arguments: argparse.Namespace, folder: Path) -> None:
    setup = SETUPS[arguments.setup]
    setup = dataclasses.replace(
        setup, ranks=arguments.ranks or setup.ranks, length=arguments.max_model_len or setup.length
    )
    source = arguments.model or ROOT / "examples" / arguments.setup
    config = json.loads((source / "config.json").read_text())
    text = text_part(config)
    part = None
    if setup.modality:
        write_tokenizer(folder, config.get("image_token_index", text["vocab_size"]), setup.image_token)
        part = photo_part() if setup.modality == "image" else speech_part(folder)

    tenon, flags = arguments.build / "tenon", flags_of(setup, folder)
    all_layers = text["num_hidden_layers"]
    most_layers = min(all_layers, arguments.layers or all_layers)
    rows = planned_rows(cut_to_fit(config, folder, [tenon, "plan", *flags, "--json"], most_layers))

    progress("Loading")
    start = time.perf_counter()
    with serving([tenon, "serve", *flags]) as server:
        rows["Measured peak while loading"] = server_peak_bytes()
        progress(f"Ready after {time.perf_counter() - start:.0f} s")
        if part:
            request = ask_about(server, part, arguments.generate)
        else:
            request = score_prompt(server, text["vocab_size"], arguments)
        rows["**Measured peak**"] = server_peak_bytes()
    progress(f"Done after {time.perf_counter() - start:.0f} s")

    print(
        f"{source.name} in {setup.dtype} on {setup.ranks} ranks, with a length of "
        f"{setup.length:,}: {request} and {arguments.generate} generated."
    )
    if (layers := text["num_hidden_layers"]) < all_layers:
        reason = "as --layers asks" if layers == most_layers else "as no more fit in this machine's memory"
        print(f"This is not its full size: it has {layers} of its {all_layers} text layers, {reason}.")
    print("\n| Resident memory | MiB |\n| --- | ---: |")
    for name, size in rows.items():
        print(f"| {name} | {size / 2**20:,.0f} |")
    if rows["**Measured peak**"] > rows["**Planned peak**"]:
        raise BenchError("the measured peak is above the plan")


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory() as scratch:
            measure(read_arguments(), Path(scratch))
    except BenchError as failure:
        sys.exit(f"full_size: {failure}")

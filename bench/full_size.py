"""Serves a model at full size on CPU with dummy weights, and prints its planned and measured peak memory.

    python -m bench.full_size

The default is Phi-3-small-128k on 4 ranks in float16, which takes about 15 GiB.
"""

import argparse
import contextlib
import http.client
import json
import random
import re
import sys
import time
from pathlib import Path
from typing import Any

from bench.programs import LOOPBACK, RUN_TIMEOUT_S, BenchError, Command, Server, progress, run, serving

ROOT = Path(__file__).resolve().parents[1]
ALTERNATIVES = 20
BLOCK_SIZE = 16


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.full_size", description=__doc__.splitlines()[0])
    parser.add_argument("--model", type=Path, default=ROOT / "examples" / "phi-3-small-128k")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the folder that holds tenon")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument(
        "--max-model-len", type=int, default=2048, help="the cache holds one request of this length"
    )
    parser.add_argument("--prompt", type=int, default=1280, help="tokens to score")
    parser.add_argument("--generate", type=int, default=8, help="tokens to generate after them")
    return parser.parse_args()


def score_and_generate(server: Server, prompt: list[int], generate: int) -> None:
    body = {"prompt": prompt, "prompt_logprobs": ALTERNATIVES, "max_tokens": generate, "ignore_eos": True}
    connection = http.client.HTTPConnection(LOOPBACK, server.port, timeout=RUN_TIMEOUT_S)
    try:
        with contextlib.closing(connection):
            connection.request("POST", "/v1/completions", json.dumps(body))
            response = connection.getresponse()
            text = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise BenchError(f"the request got no answer: {error}") from error
    if response.status != 200:
        raise BenchError(f"the request got {response.status}: {text.decode()}")
    reply = json.loads(text)
    counts = len(reply["choices"][0]["prompt_logprobs"]), reply["usage"]["completion_tokens"]
    if counts != (len(prompt), generate):
        raise BenchError(f"it scored {counts[0]} tokens and generated {counts[1]}")


def server_peak_bytes() -> int:
    """The server is this process's only child."""
    (pid,) = Path("/proc/thread-self/children").read_text().split()
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc", pid, "status").read_text())
    if found is None:
        raise BenchError("the system does not report its peak memory")
    return 1024 * int(found[1])


def planned_rows(plan: dict[str, Any]) -> dict[str, int]:
    def total(key: str) -> int:
        return sum(rank[key] for rank in plan["ranks"])

    return {
        "Planned weights": total("weights_bytes"),
        "Planned KV cache": total("kv_cache_bytes"),
        "Planned activations": total("activation_bytes"),
        "Planned for all ranks": total("total_bytes"),
        "Planned for the host": plan["host_bytes"],
        "**Planned peak**": total("total_bytes") + plan["host_bytes"],
    }


def main() -> None:
    arguments = read_arguments()
    tenon = arguments.build / "tenon"
    flags: Command = [
        *(arguments.model, "--device", "cpu", "--load-format", "dummy", "--skip-tokenizer-init"),
        *("--dtype", "float16", "--tensor-parallel-size", arguments.ranks),
        *("--max-model-len", arguments.max_model_len, "--block-size", BLOCK_SIZE),
        # Cache pages count only once they are used, so a larger cache would pad the plan.
        *("--num-gpu-blocks-override", -(-arguments.max_model_len // BLOCK_SIZE)),
    ]
    rows = planned_rows(json.loads(run([tenon, "plan", *flags, "--json"])))
    vocabulary = json.loads((arguments.model / "config.json").read_text())["vocab_size"]
    prompt = random.Random(0).choices(range(vocabulary), k=arguments.prompt)

    progress("Loading")
    start = time.perf_counter()
    with serving([tenon, "serve", *flags]) as server:
        rows["Measured peak while loading"] = server_peak_bytes()
        progress(f"Ready after {time.perf_counter() - start:.0f} s; scoring {len(prompt)} tokens")
        score_and_generate(server, prompt, arguments.generate)
        rows["**Measured peak**"] = server_peak_bytes()
    progress(f"Done after {time.perf_counter() - start:.0f} s")

    print(
        f"{arguments.model.name} in float16 on {arguments.ranks} ranks, with a length of "
        f"{arguments.max_model_len:,}: {len(prompt):,} tokens scored and {arguments.generate} generated.\n"
    )
    print("| Resident memory | MiB |\n| --- | ---: |")
    for name, size in rows.items():
        print(f"| {name} | {size / 2**20:,.0f} |")
    if rows["**Measured peak**"] > rows["**Planned peak**"]:
        raise BenchError("the measured peak is above the plan")


if __name__ == "__main__":
    try:
        main()
    except BenchError as failure:
        sys.exit(f"full_size: {failure}")

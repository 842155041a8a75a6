"""Measures what 8 adapters of rank 16, on every linear layer, cost 16 streams and a prompt."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from bench.arguments import DEFAULT_MODEL, find_model, positive
from bench.programs import Command, markdown_table, run

WORK = {"decode": "Decode, 16 streams", "prefill": "Prefill 256"}


def share(rates: dict[str, list[float]], side: str) -> str:
    shares = [own / plain for own, plain in zip(rates[side], rates["plain"], strict=True)]
    return f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.adapters", description=__doc__)
    parser.add_argument("--models", nargs="+", default=[DEFAULT_MODEL, "examples/llama-3.2-1b"])
    parser.add_argument("--weights", nargs="+", choices=["bf16", "int4"], default=["bf16", "int4"])
    parser.add_argument("--rounds", type=positive, default=9)
    parser.add_argument("--generate", type=positive, default=64, help="tokens for each stream in a round")
    parser.add_argument("--build", type=Path, default=Path("build"))
    args = parser.parse_args()

    lines = [
        ["Model", "Weights", "Work", "No adapters", "8 adapters", "Share", "Share if enabled and unused"]
    ]
    for model in args.models:
        for weights in args.weights:
            with tempfile.TemporaryDirectory() as scratch:
                command: Command = [
                    *(args.build / "tenon_adapters", find_model(model, args.build), scratch),
                    *("--quantization", weights, "--rounds", args.rounds, "--generate", args.generate),
                ]
                measured = json.loads(run(command))
            for work, title in WORK.items():
                rates = measured[work]
                speeds = [f"{statistics.median(rates[side]):.0f} tok/s" for side in ("plain", "adapted")]
                shares = [share(rates, side) for side in ("adapted", "unused")]
                lines.append([Path(model).name, weights, title, *speeds, *shares])
    print(markdown_table(lines))


if __name__ == "__main__":
    main()

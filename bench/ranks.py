"""Compares several ranks of one thread each with one rank that has all of the threads."""

import argparse
import statistics
from pathlib import Path

from bench.programs import Command, progress, run_for_figures

ROWS = {"Prefill 512": "prefill_tokens_per_s", "Decode, 1 stream": "decode_tokens_per_s"}


def measure(args: argparse.Namespace, ranks: int) -> list[float]:
    command: Command = [
        *(args.build / "tenon_bench", args.model, "--load-format", "dummy"),
        *("--threads", args.ranks, "--ranks", ranks, "--prompt", 512, "--generate", 32),
    ]
    return list(run_for_figures(command, list(ROWS.values())))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ranks", description=__doc__)
    parser.add_argument("--model", type=Path, default=Path("examples/llama-3.2-1b"))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--build", type=Path, default=Path("build"))
    args = parser.parse_args()

    pairs = []
    for repeat in range(args.repeats):
        order = (1, args.ranks) if repeat % 2 == 0 else (args.ranks, 1)
        rates = {ranks: measure(args, ranks) for ranks in order}
        pairs.append((rates[1], rates[args.ranks]))
        progress(f"{repeat + 1}/{args.repeats}: {rates}")

    print(f"| Work | 1 rank, {args.ranks} threads | {args.ranks} ranks | Share | Spread |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for row, title in enumerate(ROWS):
        one, many = (statistics.median(pair[side][row] for pair in pairs) for side in (0, 1))
        shares = [split[row] / whole[row] for whole, split in pairs]
        print(
            f"| {title} | {one:.1f} tok/s | {many:.1f} tok/s | {statistics.median(shares):.0%} "
            f"| {min(shares):.0%} to {max(shares):.0%} |"
        )


if __name__ == "__main__":
    main()

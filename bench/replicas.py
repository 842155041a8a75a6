"""Compares replicas of one thread each with one such replica, on streams over HTTP."""

import argparse
import statistics
from pathlib import Path

from bench import http_load
from bench.arguments import find_model
from bench.programs import markdown_table, progress
from bench.tenon import Tenon
from bench.workloads import PLAIN, WORKLOADS, Model

WORK = next(work for work in WORKLOADS if work.name == "http")


def measure(args: argparse.Namespace, model: Model, replicas: int, threads: int) -> float:
    with Tenon(args.build, model, PLAIN, threads).serving("--data-parallel-size", str(replicas)) as server:
        return http_load.tokens_per_second(server, WORK, model.shape.vocabulary)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.replicas", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--build", type=Path, default=Path("build"))
    args = parser.parse_args()
    model = Model(args.model, find_model(args.model, args.build))

    count = args.replicas
    layouts = {
        "1 replica, 1 thread": (1, 1),
        f"{count} replicas": (count, count),
        f"1 replica, {count} threads": (1, count),
    }
    rounds = []
    for repeat in range(args.repeats):
        order = list(layouts)[:: -1 if repeat % 2 else 1]
        rounds.append({name: measure(args, model, *layouts[name]) for name in order})
        progress(f"{repeat + 1}/{args.repeats}: {rounds[-1]}")

    lines = [[WORK.title, "Tokens a second", "Ratio", "Spread"]]
    for name in layouts:
        ratios = [rates[name] / rates[next(iter(layouts))] for rates in rounds]
        speed = statistics.median(rates[name] for rates in rounds)
        lines.append(
            [
                name,
                f"{speed:.0f}",
                f"{statistics.median(ratios):.2f}",
                f"{min(ratios):.2f} to {max(ratios):.2f}",
            ]
        )
    print(markdown_table(lines))


if __name__ == "__main__":
    main()

"""Embeds texts with Tenon, sentence-transformers, ONNX Runtime and OpenVINO, and prints how they compare."""

import argparse
import contextlib
from pathlib import Path

from bench import arguments, text
from bench.embeddings import contest
from bench.embeddings.engines import ENGINES, Setup
from bench.programs import BenchError, progress

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_OF_MODEL = "Xenova/all-MiniLM-L6-v2"
TYPES = ["float32", "bfloat16"]
QUERIES = 300


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.embeddings", description=__doc__)
    add = parser.add_argument
    arguments.add_common(parser, MODEL, "a model of sentence-transformers")
    add("--onnx", type=Path, metavar="FILE", help="its graph, if it is another BERT that pools by the mean")
    add("--types", nargs="+", choices=TYPES, default=TYPES, help="default: both")
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="default: all")
    add("--texts", type=arguments.positive, default=2000, help="in the large call (default: 2000)")
    add("--words", type=arguments.positive, nargs=2, default=(4, 180), help="their range (default: 4 180)")
    add("--repeats", type=arguments.positive, default=5, help="runs of each row on each engine (default: 5)")
    add("--quick", action="store_true", help="only see that everything runs: tiny sizes, once, untuned")
    return parser.parse_args(words)


def find_onnx(args: argparse.Namespace) -> str:
    if args.onnx or args.model != MODEL:
        return str(args.onnx or "")
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(ONNX_OF_MODEL, "onnx/model.onnx"))


def compare(args: argparse.Namespace) -> list[contest.Contest]:
    folder = arguments.find_model(args.model, args.build)
    base = Setup(str(folder), find_onnx(args), str(args.build.resolve()), "", args.threads)
    texts = text.passages(8 if args.quick else args.texts, args.words[0], args.words[1], seed=2)
    queries = [[query] for query in text.passages(3 if args.quick else QUERIES, 5, 12, seed=3)]
    contests = [
        contest.Contest(title, dtype, calls)
        for title, calls in ((f"{len(texts):,} texts", [texts]), ("One query", queries))
        for dtype in args.types
    ]
    with contextlib.ExitStack() as stack:
        names = [name for name in args.engines if base.onnx or name not in contest.RUNTIMES]
        engines = [stack.enter_context(contest.started(name)) for name in names]
        for each in contests:
            each.prepare(engines, base, tunes=not args.quick)
            for repeat in range(1 if args.quick else args.repeats):
                each.run_round(engines[:: -1 if repeat % 2 else 1])
    return contests


def main(words: list[str]) -> int:
    args = parse_arguments(words)
    try:
        contests = compare(args)
    except (BenchError, OSError) as error:
        progress(f"error: {error}")
        return 2
    print(f"Embeddings of {args.model} on {args.threads} threads:\n")
    print(contest.to_markdown(contests, judges=not args.quick))
    is_met = all(pairs.meets_target for each in contests for _, _, pairs in each.comparisons())
    return 1 if args.check and not is_met else 0

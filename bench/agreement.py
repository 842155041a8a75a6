"""Measures one server with `tenon bench serve` and with guidellm in turn, and prints how far they agree."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from bench import arguments
from bench.programs import LOOPBACK, Command, markdown_table, progress, run, serving

GUIDELLM = Path(".venv/clients/bin/guidellm")
REQUESTS, PROMPT, OUTPUT, STREAMS = 32, 128, 64, 8
MOST_DIFFERENCE = 0.05
# Tenon's name, guidellm's, and the factor between their units.
FIGURES = [
    ("mean_ttft_ms", "time_to_first_token_ms", 1),
    ("mean_tpot_ms", "inter_token_latency_ms", 1),
    ("mean_e2el_ms", "request_latency", 1000),
    ("output_throughput", "output_tokens_per_second", 1),
]


def by_tenon(program: Path, url: str, result: Path) -> list[float]:
    load: Command = ["--num-prompts", REQUESTS, "--input-len", PROMPT, "--output-len", OUTPUT]
    saving: Command = ["--percentile-metrics", "ttft,tpot,e2el", "--save-result", "--result-filename", result]
    run([program, "bench", "serve", "--base-url", url, "--max-concurrency", STREAMS, *load, *saving])
    figures = json.loads(result.read_text())
    return [figures[name] for name, _, _ in FIGURES]


def by_guidellm(url: str, result: Path) -> list[float]:
    options = {
        "--backend": f"kind=openai_http,target={url},request_format=/v1/completions",
        "--profile": f"kind=concurrent,streams={STREAMS}",
        "--constraint": f"kind=max_requests,count={REQUESTS}",
        "--data": f"kind=synthetic_text,prompt_tokens={PROMPT},output_tokens={OUTPUT}",
        "--output": f"kind=json,path={result}",
    }
    run([GUIDELLM, "run", *(word for pair in options.items() for word in pair)])
    figures = json.loads(result.read_text())["benchmarks"][0]["metrics"]
    return [figures[name]["successful"]["mean"] * factor for _, name, factor in FIGURES]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.agreement", description=__doc__)
    arguments.add_common(parser)
    parser.add_argument("--repeats", type=arguments.positive, default=5)
    parser.set_defaults(threads=max(arguments.physical_cores() - 1, 1))
    args = parser.parse_args()
    program, folder = args.build / "tenon", arguments.find_model(args.model, args.build)
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1", no_proxy=LOOPBACK)

    rounds = []
    # guidellm keeps more than a core busy, and would slow the server if they could share one.
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[: args.threads])
    command: Command = [program, "serve", folder, "--threads", args.threads, "--no-enable-prefix-caching"]
    with serving(command) as server, tempfile.TemporaryDirectory() as results:
        os.sched_setaffinity(0, cores[args.threads :] or cores)
        url = f"http://{LOOPBACK}:{server.port}"
        by_tenon(program, url, Path(results, "warm-up.json"))
        for repeat in range(args.repeats):
            theirs = by_guidellm(url, Path(results, f"guidellm-{repeat}.json"))
            ours = by_tenon(program, url, Path(results, f"tenon-{repeat}.json"))
            rounds.append([own / other for own, other in zip(ours, theirs, strict=True)])
            progress(f"Tenon {[round(x, 1) for x in ours]}, guidellm {[round(x, 1) for x in theirs]}")

    lines, agrees = [["Figure", "Tenon's over guidellm's", "Spread"]], True
    for (name, _, _), ratios in zip(FIGURES, zip(*rounds, strict=True), strict=True):
        lines.append([name, f"{statistics.median(ratios):.3f}", f"{min(ratios):.3f} to {max(ratios):.3f}"])
        agrees &= abs(statistics.median(ratios) - 1) <= MOST_DIFFERENCE
    print(markdown_table(lines))
    return 1 if args.check and not agrees else 0


if __name__ == "__main__":
    sys.exit(main())

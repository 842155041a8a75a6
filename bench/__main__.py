"""Runs Tenon and llama.cpp in turn on the same model and threads, and prints how they compare."""

import argparse
import os
import platform
import re
import sys
from pathlib import Path

from bench import peer_build, tuning
from bench.peer import Peer, Settings
from bench.programs import BenchError, progress, run
from bench.report import Report, Row
from bench.tenon import Tenon
from bench.workloads import WORKLOADS, Cost, Shape

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROW_NAMES = [*(work.name for work in WORKLOADS), "launch"]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return int(text)


def physical_cores() -> int:
    """Among those that this process may use. llama.cpp is slower with a thread on every sibling."""
    lists = [
        Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        for cpu in os.sched_getaffinity(0)
    ]
    return len({siblings.read_text() if siblings.exists() else siblings for siblings in lists})


def processor_name() -> str:
    description = Path("/proc/cpuinfo").read_text()

    def field(name: str) -> str:
        match = re.search(rf"^{name}\s*: (.*)$", description, re.MULTILINE)
        return match[1] if match else "unknown"

    # Virtual machines often give several generations one name.
    if platform.machine() == "x86_64":
        return f"{field('model name')} (family {field('cpu family')}, model {field('model')})"
    return f"{platform.machine()} (implementer {field('CPU implementer')}, part {field('CPU part')})"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROW_NAMES, default=ROW_NAMES, help="default: all")
    add("--repeats", type=positive, help="runs of each row on each engine (default: 5)")
    add("--threads", type=positive, default=physical_cores(), help="default: one for each physical core")
    add("--model", default=DEFAULT_MODEL, help="a Llama-shaped model, by name or folder")
    add("--build", type=Path, default=Path("build"), help="the folder of Tenon's programs")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    add("--retune", action="store_true", help="search llama.cpp's settings again")
    add("--check", action="store_true", help="exit with 1 if a target is missed")
    add("--quick", action="store_true", help="only see that everything runs: tiny sizes, once, untuned")
    args = parser.parse_args()
    if args.quick and (args.check or args.retune):
        parser.error("--quick neither tunes nor checks targets")
    args.repeats = args.repeats or (1 if args.quick else 5)
    return args


def find_model(name: str, build: Path) -> Path:
    if Path(name).is_dir():
        return Path(name).resolve()
    progress(f"Finding {name}")
    return Path(run([build / "tenon", "download", name]).strip())


def plan_rows(args: argparse.Namespace, shape: Shape, peer: Peer) -> list[Row]:
    record = peer_build.CACHE / "tuning.json"
    conditions = f"{processor_name()}; {args.threads} threads; {shape}"
    rows = []
    for work in (work for work in WORKLOADS if work.name in args.rows):
        if args.quick:
            work, settings = work.capped(streams=3, prompt=16, generate=4), Settings()
        else:
            settings = tuning.best_settings(work, peer.tokens_per_second, record, conditions, args.retune)
        rows.append(Row(work, shape.cost_per_token(work), settings))
    return rows


def compare(args: argparse.Namespace) -> Report:
    model = find_model(args.model, args.build)
    tenon = Tenon(args.build.resolve(), model, args.threads)
    limits = [tenon.machine_limits()]
    peer, peer_name, rows, launches = None, "", [], []
    if set(args.rows) != {"launch"}:
        peer = Peer(model, args.threads)
        peer_name = f"the llama.cpp of llama-cpp-python {peer_build.VERSION}, with {' '.join(peer.features)}"
        rows = plan_rows(args, Shape.read(model), peer)

    for repeat in range(args.repeats):
        if peer:
            for row in rows:
                measure_pair(row, tenon, peer, tenon_first=repeat % 2 == 0)
                progress(
                    f"{repeat + 1}/{args.repeats} {row.work.title}: "
                    f"Tenon {row.tenon[-1]:.1f}, llama.cpp {row.peer[-1]:.1f} tok/s"
                )
        if "launch" in args.rows:
            launches.append(tenon.seconds_to_first_token())
        limits.append(tenon.machine_limits())

    best = Cost(max(limit.flops for limit in limits), max(limit.bytes for limit in limits))
    return Report(processor_name(), args.threads, args.model, peer_name, args.quick, best, rows, launches)


def measure_pair(row: Row, tenon: Tenon, peer: Peer, tenon_first: bool) -> None:
    if tenon_first:
        row.tenon.append(tenon.tokens_per_second(row.work))
    row.peer.append(peer.tokens_per_second(row.work, row.peer_settings))
    if not tenon_first:
        row.tenon.append(tenon.tokens_per_second(row.work))


def main() -> int:
    args = parse_arguments()
    try:
        report = compare(args)
        print(report.to_markdown())
        if args.json:
            args.json.write_text(report.to_json())
    except (BenchError, OSError) as error:
        progress(f"error: {error}")
        return 2
    return 1 if args.check and not report.meets_targets else 0


if __name__ == "__main__":
    sys.exit(main())

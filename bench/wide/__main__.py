"""Times Tenon through each interface that users call, beside what they would pick instead."""

import argparse
import dataclasses
import os
import sys
from pathlib import Path

from bench import arguments, cache, worker
from bench.programs import BenchError, progress
from bench.wide import (
    adapters,
    embeddings,
    interfaces,
    loading,
    pictures,
    results,
    sampling,
    sizes,
    speech,
    tokenizing,
)
from bench.wide.contest import Setup

FAMILIES = (loading, sizes, sampling, adapters, pictures, speech, interfaces, tokenizing, embeddings)
ROWS = {name: row for family in FAMILIES for name, row in family.ROWS.items()}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.wide", description=__doc__)
    add = parser.add_argument
    add(
        "--rows", nargs="*", choices=ROWS, default=list(ROWS), help="default: all; none only prints the table"
    )
    add("--repeats", type=arguments.positive, default=3, help="rounds of each row (default: 3)")
    arguments.add_common(parser)
    add("--results", type=Path, metavar="FOLDER", help="where they are kept (default: in Tenon's cache)")
    add("--retune", action="store_true", help="try all of the peers' settings again")
    add("--quick", action="store_true", help="only see that everything runs: tiny sizes, once, not kept")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    os.environ.update(worker.NO_TELEMETRY)
    machine = f"{args.threads} threads of {arguments.processor_name()}"
    folder = args.results or cache.ROOT / "wide" / cache.digest(machine, args.model)
    setup = Setup(
        args.build.resolve(), args.model, args.threads, 1 if args.quick else args.repeats, args.quick
    )
    table = {name: [] if args.quick else results.read(folder, name) for name in ROWS}
    has_failed = False
    for name in args.rows:
        known = () if args.retune else tuple(result.settings for result in table[name])
        try:
            table[name] = ROWS[name](dataclasses.replace(setup, best_settings=known))
        except (BenchError, OSError) as error:
            progress(f"error in {name}: {error}")
            table[name], has_failed = [], True
            continue
        if not args.quick:
            results.keep(folder, name, table[name])
    lines = [result for row in table.values() for result in row]
    print(f"On {machine}{', at tiny sizes whose figures mean nothing' if args.quick else ''}:\n")
    print(results.to_markdown(lines))
    return 2 if has_failed else 1 if args.check and not results.meet_targets(lines) else 0


if __name__ == "__main__":
    sys.exit(main())

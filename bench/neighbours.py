"""Times a stream and a short request beside each heavy load, and the load alone."""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import itertools
import statistics
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import arguments
from bench.neighbour_loads import COMPLETIONS, LOADS, Load, Request
from bench.programs import BenchError, Server, markdown_table, posting, progress, serving

SHORT_TARGET_S = 2.0
WAIT_TARGET_S = 1.0
SLOWDOWN_TARGET = 1.25
PAUSE_S = 0.25  # between short requests
STREAM_TOKENS = 4000
STREAM_BESIDE_WAITER_S = 3


@dataclasses.dataclass(frozen=True)
class Beside:
    short_s: float  # the longest
    wait_s: float | None  # the stream's longest
    tokens_per_s: float | None
    heavy_s: float


def seconds_for(request: Request, server: Server) -> float:
    start = time.perf_counter()
    request(server)
    return time.perf_counter() - start


def seconds_for_all(requests: Sequence[Request], server: Server) -> float:
    with concurrent.futures.ThreadPoolExecutor(len(requests)) as clients:
        return seconds_for(lambda _: list(clients.map(lambda send: send(server), requests)), server)


@contextlib.contextmanager
def streaming(server: Server) -> Iterator[list[float]]:
    """The times at which the block began, each token came, and the block ended."""
    times: list[float] = []
    has_begun, must_end = threading.Event(), threading.Event()

    def read() -> None:
        fields = {"max_tokens": STREAM_TOKENS, "ignore_eos": True, "return_token_ids": True, "stream": True}
        while not must_end.is_set():
            with posting(server, COMPLETIONS, prompt="Once upon a time", **fields) as response:
                for _ in itertools.takewhile(lambda _: not must_end.is_set(), filter(bytes.strip, response)):
                    times.append(time.perf_counter())
                    has_begun.set()

    with concurrent.futures.ThreadPoolExecutor(1) as client:
        reader = client.submit(read)
        reader.add_done_callback(lambda _: has_begun.set())
        has_begun.wait()
        try:
            yield times
        finally:
            times.append(time.perf_counter())
            must_end.set()
        reader.result()


def measure_beside(load: Load, heavy: Sequence[Request], server: Server) -> Beside:
    short = load.make_short()
    short(server)
    answers: list[float] = []
    stream: contextlib.AbstractContextManager[list[float]]
    stream = streaming(server) if load.can_stream else contextlib.nullcontext([])
    with concurrent.futures.ThreadPoolExecutor(1) as client:
        with stream as times:
            work = client.submit(seconds_for_all, heavy, server)
            deadline = time.perf_counter() + (STREAM_BESIDE_WAITER_S if load.waits_for_stream else 1e9)
            time.sleep(PAUSE_S / 10)
            while not answers or (not work.done() and time.perf_counter() < deadline):
                answers.append(seconds_for(short, server))
                concurrent.futures.wait([work], PAUSE_S)
        gaps = [after - before for before, after in itertools.pairwise(times)]
        return Beside(
            max(answers), max(gaps, default=None), len(gaps) / sum(gaps) if gaps else None, work.result()
        )


def measure(load: Load, args: argparse.Namespace) -> tuple[list[str], list[str]]:
    """A line of the table, and the targets that it misses."""
    model = arguments.find_model(load.model or args.model, args.build)
    heavy = load.make_heavy()

    # A fresh server has neither prompts nor grammars in its caches.
    def fresh(program: Path) -> contextlib.AbstractContextManager[Server]:
        return serving([program, "serve", model, "--threads", args.threads])

    def alone(program: Path) -> float | None:
        with fresh(program) as server:
            try:
                return seconds_for_all(heavy, server)
            except BenchError as error:
                if program != args.earlier:
                    raise
                progress(f"{program}: {error}")
                return None

    ours = args.build / "tenon"
    programs = [ours, *filter(None, [args.earlier])]
    rounds = [{one: alone(one) for one in programs[:: (-1) ** repeat]} for repeat in range(args.repeats)]
    ratios = [now / then for each in rounds if (now := each[ours]) and (then := each.get(args.earlier))]
    ratio = statistics.median(ratios) if ratios else None
    with fresh(ours) as server:
        beside = measure_beside(load, heavy, server)

    def shown(figure: float | None, form: str = "{:.2f} s") -> str:
        return "" if figure is None else form.format(figure)

    line = [
        load.title,
        shown(beside.short_s),
        shown(beside.wait_s),
        shown(beside.tokens_per_s, "{:.0f} tok/s"),
    ]
    line += [shown(beside.heavy_s), shown(statistics.median(each[ours] or 0 for each in rounds))]
    targets = {
        "the short request": (beside.short_s, SHORT_TARGET_S),
        "the stream's wait": (beside.wait_s, WAIT_TARGET_S),
        "the load's own time": (ratio, SLOWDOWN_TARGET),
    }
    misses = [f"{load.title}: {name}" for name, (figure, most) in targets.items() if (figure or 0) > most]
    return [*line, shown(ratio, "{:.2f}")], misses


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.neighbours", description=__doc__)
    arguments.add_common(parser)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--repeats", type=arguments.positive, default=1, help="of each load alone")
    parser.add_argument("--earlier", type=Path, help="another tenon, to compare the loads alone with")
    args = parser.parse_args()

    lines = [["Load", "Short request", "Stream's wait", "Stream", "Load beside them", "Alone", "To earlier"]]
    misses = []
    for name in args.loads:
        line, missed = measure(LOADS[name], args)
        progress(" | ".join(line))
        lines.append(line)
        misses += missed
    print(markdown_table(lines), *(f"Missed: {miss}" for miss in misses), sep="\n")
    return 1 if misses and args.check else 0


if __name__ == "__main__":
    sys.exit(main())

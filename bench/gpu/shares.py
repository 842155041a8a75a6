"""Each kernel's share of a step, from CUPTI's record of a run."""

import collections
import itertools
import re
from collections.abc import Iterable

from bench.gpu.setting import Setting, print_table, say, share
from bench.programs import Command, run

STEPS = 8
LEAST_SHARE = 0.002
# Every step launches it once.
FIRST_KERNEL = "embed"


def short_name(kernel: str) -> str:
    return re.sub(r"^void |\(anonymous namespace\)::|\w+::|\([\w:]*\)| ", "", kernel)


def charges(lines: Iterable[str], steps: int) -> dict[str, list[int]]:
    """The nanoseconds of each launch in the last whole steps, by kernel and by the kernel before it.

    A launch is charged with the time since the one before it ended, as an early one spends its start waiting.
    """
    ends = sorted(
        (int(end), short_name(name.strip())) for end, name in (line.split(" ", 1) for line in lines)
    )
    firsts = [index for index, (_, name) in enumerate(ends) if name == FIRST_KERNEL][-steps - 1 :]
    times = collections.defaultdict(list)
    if firsts:
        for (start, before), (end, name) in itertools.pairwise(ends[firsts[0] : firsts[-1] + 1]):
            times[f"`{name}` after `{before.partition('<')[0]}`"].append(end - start)
    return times


def print_shares(setting: Setting, title: str, command: Command) -> None:
    library, trace = setting.programs / "libtenon_trace.so", setting.folder / "trace.txt"
    trace.write_text("")
    if library.exists():
        run(["env", f"CUDA_INJECTION64_PATH={library}", f"TENON_TRACE={trace}", *command])
    times = charges(trace.read_text().splitlines(), STEPS)
    if not times:
        say(f"{title}: no kernel was traced, which needs a real card and CUPTI.")
        return
    total = sum(map(sum, times.values()))
    print_table(
        [f"{title}: kernel", "Launches in a step", "µs each", "Share"],
        (
            [name, f"{len(each) / STEPS:.3g}", f"{sum(each) / len(each) / 1e3:,.1f}", share(sum(each), total)]
            for name, each in sorted(times.items(), key=lambda item: -sum(item[1]))
            if sum(each) >= LEAST_SHARE * total
        ),
    )

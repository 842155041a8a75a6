"""The lines of the table. Each row's are kept in a file, so that several runs make one table."""

import dataclasses
import json
from pathlib import Path
from statistics import median

from bench import cache
from bench.programs import markdown_table

SECONDS_IN = {"s": 1.0, "ms": 1e-3}


@dataclasses.dataclass
class Result:
    title: str
    unit: str  # one of SECONDS_IN, or a rate such as "tok/s"
    interface: str
    peer: str
    settings: str  # the peer's
    # One figure a round. For a rate, the seconds for one of the things that it counts.
    tenon_seconds: list[float]
    peer_seconds: list[float]

    @property
    def ratios(self) -> list[float]:
        """Of neighbouring runs, so that a drift in the machine's speed cancels."""
        return [theirs / ours for ours, theirs in zip(self.tenon_seconds, self.peer_seconds, strict=True)]

    def show(self, seconds: float) -> str:
        figure = seconds / SECONDS_IN[self.unit] if self.unit in SECONDS_IN else 1 / seconds
        return f"{figure:,.{0 if figure >= 100 else 1 if figure >= 10 else 2}f} {self.unit}"


def keep(folder: Path, row: str, results: list[Result]) -> None:
    with cache.making(folder / f"{row}.json") as partial:
        partial.write_text(json.dumps([dataclasses.asdict(result) for result in results], indent=2))


def read(folder: Path, row: str) -> list[Result]:
    file = folder / f"{row}.json"
    return [Result(**fields) for fields in json.loads(file.read_text())] if file.exists() else []


def count_at_least(results: list[Result], ratio: float) -> int:
    return sum(median(result.ratios) >= ratio for result in results)


def meet_targets(results: list[Result]) -> bool:
    return count_at_least(results, 1) == len(results) <= 2 * count_at_least(results, 2)


def to_markdown(results: list[Result]) -> str:
    lines = [["Work", "Interface", "Peer", "Tenon's figure", "The peer's", "Ratio", "Spread"]]
    for result in results:
        ratios = result.ratios
        figures = [result.show(median(seconds)) for seconds in (result.tenon_seconds, result.peer_seconds)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}" if len(ratios) > 1 else "one round"
        lines.append([result.title, result.interface, result.peer, *figures, f"{median(ratios):.2f}", spread])
    counts = [count_at_least(results, ratio) for ratio in (1, 2)]
    return "\n\n".join(
        [
            markdown_table(lines),
            f"Of {len(results)} ratios, {counts[0]} are at least 1, and {counts[1]} at least 2.",
            "The peers' settings:",
            "\n".join(f"- {result.title}: {result.settings}" for result in results if result.settings),
        ]
    )

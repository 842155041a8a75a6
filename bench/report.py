"""The results, as Markdown and as JSON."""

import dataclasses
import json
from statistics import median

from bench.peer import Settings
from bench.workloads import Cost, Workload

LAUNCH_TARGET_S = 1.0


@dataclasses.dataclass
class Row:
    work: Workload
    cost_per_token: Cost
    peer_settings: Settings
    tenon: list[float] = dataclasses.field(default_factory=list)  # tokens a second, one for each repeat
    peer: list[float] = dataclasses.field(default_factory=list)

    @property
    def ratios(self) -> list[float]:
        """Of neighbouring runs, so that a drift in the machine's speed cancels."""
        return [ours / theirs for ours, theirs in zip(self.tenon, self.peer, strict=True)]

    @property
    def meets_target(self) -> bool:
        return median(self.ratios) >= self.work.target


@dataclasses.dataclass
class Report:
    machine: str
    threads: int
    model: str
    peer: str
    quick: bool
    limits: Cost  # in a second
    rows: list[Row]
    launch_seconds: list[float] = dataclasses.field(default_factory=list)

    @property
    def launch_meets_target(self) -> bool:
        return not self.launch_seconds or median(self.launch_seconds) < LAUNCH_TARGET_S

    @property
    def meets_targets(self) -> bool:
        return self.launch_meets_target and all(row.meets_target for row in self.rows)

    def to_json(self) -> str:
        result = dataclasses.asdict(self)
        for row, entry in zip(self.rows, result["rows"], strict=True):
            entry.update(ratio=median(row.ratios), meets_target=row.meets_target)
        return json.dumps(result, indent=2) + "\n"

    def to_markdown(self) -> str:
        paragraphs = [
            f"{self.model} on {self.threads} threads of {self.machine}. Measured limits: "
            f"{self.limits.flops / 1e9:.0f} GFLOP/s of FMA, {self.limits.bytes / 1e9:.1f} GB/s of reads."
        ]
        if self.quick:
            paragraphs.append("This was a quick run, at tiny sizes and untuned: its figures mean nothing.")
        if self.rows:
            paragraphs.append(self._table())
        if times := self.launch_seconds:
            paragraphs.append(
                f"Launch to first token: {median(times):.2f} s ({min(times):.2f} to {max(times):.2f}). "
                f"Target: under {LAUNCH_TARGET_S:g} s{self._verdict(self.launch_meets_target)}."
            )
        if self.rows:
            paragraphs.append(f"The peer is {self.peer}. Its settings:")
            paragraphs.append("\n".join(f"- {row.work.title}: {row.peer_settings}" for row in self.rows))
        return "\n\n".join(paragraphs)

    def _verdict(self, met: bool) -> str:
        return "" if self.quick else ", met" if met else ", **missed**"

    def _table(self) -> str:
        header = ["Work", "Tenon tok/s", "llama.cpp tok/s", "Ratio", "Spread", "Target"]
        header += ["FMA limit: Tenon, llama.cpp", "Bandwidth: Tenon, llama.cpp"]
        lines = [header, ["---"] * len(header), *(self._cells(row) for row in self.rows)]
        return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)

    def _cells(self, row: Row) -> list[str]:
        speeds = median(row.tenon), median(row.peer)

        def shares(per_token: float, limit: float) -> str:
            return ", ".join(f"{speed * per_token / limit:.0%}" for speed in speeds)

        return [
            row.work.title,
            *(f"{speed:.1f}" for speed in speeds),
            f"{median(row.ratios):.2f}",
            f"{min(row.ratios):.2f} to {max(row.ratios):.2f}",
            f"{row.work.target}{self._verdict(row.meets_target)}",
            shares(row.cost_per_token.flops, self.limits.flops),
            shares(row.cost_per_token.bytes, self.limits.bytes),
        ]

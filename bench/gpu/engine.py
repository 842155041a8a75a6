"""Prefill and decode through the whole engine, against their targets, the memory's bandwidth and cuBLASLt."""

import dataclasses
from collections.abc import Iterator

from bench.gpu.setting import FULL_MODEL, Setting, print_table, say, share
from bench.gpu.shares import print_shares
from bench.programs import Command, run_for_figure, run_for_figures
from bench.workloads import Kind, Workload

# The targets are for an H100 SXM. A card with less bandwidth is not held to them.
TARGET_BYTES_PER_S = 3.3e12
PREFILL_TARGET = 0.85


@dataclasses.dataclass(frozen=True)
class Case:
    """Generated tokens a second. Of kind HTTP, the time for the prompts counts too."""

    work: Workload
    quantization: str | None = None
    target: int = 0
    is_traced: bool = False

    @property
    def title(self) -> str:
        return f"{self.work.title.removeprefix('HTTP, ')}, {self.quantization or '16-bit'}"


def cases_of(setting: Setting) -> list[Case]:
    one = setting.workload("decode", Kind.DECODE, streams=1, prompt=32, generate=512)
    return [
        Case(one, None, 190, is_traced=True),
        Case(one, "fp8", 320),
        Case(one, "int4", 450),
        Case(setting.workload("many", Kind.HTTP, streams=1024, prompt=128, generate=128), "fp8", 25000),
        Case(setting.workload("depth", Kind.DECODE, streams=1, prompt=8192, generate=256)),
        Case(setting.workload("batch", Kind.DECODE, streams=256, prompt=128, generate=128), is_traced=True),
    ]


def command_for(setting: Setting, work: Workload, quantization: str | None = None) -> Command:
    return [
        *(setting.programs / "tenon_bench", setting.folder, "--device", "cuda", "--dtype", setting.dtype),
        *("--load-format", "dummy", "--streams", work.streams, "--prompt", work.prompt),
        *("--generate", work.generate),
        *(["--quantization", quantization] if quantization else []),
    ]


def speed_of(setting: Setting, case: Case) -> float:
    command = command_for(setting, case.work, case.quantization)
    prefill, decode = run_for_figures(command, ["prefill_tokens_per_s", "decode_tokens_per_s"])
    if case.work.kind == Kind.DECODE:
        return decode
    return case.work.generate / (case.work.prompt / prefill + case.work.generate / decode)


def is_held_to_targets(model: str, nominal_bytes_per_s: float) -> bool:
    return model == FULL_MODEL and not 0 < nominal_bytes_per_s < TARGET_BYTES_PER_S


def _decode_rows(setting: Setting, misses: list[str]) -> Iterator[list[str]]:
    for case in cases_of(setting):
        speed = speed_of(setting, case)
        if speed < case.target:
            misses.append(case.title)
        moved = 0 if case.quantization else speed * setting.shape.cost_per_token(case.work).bytes
        limits = setting.card.copied_bytes_per_s, setting.card.nominal_bytes_per_s
        yield [
            case.title,
            f"{speed:,.1f}",
            f"{case.target or '-'}",
            *(share(moved, limit) for limit in limits),
        ]


def _measure_prefill(setting: Setting, work: Workload, misses: list[str]) -> None:
    rows = setting.step_rows
    whole = run_for_figure(command_for(setting, work), "prefill_tokens_per_s")
    layer = [
        case for case in setting.time_kernels("products", "--least-rows", rows) if case["name"] != "logits"
    ]
    ours, theirs = (
        setting.shape.layers * sum(case[key] for case in layer) for key in ("seconds", "cublas_seconds")
    )
    yardstick = rows / theirs if theirs else 0
    speeds = {
        "The whole engine, with attention, norms and sampling": whole,
        "Tenon's products alone": rows / ours,
        "cuBLASLt on the same products": yardstick,
    }
    print_table(
        [work.title, "tok/s", f"Of cuBLASLt's speed (the target is {PREFILL_TARGET:.0%})"],
        [[name, f"{speed:,.0f}", share(speed, yardstick)] for name, speed in speeds.items() if speed],
    )
    if whole < PREFILL_TARGET * yardstick:
        misses.append(work.title)


def measure(setting: Setting) -> bool:
    misses: list[str] = []
    header = ["Work", "tok/s", "Target", "Of a copy's bandwidth", "Of the nominal bandwidth"]
    print_table(header, _decode_rows(setting, misses))
    prefill = setting.workload("prefill", Kind.PREFILL, 48, setting.step_rows, generate=0)
    _measure_prefill(setting, prefill, misses)
    is_held = is_held_to_targets(setting.model, setting.card.nominal_bytes_per_s)
    if not is_held:
        say(f"The targets are for {FULL_MODEL} at an H100's bandwidth, and do not apply here.")
    else:
        say(f"**Missed**: {'; '.join(misses)}." if misses else "Every target is met.")
    for work in (*(case.work for case in cases_of(setting) if case.is_traced), prefill):
        print_shares(setting, work.title, command_for(setting, work))
    return not (is_held and misses)

"""The time of each hot kernel alone, for tuning."""

from typing import Any

from bench.gpu.setting import Setting, print_table, say, share
from bench.workloads import BYTES_PER_VALUE, Cost

RATE_HEADER = ["µs", "TFLOP/s", "Of a copy's bandwidth"]


def _rates(setting: Setting, cost: Cost, seconds: float) -> list[str]:
    bandwidth = share(cost.bytes / seconds, setting.card.copied_bytes_per_s)
    return [f"{seconds * 1e6:,.1f}", f"{cost.flops / seconds / 1e12:.1f}", bandwidth]


def _product_row(setting: Setting, case: Any) -> list[object]:
    weights = case["channels"] * case["inputs"]
    ours, theirs = case["seconds"], case["cublas_seconds"]
    return [
        f"{case['name']}, {case['channels']} x {case['inputs']}",
        case["rows"],
        case["kernel"],
        *_rates(setting, Cost(2 * case["rows"] * weights, BYTES_PER_VALUE * weights), ours),
        f"{theirs * 1e6:,.1f}" if theirs else "-",
        share(theirs, ours),
    ]


def _attention_row(setting: Setting, case: Any) -> list[object]:
    shape, sequences, length, rows = setting.shape, case["sequences"], case["length"], case["rows"]
    pairs = sequences * (rows * (length - rows) + rows * (rows + 1) // 2)
    cached = 2 * shape.kv_heads * shape.head_size * sequences * length
    cost = Cost(4 * shape.heads * shape.head_size * pairs, BYTES_PER_VALUE * cached)
    return [sequences, length, rows, case["lanes"], case["kernel"], *_rates(setting, cost, case["seconds"])]


def measure(setting: Setting) -> bool:
    if version := setting.card.cublas_version:
        say(f"cuBLASLt {version} does the bare product, with the fastest of the algorithms that it proposes.")
    print_table(
        ["Product", "Rows", "Fastest kernel", *RATE_HEADER, "cuBLASLt µs", "Of cuBLASLt's speed"],
        [_product_row(setting, case) for case in setting.time_kernels("products")],
    )
    print_table(
        ["Attention: sequences", "Length", "New rows", "Spread over", "Kernel", *RATE_HEADER],
        [_attention_row(setting, case) for case in setting.time_kernels("attention")],
    )
    print_table(
        ["Sampler", "Rows", "Blocks in a row", "µs"],
        [
            [case["name"], case["rows"], case["parts"], f"{case['seconds'] * 1e6:,.1f}"]
            for case in setting.time_kernels("sampler")
        ],
    )
    return True

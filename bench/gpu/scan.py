"""Every kernel on the model's shapes, in every format: its bits against the portable kernel's, and its time.

That is the engine's start-up check, given all the time that it wants.
"""

import itertools
import json
from typing import Any

from bench.gpu.setting import Setting, print_table, say
from bench.programs import Command, get_json, serving

# Enough that a product's weights leave the card's cache before they are read again.
LAYERS = 8
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True}
FORMATS: dict[str, tuple[Command, dict[str, Any]]] = {
    "16-bit": ([], {}),
    "FP8": (["--quantization", "fp8"], {}),
    "int4": (["--quantization", "int4"], {}),
    "AWQ": ([], {"quantization_config": AWQ}),
    "int8": (["--quantization", "int8"], {}),
}
UNHURRIED: Command = ["--kernel-tuning-seconds", 600]


def judge(report: Any) -> bool:
    """Says what one GPU's check found, and whether all is well."""
    launches = "on" if report["early_launches"] else "off"
    say(f"The check took {report['seconds']:.2f} s, and early launches are {launches}.")
    for finding in report["dropped"]:
        say(f"**Dropped**: {finding}.")
    return bool(report["complete"] and report["choices"] and not report["dropped"])


def _print_choices(name: str, choices: list[Any]) -> None:
    rows = []
    for work, own in itertools.groupby(choices, lambda choice: choice["work"]):
        cells = (f"{c['rows']}: {c['seconds'] * 1e6:,.1f} ({c['kernel']})" for c in own)
        rows.append([work, "; ".join(cells)])
    print_table([name, "Rows: µs (the fastest kernel)"], rows)


def measure(setting: Setting) -> bool:
    passed = True
    for name, (flags, changes) in FORMATS.items():
        overrides = json.dumps(changes | {"num_hidden_layers": min(LAYERS, setting.shape.layers)})
        with serving([*setting.serve_command(), *UNHURRIED, *flags, "--hf-overrides", overrides]) as server:
            (report,) = get_json(server.port, "/plan")["kernels"]
        _print_choices(name, report["choices"])
        passed &= judge(report)
    return passed

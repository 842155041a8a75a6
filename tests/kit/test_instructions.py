"""The instruction check, with the emulation standing in for the GPU."""

import re
import subprocess

from support.paths import ROOT, probe


def check(*flags):
    """Its status, and the results of the rows that it judges."""
    command = [probe("instruction_check"), "4", *flags]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, env={"CUDA_VISIBLE_DEVICES": "0"})
    rows = [line for line in done.stdout.splitlines() if line.startswith("| `")]
    return done.returncode, [row.split(" | ")[-1].removesuffix(" |") for row in rows]


def test_the_emulation_agrees_with_itself():
    status, results = check()
    assert (status, set(results)) == (0, {"passed"})


def test_every_row_notices_spoiled_results():
    status, results = check("--corrupt")
    assert status == 1 and results and all(result.startswith("**failed**") for result in results)


def test_no_instruction_is_left_out():
    defined = re.findall(r"__device__ inline .*?(\w+)\(", (ROOT / "src/backend/cuda/ptx.cuh").read_text())
    probed = re.findall(r"ptx::(\w+)", (ROOT / "tests/kit/instructions/hardware.cu").read_text())
    # These compute nothing. The start-up check tries them on every card.
    assert set(defined) - set(probed) == {"launch_dependents", "wait_for_prerequisites"}

"""Runs tests/checkpoint/codes_probe.cpp, which shows the quantized weights that Tenon has read."""

import subprocess

import torch

from support.paths import probe


def run_probe(*arguments):
    result = subprocess.run([probe("codes_probe"), *map(str, arguments)], capture_output=True, timeout=60)
    assert result.returncode == 0, result.stderr
    assert b"no use for" not in result.stderr + result.stdout
    return result.stdout


def assert_unpacks(folder, matrices, ranks=3):
    """The ranks load every channel of these matrices, and no others, with the very same values."""
    output = bytearray(run_probe("values", folder, ranks))
    seen = {name: set() for name in matrices}
    at = 0
    while at < len(output):
        end = output.index(b"\n", at)
        name, *numbers = output[at:end].decode().split()
        first, count, step, inputs = map(int, numbers)
        at = end + 1 + 4 * count * inputs
        values = torch.frombuffer(output[end + 1 : at], dtype=torch.float32).reshape(count, inputs)
        channels = list(range(first, first + count * step, step))
        assert torch.equal(values, matrices[name][channels]), name
        seen[name].update(channels)
    assert matrices and seen == {name: set(range(len(matrix))) for name, matrix in matrices.items()}

"""Hopper's layouts, as the emulation and the kernels have them, against NVIDIA's CuTe."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.paths import ROOT

CUTE = ROOT / "build/cutlass/cutlass_library/source/include"


@pytest.mark.slow
def test_they_are_cutes(tmp_path):
    if not CUTE.exists():
        pytest.skip("`make test-slow` installs CuTe")
    nvcc = shutil.which("nvcc") or pytest.skip("CuTe needs the CUDA toolkit's headers")
    folders = [
        ROOT / "src",
        CUTE,
        *Path(nvcc).resolve().parents[1].glob("include/**/cccl"),
        Path(nvcc).resolve().parents[1] / "include",
    ]
    source, program = ROOT / "tests/backend/emulation/cute_layouts.cu", tmp_path / "compare"
    subprocess.run(
        ["c++", "-std=c++20", "-w", *(f"-I{f}" for f in folders), "-x", "c++", source, "-o", program],
        check=True,
    )
    lines = subprocess.run([program], check=True, capture_output=True, text=True).stdout.splitlines()
    counts = {
        name: [int(n) for n in numbers.split()] for name, numbers in (line.split(": ") for line in lines)
    }
    assert counts and all(values > 0 for values, _ in counts.values())
    assert not [name for name, (_, differences) in counts.items() if differences]

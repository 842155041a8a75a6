"""The whole kit on the emulation: made, moved, and run with next to no environment."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.paths import BUILD, ROOT

pytestmark = pytest.mark.slow

# It has the real one's status for errors, and finds some only with the tool that FAULTY names.
SANITIZER = """#!/bin/sh
while [ "${1#--}" != "$1" ]; do
  case $1 in --error-exitcode=*) status=${1#*=} ;; "--tool=$FAULTY") faulty=yes ;; esac
  shift
done
"$@" || exit
[ -z "$faulty" ] || exit "$status"
"""
VLLM = """#!/bin/sh
echo "$(readlink /proc/self/ns/net) $VLLM_HOST_IP $VLLM_NO_USAGE_STATS" >"$SEEN"
exec "$TENON" "$@"
"""


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    if not shutil.which("patchelf"):
        pytest.skip("making a kit needs patchelf")
    folder = tmp_path_factory.mktemp("kit")
    script = ROOT / "scripts/make_gpu_kit.py"
    subprocess.run([sys.executable, script, BUILD, folder / "made", "--rehearsal"], check=True)
    return (folder / "made").rename(folder / "moved away")


def run(kit, folder, *parts, tools=None, **variables):
    """The status, and the results by part. Only `tools` and the system's own programs can be found."""
    for name, script in (tools or {}).items():
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    environment = {"PATH": f"{folder}:/usr/bin:/bin", "PYTHON": sys.executable, "HOME": folder} | variables
    status = subprocess.run([kit / "run", "--output", "out", *parts], cwd=folder, env=environment).returncode
    return status, json.loads((folder / "out/report.json").read_text())


def test_every_part_passes(kit, tmp_path):
    status, results = run(kit, tmp_path, tools={"compute-sanitizer": SANITIZER})
    assert (status, {result["verdict"] for result in results.values()}) == (0, {"passed"})
    assert "transformers, as one batch" in results["serving"]["text"]
    assert "nothing here ran on a GPU" in (tmp_path / "out/report.md").read_text()


def test_a_sanitizers_finding_fails_the_kit(kit, tmp_path):
    status, results = run(
        kit, tmp_path, "sanitizer", tools={"compute-sanitizer": SANITIZER}, FAULTY="racecheck"
    )
    failures = [line for line in results["sanitizer"]["text"].splitlines() if "**Failed**" in line]
    assert status == 1 and failures and all("racecheck" in line for line in failures)


def test_nothing_passes_without_a_gpu(kit, tmp_path):
    parts = ["first", "instructions", "conformance", "scan", "kernels", "engine", "full_size", "serving"]
    status, results = run(kit, tmp_path, *parts, CUDA_VISIBLE_DEVICES="")
    assert (status, {results[part]["verdict"] for part in parts}) == (1, {"failed"})


def test_vllm_runs_in_a_namespace_with_its_reports_off(kit, tmp_path):
    seen = tmp_path / "seen"
    status, results = run(kit, tmp_path, "serving", tools={"vllm": VLLM}, SEEN=seen, TENON=kit / "bin/tenon")
    assert status == 0
    if "vLLM was skipped" in results["serving"]["text"]:
        assert not seen.exists()
        pytest.skip("this system makes no network namespace")
    namespace, *settings = seen.read_text().split()
    assert namespace != os.readlink("/proc/self/ns/net") and settings == ["127.0.0.1", "1"]
    assert "vLLM generates" in results["serving"]["text"]

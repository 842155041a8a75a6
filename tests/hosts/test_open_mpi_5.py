"""Open MPI 5 binds and signals its processes in other ways than version 4."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from support.hosts import run_job, serve_job
from support.paths import BUILD, TENON

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def version_5(hosts, monkeypatch):
    folder = BUILD / "open-mpi-5"
    if not (folder / "bin/mpirun").exists():
        if not shutil.which("micromamba"):
            pytest.skip("micromamba, which installs Open MPI 5, is missing")
        options = ["--yes", "--prefix", folder, "--override-channels", "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", *options, "openmpi=5"], check=True)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder / "lib"))


def test_only_a_binding_that_was_asked_for_is_kept(hosts, endless_model):
    def threads(output):
        return json.loads(output)["ranks"][0]["threads"]

    plan = ["plan", *endless_model[:4], "--json"]
    cores = threads(subprocess.check_output([TENON, *plan]))
    for flags, expected in (([], cores), (["--bind-to", "core"], 1)):
        result = run_job(hosts, *plan, "-pp", 2, names=["node0", "node1"], mpirun_flags=flags)
        assert threads(result.stdout) == expected, result.stderr


def test_a_signal_to_one_process_drains_the_job(hosts, endless_model):
    with serve_job(hosts, *endless_model, "-pp", 2, names=["node0", "node1"]) as server:
        with server.request(prompt=[5], max_tokens=2000, ignore_eos=True) as connection:
            server.wait_for_load(running=1)
            os.kill(min(hosts[0].tenon_pids()), signal.SIGTERM)
            assert json.load(connection.getresponse())["usage"]["completion_tokens"] == 2000
        assert server.wait_for_exit() == 0

import os
import subprocess

import pytest
from support.loopback import without_proxies
from support.paths import ROOT
from support.server import serve

OFFLINE = ["HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK"]


@pytest.fixture(scope="session")
def run_client(tmp_path_factory):
    """Runs a program of tests/clients/requirements.txt, offline and with a cache of its own."""
    subprocess.run([ROOT / "scripts/make_clients_venv.sh"], check=True)
    home = {"HF_HOME": str(tmp_path_factory.mktemp("client-cache"))}
    env = without_proxies(os.environ) | dict.fromkeys(OFFLINE, "1") | home

    def run(program, *arguments, cwd):
        command = [ROOT / ".venv/clients/bin" / program, *map(str, arguments)]
        result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=1200)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


@pytest.fixture(scope="module")
def real_server(real_model):
    with serve(real_model, "--dtype", "float32", "--max-model-len", 512) as running:
        yield running

"""Ranks follow NUMA nodes. hwloc is told that this machine's first two processors are two nodes."""

import json
import os
import re
from pathlib import Path

import pytest
from support.server import serve

TWO_NODES = {"HWLOC_SYNTHETIC": "node:2 core:1 pu:1", "HWLOC_THISSYSTEM": "1"}
CONFIG = {"model_type": "gpt2", "n_embd": 32, "n_head": 2, "n_layer": 2, "vocab_size": 50}

pytestmark = pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs processors 0 and 1")


def confined_threads(folder, *flags):
    """How many of the server's threads may run only on processor 0, and only on processor 1."""
    (folder / "config.json").write_text(json.dumps(CONFIG))
    with serve(folder, "--load-format", "dummy", "--skip-tokenizer-init", *flags, env=TWO_NODES) as server:
        server.complete([1, 2, 3], max_tokens=2)
        tasks = Path(f"/proc/{server.process.pid}/task").glob("*/status")
        allowed = [re.search(r"Cpus_allowed_list:\s*(\S+)", task.read_text())[1] for task in tasks]
    return allowed.count("0"), allowed.count("1")


@pytest.mark.parametrize("ranks", ["-tp 2", "-pp 2", "-tp 2 -pp 2"])
def test_each_node_gets_half_of_the_threads(tmp_path, ranks):
    assert confined_threads(tmp_path, *ranks.split(), "--threads", 8) == (4, 4)


def test_one_rank_is_not_confined(tmp_path):
    assert confined_threads(tmp_path, "--threads", 4) == (0, 0)

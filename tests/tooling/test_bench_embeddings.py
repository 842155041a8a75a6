"""The benchmark of embeddings judges by the faster runtime, and gives no figure for a wrong result."""

import subprocess
import sys

import numpy as np
import pytest
from support.paths import BUILD, ROOT

from bench.embeddings import contest
from bench.programs import BenchError


class FixedEngine:
    def __init__(self, name, seconds, vector=(1.0, 2.0)):
        self.name, self._answer = name, (seconds, np.array([vector]))

    def time(self, setup, calls):
        return self._answer


def contest_of(*engines):
    made = contest.Contest("Two texts", "float32", [["a", "b"]], dict.fromkeys(each.name for each in engines))
    made.run_round(list(engines))
    return made


def test_the_faster_runtime_sets_the_bar():
    seconds = {"Tenon, Python": 1.0, "sentence-transformers": 2.5, "ONNX Runtime": 1.1, "OpenVINO": 1.5}
    made = contest_of(*(FixedEngine(name, time) for name, time in seconds.items()))
    verdicts = {peer: pairs.meets_target for _, peer, pairs in made.comparisons()}
    assert verdicts == {"sentence-transformers": True, "ONNX Runtime": False}


@pytest.mark.parametrize("vector", [(2.0, 1.0), (np.nan, 1.0)])
def test_engines_that_disagree_get_no_figure(vector):
    with pytest.raises(BenchError, match="disagree"):
        contest_of(FixedEngine("Tenon, Python", 1.0), FixedEngine("OpenVINO", 2.0, vector))


@pytest.mark.slow
def test_every_engine_runs():
    command = [sys.executable, "-m", "bench", "--rows", "embeddings", "--quick", "--build", BUILD]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Tenon, HTTP, to sentence-transformers" in result.stdout

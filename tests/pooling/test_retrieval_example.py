"""examples/retrieval, with real models."""

import subprocess
import sys

import pytest
from support.paths import ROOT
from support.server import TIMEOUT, environment_with, serve

NO_TRACING = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "OTEL_SDK_DISABLED": "true"}


@pytest.fixture(scope="module")
def flags():
    with (
        serve("sentence-transformers/all-MiniLM-L6-v2", "--threads", 1) as embedder,
        serve("cross-encoder/ms-marco-MiniLM-L6-v2", "--threads", 1) as reranker,
    ):
        yield ["--embedder", f"{embedder.url}/v1", "--reranker", f"{reranker.url}/v1"]


@pytest.mark.parametrize("script", ["with_openai.py", "with_langchain.py"])
def test_it_finds_the_answer(flags, script):
    result = subprocess.run(
        [
            sys.executable,
            ROOT / "examples/retrieval" / script,
            "What makes the sea rise and fall twice a day?",
            *flags,
        ],
        env=environment_with(NO_TRACING | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}),
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert result.returncode == 0, result.stderr
    best, _ = result.stdout.splitlines()
    assert "The tides are caused" in best

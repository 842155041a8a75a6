"""`tenon run-batch` and `tenon bench` with models that pool."""

import json

import pytest
from support.command import output_of, tenon
from support.pooled_texts import TEXTS


@pytest.mark.parametrize(
    ("name", "url", "body"),
    [
        ("embedder", "/v1/embeddings", {"input": TEXTS}),
        ("cross_encoder", "/score", {"text_1": TEXTS[0], "text_2": TEXTS}),
        ("cross_encoder", "/v1/rerank", {"query": TEXTS[0], "documents": TEXTS}),
    ],
)
def test_a_batch_gets_the_servers_reply(request, name, url, body):
    subject = request.getfixturevalue(name)
    line = json.dumps({"custom_id": "a", "method": "POST", "url": url, "body": body})
    flags = ["-i", "/dev/stdin", "-o", "/dev/stdout", "--served-model-name", "m", "--threads", 1]
    result = json.loads(output_of(tenon("run-batch", subject.folder, *flags, input=line)))
    varying = {"id": None, "created": None}
    assert result["response"]["body"] | varying == subject.server.post(url, **body) | varying


def test_benchmarks_count_the_same_tokens(embedder):
    load = ["--num-prompts", 5, "--input-len", 12]
    served = output_of(
        tenon("bench", "serve", "--base-url", embedder.server.url, "--backend", "openai-embeddings", *load)
    )
    assert "Total input tokens: 60 " in " ".join(served.split()) and "Mean E2EL" in served
    assert "prompt tokens:  60\n" in output_of(tenon("bench", "throughput", embedder.folder, *load))

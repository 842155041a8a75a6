import json
import subprocess
from types import SimpleNamespace

import pytest
from support import paths, tokenizer_kinds


@pytest.fixture(scope="session")
def follow(tmp_path_factory):
    """Says which `texts` a schema or a regex lets a model write, and what random walks write."""
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer_kinds.save("llama3", folder)
    command = [paths.probe("grammar_probe"), folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as probe:

        def ask(schema=None, texts=(), walks=0, regex=None):
            request = {"schema": json.dumps(schema)} if regex is None else {"regex": regex}
            print(json.dumps(request | {"texts": list(texts), "walks": walks}), file=probe.stdin, flush=True)
            line = probe.stdout.readline()
            assert line, f"the probe ended on {request}"
            reply = SimpleNamespace(**{"error": None, "dead_ends": []} | json.loads(line))
            assert not reply.dead_ends, request
            return reply

        yield ask

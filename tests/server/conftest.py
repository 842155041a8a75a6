import json

import pytest
from support import bigram
from support.agent_apis import serve_agent_model
from support.server import serve


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return bigram.BigramModel(tmp_path_factory.mktemp("bigram"))


@pytest.fixture(scope="session")
def server(model):
    """Serves the bigram model, which answers "hello" with " world the model token"."""
    with serve(model.folder, "--served-model-name", "org/bigram", "alias", "--threads", 1) as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    return server.openai()


@pytest.fixture(scope="session")
def endless_model(tmp_path_factory):
    """A configuration alone, with so long a context that no test sees a generation fill it."""
    folder = tmp_path_factory.mktemp("endless")
    config = bigram.config(max_position_embeddings=2**17, num_hidden_layers=2)
    (folder / "config.json").write_text(json.dumps(config))
    return [folder, "--load-format", "dummy", "--skip-tokenizer-init", "--threads", 1]


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    """Serves a model that reasons and calls tools, in a loop of three turns."""
    with serve_agent_model(tmp_path_factory.mktemp("scripted")) as running:
        yield running

import functools
import json

import pytest
from support import bigram
from support.hosts import cluster


@pytest.fixture(scope="module")
def hosts():
    with cluster(3) as made:
        yield made


@pytest.fixture(scope="session")
def media_checkpoint(tmp_path_factory):
    """Gives the folder of a family's small checkpoint, which is written when first asked for."""
    from support.media_checkpoints import WRITERS  # It imports torch, which most tests here do without.
    from support.qwen_vl import write

    writers = WRITERS | {"qwen3-vl": functools.partial(write, "qwen3-vl")}
    return functools.cache(lambda family: writers[family](tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def endless_model(tmp_path_factory):
    """A configuration alone, with so long a context that no test sees a generation fill it."""
    folder = tmp_path_factory.mktemp("endless")
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 4}
    config = bigram.config(max_position_embeddings=2**16, num_hidden_layers=3, **sizes)
    (folder / "config.json").write_text(json.dumps(config))
    return [folder, "--load-format", "dummy", "--skip-tokenizer-init", "--threads", 1, "--max-num-seqs", 4]

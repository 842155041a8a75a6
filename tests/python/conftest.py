import functools
import json
import sys

import pytest
from support.package import PACKAGE
from support.server import serve

sys.path.insert(0, str(PACKAGE))

FLAGS = {"dtype": "float32", "max_num_seqs": 8, "threads": 1, "kv_cache_memory_bytes": "64MiB"}


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    """Its template writes the start token, its tokenizer adds one, and it has sampling defaults."""
    import transformers
    from support import media_checkpoints, oracle

    tokenizer = media_checkpoints.train_tokenizer()
    tokenizer.chat_template = (
        "{% if tools %}{{ tools | tojson }}{% endif %}{{ greeting }}" + media_checkpoints.TEXT_TEMPLATE
    )
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.LlamaConfig(**media_checkpoints.TEXT, **ids, vocab_size=len(tokenizer))
    folder = oracle.write_random_model(tmp_path_factory.mktemp("llama"), config)
    tokenizer.save_pretrained(folder)
    (folder / "generation_config.json").write_text(json.dumps(ids | {"temperature": 0.6, "top_p": 0.9}))
    return folder


@pytest.fixture(scope="session")
def media_model(tmp_path_factory):
    from support import media_checkpoints

    return functools.cache(lambda family: media_checkpoints.WRITERS[family](tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def load():
    from tenon import LLM

    return lambda folder, **flags: LLM(folder, **FLAGS | flags)


@pytest.fixture(scope="module")
def llm(load, text_model):
    with load(text_model) as loaded:
        yield loaded


@pytest.fixture(scope="session")
def serve_alike():
    """A server with the flags of `load`."""
    return lambda folder: serve(folder, *(f"--{name}={value}" for name, value in FLAGS.items()))

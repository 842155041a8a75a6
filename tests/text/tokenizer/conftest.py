import functools

import pytest
from support import models, tokenizer_kinds
from tokenizers import Tokenizer

REAL = {"smollm2": models.CHAT_MODEL, "gpt2": models.GPT2_MODEL}


@pytest.fixture(scope="session")
def tokenizer_of(tmp_path_factory):
    """Makes each kind once. A worker runs file after file, and so comes back to every kind."""

    @functools.cache
    def make(name):
        if name in REAL:
            folder = models.download(REAL[name], weights=False)
            return folder, Tokenizer.from_file(str(folder / "tokenizer.json"))
        folder = tmp_path_factory.mktemp(name)
        return folder, tokenizer_kinds.save(name, folder)

    return make


@pytest.fixture(scope="session", params=[*REAL, *tokenizer_kinds.KINDS])
def kind(request, tokenizer_of):
    """The folder of each kind of tokenizer, and the tokenizers package's reading of it."""
    return tokenizer_of(request.param)

import pytest
from support import models, tokenizer_kinds
from tokenizers import Tokenizer

REAL = {"smollm2": models.CHAT_MODEL, "gpt2": models.FALLBACK_MODEL}


@pytest.fixture(scope="session", params=[*REAL, *tokenizer_kinds.KINDS])
def kind(request, tmp_path_factory):
    """The folder of each kind of tokenizer, and the tokenizers package's reading of it."""
    if request.param not in REAL:
        folder = tmp_path_factory.mktemp(request.param)
        return folder, tokenizer_kinds.save(request.param, folder)
    folder = models.download(REAL[request.param], weights=False)
    if folder is None:
        pytest.skip(f"{REAL[request.param]} cannot be downloaded")
    return folder, Tokenizer.from_file(str(folder / "tokenizer.json"))

import sys

import pytest
from support import pooled_texts
from support.package import PACKAGE
from support.server import serve

sys.path.insert(0, str(PACKAGE))


def served_model(write, *flags):
    """A fixture for a tiny checkpoint, with its server as `.server`."""

    @pytest.fixture(scope="session")
    def fixture(tmp_path_factory):
        subject = write(tmp_path_factory.mktemp("model"))
        with serve(subject.folder, "--threads", 1, "--served-model-name", "m", *flags) as subject.server:
            yield subject

    return fixture


embedder = served_model(pooled_texts.write_embedder, "--scheduling-policy", "priority")
cross_encoder = served_model(pooled_texts.write_cross_encoder)
classifier = served_model(pooled_texts.write_classifier)
reranker = served_model(pooled_texts.write_reranker, "--chat-template", pooled_texts.RERANKER_TEMPLATE)
decoder = served_model(
    pooled_texts.write_decoder, "--runner", "pooling", "--enable-prompt-tokens-details", "--api-key", "unused"
)

import functools

import pytest

pytest.register_assert_rewrite("support.media_oracle")


@pytest.fixture(scope="session")
def media_checkpoint(tmp_path_factory):
    """Gives the folder of a family's small checkpoint, which is written when first asked for."""
    from support.media_checkpoints import WRITERS  # It imports torch, which not every suite needs.

    return functools.cache(lambda family: WRITERS[family](tmp_path_factory.mktemp(family)))

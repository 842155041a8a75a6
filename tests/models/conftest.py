"""Fixtures for the vision and audio models. They import torch late, since other suites here do without."""

import functools

import pytest
from support.server import serve

pytest.register_assert_rewrite("support.codes_probe", "support.media_oracle")


@pytest.fixture(scope="session")
def media_checkpoint(tmp_path_factory):
    """Gives the folder of a family's small checkpoint, which is written when first asked for."""
    from support.media_checkpoints import WRITERS

    return functools.cache(lambda family: WRITERS[family](tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="module")
def folder(request, media_checkpoint):
    """The checkpoint of the module's FAMILY."""
    return media_checkpoint(request.module.FAMILY)


@pytest.fixture(scope="module")
def reference(folder):
    from support.media_oracle import VisionReference

    return VisionReference(folder)


@pytest.fixture(scope="module")
def server(folder):
    from support.media_oracle import FLAGS

    with serve(folder, *FLAGS) as running:
        yield running

import os

import pytest
from support import models, visible_gpus

# These suites state what the CPU back end does, on a machine with a GPU too. tests/gpu undoes this for the
# programs that it starts.
visible_gpus.hide()


@pytest.fixture(autouse=True)
def _same_scheduling():
    """A library that changes it would starve whichever tests come later, far from the cause."""
    before = os.sched_getscheduler(0), os.sched_getaffinity(0)
    yield
    assert (os.sched_getscheduler(0), os.sched_getaffinity(0)) == before


@pytest.fixture(scope="session")
def real_model():
    """The folder of the default chat model."""
    return models.download(models.CHAT_MODEL)

import pytest
from support import models, visible_gpus

# These suites state what the CPU back end does, on a machine with a GPU too. tests/gpu undoes this for the
# programs that it starts.
visible_gpus.hide()


@pytest.fixture(scope="session")
def real_model():
    """The folder of the default chat model."""
    return models.download(models.CHAT_MODEL)

import pytest
from support import models


@pytest.fixture(scope="session")
def real_model():
    """The folder of the default chat model, or of GPT-2 where that cannot be had."""
    return models.default_model()

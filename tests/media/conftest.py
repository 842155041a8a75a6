import pytest
from support.media_probe import MediaProbe


@pytest.fixture
def media():
    with MediaProbe() as probe:
        yield probe

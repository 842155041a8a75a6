import sys

import pytest
from support.package import PACKAGE

sys.path.insert(0, str(PACKAGE))


@pytest.fixture(scope="session")
def tuned(tmp_path_factory):
    from support.fine_tunes import FineTunes  # It imports torch, which is slow.

    return FineTunes(tmp_path_factory.mktemp("tuned"))

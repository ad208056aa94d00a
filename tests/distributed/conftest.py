import sys

import pytest
from remote.conftest import server  # noqa: F401


@pytest.fixture(scope="session")
def ranks(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("gloo is tied to the loopback interface by its name on Linux")
    from distributed.ranks import Ranks

    ranks = Ranks(4, tmp_path_factory.mktemp("gloo") / "store")
    yield ranks
    ranks.close()

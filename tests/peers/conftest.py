import pytest

from tests.support import ROOT


@pytest.fixture(scope="session")
def peer_python():
    """The interpreter of an environment that `make test-peers` built."""
    return lambda name: ROOT / ".peers" / name / "bin/python"

import pytest

from tests.profiler.signing.keys import make_key


@pytest.fixture(autouse=True)
def without_the_users_agent(monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)


@pytest.fixture
def key(in_a_folder_of_its_own):
    return make_key()

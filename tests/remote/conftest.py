import pytest
from remote.server import Hub, Server

from inert.storage.remote import faults


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(faults, "FIRST_PAUSE", 0.001)


def serving(server):
    with server:
        server.start()
        yield server
        server.shutdown()


@pytest.fixture
def server():
    yield from serving(Server())


@pytest.fixture
def other():
    yield from serving(Server())


@pytest.fixture
def hub():
    yield from serving(Hub())

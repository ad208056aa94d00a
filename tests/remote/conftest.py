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
def hub(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)  # it is on loopback
    yield from serving(Hub())


@pytest.fixture(scope="module")
def s3():
    """A server that is also the default of s3fs, as a command would be configured."""
    import fsspec
    from remote.s3_server import ENVIRONMENT, S3Server

    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_PROFILE", raising=False)
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        server = S3Server()
        patch.setitem(fsspec.config.conf, "s3", server.options)
        yield server
        server.stop()

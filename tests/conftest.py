import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from inert.storage.system import host

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture(params=["native", "macos", "windows"])
def platform(request, monkeypatch):
    """Run a test as it is here, then with the calls that other systems lack taken away."""
    missing = []
    if request.param != "native":
        monkeypatch.setattr(host, "LINUX", False)
        missing += ["RWF_NOWAIT", "posix_fadvise"]
    if request.param == "windows":
        monkeypatch.setattr(host, "POSIX", False)
        missing += ["pread", "preadv", "pwrite", "writev", "fchown", "fchmod"]
    for name in missing:
        monkeypatch.delattr(os, name, raising=False)
    return request.param


class NoLinksError(PermissionError):
    """What most users of Windows get: there, making a link takes an administrator."""


def refuse_link(*_, **__):
    raise NoLinksError


if sys.platform == "win32":
    Path.symlink_to = refuse_link

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call():
        try:
            return (yield)
        except NoLinksError:
            pytest.skip("makes a symbolic link")

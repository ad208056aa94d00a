"""Folders for the targets that need real files."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory


@cache
def _directory(name: str) -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix=f"inert-fuzz-{name}-")


def scratch(name: str) -> Path:
    """Give the same folder for the same name, until the process ends."""
    return Path(_directory(name).name)

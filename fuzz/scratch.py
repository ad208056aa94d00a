"""Folders for the targets that need real files."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path


@cache
def scratch(name: str) -> Path:
    """Give the same folder for the same name, until the process ends."""
    folder = tempfile.mkdtemp(prefix=f"inert-fuzz-{name}-")
    atexit.register(shutil.rmtree, folder)
    return Path(folder)

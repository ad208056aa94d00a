"""The four functions of the frameworks whose modules in the reference have the same signatures."""

import os
from collections.abc import Mapping
from typing import Any

from inert.dropin.reading import load_bytes, load_path
from inert.dropin.writing import Metadata, save_bytes, save_path
from inert.frameworks.registry import named


def save(tensors: Mapping[str, Any], metadata: Metadata = None) -> bytes:
    """Give the content of a file that holds these tensors."""
    return save_bytes(tensors, metadata)


def save_file(
    tensors: Mapping[str, Any], filename: str | os.PathLike[str], metadata: Metadata = None
) -> None:
    """Save tensors to a file, which is replaced only if the save succeeds."""
    save_path(tensors, filename, metadata)


class Loaders:
    """`load` and `load_file` for a framework that takes no device."""

    def __init__(self, framework: str) -> None:
        named(framework)  # as with the reference, importing the module needs its framework
        self._framework = framework

    def load(self, data: bytes | bytearray | memoryview) -> dict[str, Any]:
        """Read every tensor from a file's content."""
        return load_bytes(data, self._framework)

    def load_file(
        self, filename: str | os.PathLike[str], *, backend: str = "mmap"
    ) -> dict[str, Any]:
        """Read every tensor of a file into memory of its own."""
        return load_path(filename, self._framework, "cpu", backend)

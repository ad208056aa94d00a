"""The drop-in for `safetensors.numpy`."""

import os
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from inert.dropin.reading import load_bytes, load_path
from inert.dropin.writing import Metadata, save_bytes, save_path

__all__ = ["load", "load_file", "save", "save_file"]


def save(tensor_dict: Mapping[str, NDArray[Any]], metadata: Metadata = None) -> bytes:
    """Give the content of a file that holds these arrays."""
    return save_bytes(tensor_dict, metadata)


def save_file(
    tensor_dict: Mapping[str, NDArray[Any]],
    filename: str | os.PathLike[str],
    metadata: Metadata = None,
) -> None:
    """Save arrays to a file, which is replaced only if the save succeeds."""
    save_path(tensor_dict, filename, metadata)


def load(data: bytes | bytearray | memoryview) -> dict[str, NDArray[Any]]:
    """Read every array from a file's content."""
    return load_bytes(data, "numpy")


def load_file(
    filename: str | os.PathLike[str], *, backend: str = "mmap"
) -> dict[str, NDArray[Any]]:
    """Read every array of a file into memory of its own."""
    return load_path(filename, "numpy", "cpu", backend)

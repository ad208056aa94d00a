"""The drop-in for `safetensors.paddle`."""

import os
from typing import Any

import paddle

from inert.dropin.faces import save, save_file
from inert.dropin.reading import load_bytes, load_path

__all__ = ["load", "load_file", "save", "save_file"]


def load(data: bytes | bytearray | memoryview, device: Any = "cpu") -> dict[str, paddle.Tensor]:
    """Read every tensor from a file's content."""
    return load_bytes(data, "paddle", device)


def load_file(
    filename: str | os.PathLike[str], device: Any = "cpu", *, backend: str = "mmap"
) -> dict[str, paddle.Tensor]:
    """Read every tensor of a file into memory of its own."""
    return load_path(filename, "paddle", device, backend)

"""What the modules for Flax, TensorFlow, MLX and Paddle share."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from inert.dropin.reading import load_bytes, load_path
from inert.dropin.writing import Metadata, save_bytes, save_path
from inert.errors import TensorError
from inert.frameworks.registry import named, of_type


def save(tensors: Mapping[str, Any], metadata: Metadata = None) -> bytes:
    """Give the content of a file that holds these tensors."""
    return save_bytes(_with_arrays(tensors), metadata)


def save_file(
    tensors: Mapping[str, Any], filename: str | os.PathLike[str], metadata: Metadata = None
) -> None:
    """Save tensors to a file, which is replaced only if the save succeeds."""
    save_path(_with_arrays(tensors), filename, metadata)


def _with_arrays(tensors: Mapping[str, Any]) -> Mapping[str, Any]:
    """The reference takes whatever numpy does, such as a Flax state's step or an `nnx.Param`."""
    if not isinstance(tensors, dict):
        return tensors
    return {name: _array(value) for name, value in tensors.items()}


def _array(value: Any) -> Any:
    kind: type = type(value)
    try:
        of_type(kind)
    except TensorError:
        if kind in (bool, int, float, list, tuple) or hasattr(value, "__array__"):
            return np.asarray(value)
    return value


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

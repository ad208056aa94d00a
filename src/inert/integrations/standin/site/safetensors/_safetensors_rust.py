"""The top-level names, in the module where some programs and pickled errors look for them."""

from typing import Any, BinaryIO

from inert.dropin.reading import deserialize, safe_open
from inert.dropin.writing import TensorSpec, serialize, serialize_file
from inert.errors import SafetensorError
from inert.storage.objects import file_object_source

__all__ = [
    "SafetensorError",
    "TensorSpec",
    "deserialize",
    "safe_open",
    "serialize",
    "serialize_file",
]
__version__ = "0.8.0"  # the level of the API, as in the metadata beside this package


class _safe_open_handle(safe_open):
    """`safe_open` for a file that is open already, and that stays open."""

    def __init__(
        self, f: BinaryIO, framework: str, device: Any = "cpu", *, backend: str = "mmap"
    ) -> None:
        self._attach(file_object_source(f), framework, device, backend)

"""`safe_open`, `deserialize`, and the loading that every framework's module shares."""

import os
from collections.abc import Iterator
from typing import Any, Self

from inert.checkpoint.backends import reader_for
from inert.checkpoint.file import TensorFile
from inert.checkpoint.mapping import Checkpoint, Slice
from inert.checkpoint.shards import OneFile
from inert.frameworks.registry import canonical
from inert.storage.local.file import LocalFile
from inert.storage.objects import BufferSource
from inert.storage.source import Source


class SafeSlice(Slice):
    __slots__ = ()

    def get_shape(self) -> list[int]:
        return list(self.shape)

    def get_dtype(self) -> str:
        return self.dtype


class safe_open:
    """Open one local file, and read its tensors as they are asked for.

    With torch they are views of the file unless `backend` is "pread"; otherwise they are copies.
    """

    def __init__(
        self,
        filename: str | os.PathLike[str],
        framework: str,
        device: Any = "cpu",
        *,
        backend: str = "mmap",
    ) -> None:
        self._attach(LocalFile(os.fsdecode(filename)), framework, device, backend)

    def _attach(self, source: Source, framework: str, device: Any, backend: str) -> None:
        file = TensorFile(source, verify=False)
        self._file: TensorFile | None = file
        choice, owned = _reading(framework, backend)
        self._checkpoint = Checkpoint(OneFile(file), framework, device, choice, owned=owned)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file = None
        self._checkpoint.close()

    def __len__(self) -> int:
        return len(self._checkpoint)

    def __bool__(self) -> bool:
        return True  # as the reference's handle is, even when empty or closed

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, name: object) -> bool:
        return name in self._checkpoint

    def keys(self) -> list[str]:
        """List the tensors' names, sorted."""
        return sorted(self._checkpoint)

    def offset_keys(self) -> list[str]:
        """List the tensors' names in the order of their bytes."""
        return list(self._checkpoint)

    def metadata(self) -> dict[str, str] | None:
        metadata = self._checkpoint.files()[0].metadata
        return None if metadata is None else dict(metadata)

    def get_tensor(self, name: str) -> Any:
        return self._checkpoint.reader().tensor(self._file_of(name), name)

    def get_tensors(self) -> dict[str, Any]:
        return self._checkpoint.reader().everything(self._checkpoint.files(), mapped=True)

    def get_slice(self, name: str) -> SafeSlice:
        return SafeSlice(self._checkpoint.reader(), self._file_of(name), name)

    def _file_of(self, name: str) -> TensorFile:
        """Cut short the way to the one file; the checkpoint raises for what is wrong."""
        file = self._file
        return file if file and name in file.entries else self._checkpoint.file_of(name)


def deserialize(bytes: Any) -> list[tuple[str, dict[str, Any]]]:
    """List each tensor of a file's content as its name, and its shape, dtype and data."""
    file = TensorFile(BufferSource(bytes), verify=False)
    data = file.source.peek()
    assert data is not None
    data = data[file.start :]
    return [
        (
            name,
            {
                "shape": list(e.shape),
                "dtype": e.dtype,
                "data": bytearray(data[slice(*e.data_offsets)]),
            },
        )
        for name, e in file.entries.items()
    ]


def load_bytes(data: Any, framework: str, device: Any = "cpu") -> dict[str, Any]:
    file = TensorFile(BufferSource(data), verify=False)
    return reader_for(framework, device, None, True).everything([file], mapped=False)


def load_path(
    filename: str | os.PathLike[str], framework: str, device: Any, backend: str
) -> dict[str, Any]:
    file = TensorFile(LocalFile(os.fsdecode(filename)), verify=False)
    reader = reader_for(framework, device, *_reading(framework, backend))
    return reader.everything([file], mapped=True)


def _reading(framework: str, backend: str) -> tuple[str | None, bool]:
    """Give the core's backend, and whether results must be copies, as the reference has it."""
    choice = None if backend == "mmap" else backend  # here "mmap" means "choose for me"
    return choice, canonical(framework) not in ("torch", "mlx")  # MLX makes its own copy

"""Python objects as sources: buffers and seekable files."""

import io
import os
import threading
from typing import Any, BinaryIO

from inert.errors import UsageError
from inert.format.tensors import Buffer, flat
from inert.storage import parallel
from inert.storage.local.file import LocalFile
from inert.storage.source import Source
from inert.storage.system import descriptors

_UNLOCKED_COPY = 64 << 10  # from this size on, a copy is worth releasing the GIL for


class BufferSource(Source):
    """Bytes in memory. Reads copy, so that no result can change them."""

    workers = parallel.CORES

    def __init__(self, buffer: Any, name: str = "<buffer>") -> None:
        view = memoryview(buffer)
        self._view = flat(view) if view.c_contiguous and view.nbytes else memoryview(bytes(view))
        self.name = name
        self.size = len(self._view)

    def __reduce__(self) -> tuple[object, ...]:
        return BufferSource, (bytes(self._view), self.name)

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self._view[offset : offset + size])

    def read_run(self, offset: int, buffers: list[Buffer], size: int) -> None:
        for buffer in buffers:
            start, offset = offset, offset + buffer.nbytes
            copy_bytes(memoryview(buffer).cast("B"), self._view[start:offset])

    def peek(self) -> memoryview:
        return self._view


class FileObjectSource(Source):
    """A seekable binary file object, read from its first byte and never closed."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._process = os.getpid()
        self.name = name
        file.seek(0, os.SEEK_END)
        self.size = file.tell()

    def __reduce__(self) -> tuple[object, ...]:
        return FileObjectSource, (self._file, self.name)

    def read_run(self, offset: int, buffers: list[Buffer], size: int) -> None:
        if os.getpid() != self._process and not isinstance(self._file, io.BytesIO):
            raise UsageError(
                f"{self.name}: forks may share this file object's position, and so read wrong "
                "bytes; open it by path, or again in each process"
            )
        with self._lock:
            self._file.seek(offset)
            for view in map(flat, buffers):
                while view:
                    data = self._file.read(len(view))
                    if not data:
                        raise self.changed()
                    view[: len(data)] = data
                    view = view[len(data) :]


def file_object_source(file: Any) -> Source:
    """Choose the quickest safe way to read a file object."""
    path = getattr(file, "name", None)
    name = path if isinstance(path, str) else "<file object>"
    if isinstance(file, io.TextIOBase):
        raise UsageError(f"{name}: the file is open as text; open it with mode 'rb'")
    if not hasattr(file, "seek") or not getattr(file, "seekable", lambda: True)():
        raise UsageError(f"{name}: the file cannot seek; pass its bytes, from read()")
    if type(file) is io.BytesIO:
        return BufferSource(file.getvalue(), name)
    if type(file).__module__ == "tempfile" and hasattr(file, "file"):
        file = file.file
    plain = type(file) in (io.BufferedReader, io.BufferedRandom)
    if type(file.raw if plain else file) is io.FileIO and descriptors.reads_at_offsets():
        file.flush()  # reads by offset share no position with the caller, or with a fork
        return LocalFile(name, fd=os.dup(file.fileno()))
    return FileObjectSource(file, name)


def copy_bytes(target: memoryview, source: memoryview) -> None:
    if len(source) < _UNLOCKED_COPY:
        target[:] = source
    else:
        import numpy as np

        np.copyto(np.asarray(target), np.asarray(source))

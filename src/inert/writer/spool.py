"""Keep tensors for later: in memory while they are few, and then in a temporary file."""

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import IO

from inert.format.tensors import Buffer, LazyTensor, flat

_MEMORY_BYTES = 16 << 20
_CHUNK_BYTES = 4 << 20


class Spool:
    def __init__(self, folder: str | None) -> None:
        self.tensors: dict[str, LazyTensor] = {}
        self.size = 0
        self._folder = folder
        self._file: IO[bytes] | None = None

    def add(self, name: str, tensor: LazyTensor) -> None:
        content: Buffer
        if self.size + tensor.nbytes <= _MEMORY_BYTES:
            content = memoryview(b"".join(bytes(flat(c)) for c in tensor.chunks() if c.nbytes))
            size = content.nbytes
        else:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            offset = self._file.seek(0, 2)
            size = sum(self._file.write(flat(chunk)) for chunk in tensor.chunks() if chunk.nbytes)
            content = partial(read_back, self._file, offset, size)
        assert size == tensor.nbytes
        self.tensors[name] = LazyTensor(tensor.dtype, tensor.shape, size, content)
        self.size += size

    def close(self) -> None:
        self.tensors = {}
        if self._file is not None:
            self._file.close()


def read_back(file: IO[bytes], offset: int, size: int) -> Iterator[Buffer]:
    for start in range(offset, offset + size, _CHUNK_BYTES):
        file.seek(start)
        yield memoryview(file.read(min(_CHUNK_BYTES, offset + size - start)))

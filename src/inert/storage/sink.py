"""A sink: the bytes of one new file, which nobody sees until they are published."""

import errno
import io
import os
from abc import ABC, abstractmethod
from types import TracebackType
from typing import Any, Self

from inert.format.tensors import Buffer, flat
from inert.storage.source import advance
from inert.storage.system import descriptors


class Sink(ABC):
    """As a context manager, publishes on success and discards on an exception."""

    name: str

    @abstractmethod
    def write(self, buffers: list[Buffer], size: int) -> None:
        """Append non-empty `buffers`, `size` bytes in all, and be done with them."""

    def expect(self, size: int) -> None:  # noqa: B027
        """Hint at the file's final size."""

    def finish(self) -> None:  # noqa: B027
        """Do all that can fail for lack of room, so that only publishing is left."""

    def publish(self) -> None:  # noqa: B027
        """Make the finished file appear under its name."""

    def discard(self) -> None:  # noqa: B027
        """Let go of everything. Does nothing to a published file, and may be called twice."""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        try:
            if error is None:
                self.finish()
                self.publish()
        finally:
            self.discard()


class StreamSink(Sink):
    """Writes straight through to a binary file object, where nothing can be taken back."""

    def __init__(self, file: Any, name: str = "<file object>", *, owned: bool = False) -> None:
        self._file = file
        self._owned = owned
        self.name = name

    def write(self, buffers: list[Buffer], size: int) -> None:
        for view in map(flat, buffers):
            if not isinstance(self._file, io.RawIOBase):
                self._file.write(view)
                continue
            while view:  # only an unbuffered file may take a part
                if (count := self._file.write(view)) is None:
                    raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN), self.name)
                view = view[count:]

    def finish(self) -> None:
        if hasattr(self._file, "flush"):
            self._file.flush()

    def discard(self) -> None:
        if self._owned:
            self._file.close()


def write_all(fd: int, buffers: list[Buffer], size: int) -> None:
    while size and (count := descriptors.write_some(fd, buffers)) < size:
        buffers, size = advance(buffers, count), size - count

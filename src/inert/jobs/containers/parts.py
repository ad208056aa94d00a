"""Parts of a source as sources of their own, and a source as a file object."""

import io
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from inert.errors import FormatError
from inert.format.tensors import Buffer
from inert.pickles.data import Span
from inert.storage.objects import BufferSource
from inert.storage.source import Source, scatter

_READ_AHEAD = 1 << 16


def damaged(cause: str) -> FormatError:
    return FormatError(f"{cause}; the file is cut short or damaged, so fetch it again")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Make format errors say which file they are about."""
    try:
        yield
    except FormatError as error:
        if str(error).startswith(name):
            raise
        raise FormatError(f"{name}: {error}") from None


class Region(Source):
    """`size` bytes of another source, from `start` on."""

    def __init__(self, source: Source, start: int, size: int) -> None:
        if start < 0 or not 0 <= size <= source.size - start:
            raise damaged(f"expected {size} bytes at {start}, in only {source.size}")
        self.name, self.size, self.gap = source.name, size, source.gap
        self._source: Source = source
        self._start: int = start
        if isinstance(source, Region):  # a file could otherwise chain views without end
            self._source, self._start = source._source, source._start + start

    def read_run(self, offset: int, buffers: list[Buffer], size: int) -> None:
        self._source.read_run(self._start + offset, buffers, size)

    def stream(self, offset: int, sizes: Iterable[int]) -> Iterator[memoryview]:
        return self._source.stream(self._start + offset, sizes)

    def peek(self) -> memoryview | None:
        whole = self._source.peek()
        return None if whole is None else whole[self._start : self._start + self.size]

    def require_unchanged(self) -> None:
        self._source.require_unchanged()


class Latin1Text(Source):
    """Bytes that a pickle before protocol 3 holds as text: one character, in UTF-8, for each."""

    _STEP = 1 << 18

    def __init__(self, text: Source) -> None:
        self.name, self._text = text.name, text
        self._stored, self._decoded = [0], [0]  # where each block starts, before and after
        while (at := self._stored[-1]) < text.size:
            block = text.read(at, self._STEP)
            if block[-1] >= 0xC0 and len(block) > 1:  # the first half of a character
                block = block[:-1]
            self._stored.append(at + len(block))
            self._decoded.append(self._decoded[-1] + len(self._decode(block)))
        self.size = self._decoded[-1]

    def read_run(self, offset: int, buffers: list[Buffer], size: int) -> None:
        first = bisect_right(self._decoded, offset) - 1
        start, end = self._stored[first], self._stored[bisect_left(self._decoded, offset + size)]
        data = self._decode(self._text.read(start, end - start))
        scatter(memoryview(data)[offset - self._decoded[first] :], buffers)

    @staticmethod
    def _decode(block: bytes) -> bytes:
        try:
            return block.decode().encode("latin1")
        except UnicodeError:
            raise damaged("an array's bytes are not Latin-1 text") from None


def string_at(source: Source, string: bytes | Span) -> Source:
    """Give the bytes of a string in the pickle that `source` holds."""
    if isinstance(string, bytes):
        return BufferSource(string, source.name)
    region = Region(source, string.offset, string.size)
    return Latin1Text(region) if string.text else region


def file_of(source: Source) -> IO[bytes]:
    """Open a source as a buffered, seekable file."""
    return io.BufferedReader(_RawFile(source), max(_READ_AHEAD, source.gap))


class _RawFile(io.RawIOBase):
    def __init__(self, source: Source) -> None:
        self._source, self._at = source, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._source.size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._source.size - self._at))
        self._source.fill([(self._at, memoryview(buffer)[:count])])
        self._at += count
        return count

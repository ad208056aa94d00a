"""A new file that processes on many hosts fill in place, through a shared file system.

Its hidden name is random, so whoever finds that name sees the very same file. Writers open it
write-only and at its final size, which leaves a network file system no page to read, patch and
send back over a neighbour's bytes.
"""

import os
import re
import stat
from contextlib import suppress
from typing import NamedTuple, Self

from inert.format.tensors import Buffer
from inert.storage.local.atomic import PendingFile
from inert.storage.system import descriptors

_NAME = re.compile(r"\.inert-shared-[0-9a-f]{16}\.tmp")
_WRITEBACK_BYTES = 8 << 20
_SAMPLE_BYTES = 32


class Sample(NamedTuple):
    """A few bytes that a process wrote. They are not all zero, as bytes that got lost would be."""

    file: str  # its name in the folder
    offset: int
    data: bytes


class SharedFile:
    """The creator's side. `pending` still owns the file: it publishes or discards it."""

    def __init__(self, pending: PendingFile, size: int) -> None:
        self.pending = pending
        self.name = f".inert-shared-{os.urandom(8).hex()}.tmp"
        self._mode = stat.S_IMODE(os.fstat(pending.fd).st_mode)
        pending.expect(size)
        os.ftruncate(pending.fd, size)
        self.path = pending.share(self.name)
        if not self._mode & stat.S_IWUSR:  # it replaces a read-only file
            os.chmod(self.path, self._mode | stat.S_IWUSR)

    def holds(self, sample: Sample) -> bool:
        with open(self.path, "rb", buffering=0) as file:
            file.seek(sample.offset)
            return file.read(len(sample.data)) == sample.data

    def seal(self, head: Buffer) -> None:
        """Write the first bytes, once all the others are safe on disk."""
        with RangeWriter(self.path) as writer:
            writer.write(0, head)
        if not self._mode & stat.S_IWUSR:
            os.chmod(self.path, self._mode)


class RangeWriter:
    """One process's side. Its bytes are on disk when its `with` block ends."""

    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_WRONLY | descriptors.BINARY)
        self._name = os.path.basename(path)
        self.sample: Sample | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None:
                descriptors.sync_file(self._fd)
        finally:
            os.close(self._fd)

    def write(self, offset: int, data: memoryview) -> None:
        if self.sample is None and any(head := bytes(data[:_SAMPLE_BYTES])):
            self.sample = Sample(self._name, offset, head)
        while (count := descriptors.write_at(self._fd, data, offset)) < len(data):
            data, offset = data[count:], offset + count

    def write_long(self, offset: int, data: memoryview) -> None:
        """Write a long run, and let the disk start on it: no neighbour will dirty it again."""
        for at in range(0, len(data), _WRITEBACK_BYTES):
            part = data[at : at + _WRITEBACK_BYTES]
            self.write(offset + at, part)
            descriptors.start_writeback(self._fd, offset + at, len(part))


def sweep(folder: str) -> None:
    """Remove the shared files of a save that was killed."""
    with suppress(FileNotFoundError):
        for name in filter(_NAME.fullmatch, os.listdir(folder)):
            os.unlink(os.path.join(folder, name))

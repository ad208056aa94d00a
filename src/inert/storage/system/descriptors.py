"""Move bytes through an open file, and make them last."""

import errno
import io
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from inert.storage.system import host

BINARY = getattr(os, "O_BINARY", 0)
MAX_BUFFERS = 1024  # IOV_MAX
_MAX_TRANSFER = 1 << 30  # macOS refuses a read or a write of 2 GiB, where others do a part
_GATHER_BYTES = 64 << 10  # without vectored calls, small buffers share one through this much
_POSITIONS: dict[int, threading.Lock] = {}  # by descriptor, where reading takes a seek
_FALLOC_FL_KEEP_SIZE = 1
_SYNC_FILE_RANGE_WRITE = 2
_TMPFS = 0x01021994


def is_cached(fd: int, offset: int) -> bool:
    """Tell whether a byte can be read without waiting for the disk. True where nobody knows."""
    try:
        if host.LINUX:
            os.preadv(fd, [bytearray(1)], offset, os.RWF_NOWAIT)
    except BlockingIOError:
        return False
    except (OSError, AttributeError):
        pass
    return True


def reads_at_offsets() -> bool:
    """Tell whether `read_at` leaves a descriptor's position alone, so that reads can overlap."""
    return hasattr(os, "preadv")


def read_at(fd: int, buffers: Sequence[Any], offset: int) -> int:
    """Read into the first of `buffers` and perhaps the others; return the count."""
    if reads_at_offsets():
        return os.preadv(fd, buffers, offset)
    lock = _POSITIONS.setdefault(fd, threading.Lock())
    with lock, io.BufferedReader(io.FileIO(fd, closefd=False), _GATHER_BYTES) as file:
        file.seek(offset)
        return sum(map(file.readinto, buffers))


def write_some(fd: int, buffers: Sequence[Any]) -> int:
    """Write the first of `buffers` and perhaps the others; return the count."""
    if hasattr(os, "writev"):
        return os.writev(fd, buffers)
    with open(fd, "wb", _GATHER_BYTES, closefd=False) as file:
        return sum(map(file.write, buffers))


def write_at(fd: int, data: memoryview, offset: int) -> int:
    """Write at `offset`, through a descriptor that no other thread uses; return the count."""
    if hasattr(os, "pwrite"):
        return os.pwrite(fd, data[:_MAX_TRANSFER], offset)
    os.lseek(fd, offset, os.SEEK_SET)
    return os.write(fd, data)


def preallocate(fd: int, size: int) -> None:
    """Reserve disk blocks without growing the file, so a power cut cannot leave it zero-filled."""
    if host.LINUX and host.file_system(fd) != _TMPFS:  # there it would only touch each page twice
        host.libc().fallocate(fd, _FALLOC_FL_KEEP_SIZE, 0, size)


def start_writeback(fd: int, offset: int, size: int) -> None:
    """Let the disk work while the next bytes are copied, which shortens the sync at the end."""
    if host.LINUX:
        host.libc().sync_file_range(fd, offset, size, _SYNC_FILE_RANGE_WRITE)


def sync_file(fd: int) -> None:
    if sys.platform == "darwin":  # fsync alone leaves the data in the drive's cache
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    try:
        os.fsync(fd)
    except OSError as error:  # a file system that cannot sync at all has nothing to wait for
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise

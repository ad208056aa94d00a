"""A file on this machine as a source."""

import errno
import mmap
import os
import stat
from collections.abc import Iterable
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar

from inert.format.tensors import Buffer
from inert.storage import parallel
from inert.storage.parallel import Task
from inert.storage.source import Piece, Source, advance
from inert.storage.system import descriptors, host, paging

_PREFETCH_BYTES = 16 << 20
_DISK_WORKERS = 8  # a disk needs several requests in flight, however few cores there are
_DISK_RUN_BYTES = 32 << 20  # long enough for the kernel's read-ahead to get up to speed
# Without O_NONBLOCK, opening a pipe would hang.
_OPEN_FLAGS = os.O_RDONLY | descriptors.BINARY | getattr(os, "O_NONBLOCK", 0)
_version = attrgetter("st_ino", "st_size", "st_mtime_ns")


class _Descriptor:
    """Closes when its last user lets go, so no read can meet a closed or reused number."""

    __slots__ = ("fd",)
    # Past this many, files are reopened for each read, and any number can be open at once.
    KEPT = host.descriptor_share()
    live: ClassVar[set[int]] = set()

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.live.add(fd)

    def __del__(self, close: Any = os.close) -> None:
        self.live.discard(self.fd)
        close(self.fd)


class LocalFile(Source):
    """Reads only the version that it first saw, however late it opens the file."""

    gap = 4096
    workers = parallel.CORES
    _descriptor: _Descriptor | None = None
    _fast_faults: bool | None = None
    _peeked: memoryview | None = None
    _probed = False

    def __init__(self, path: str, *, lazy: bool = False, fd: int | None = None) -> None:
        """Open `path`, or only note its version if `lazy`, or take over the descriptor `fd`."""
        self.name = path
        self._path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        if lazy:
            status = os.stat(path)
        else:
            descriptor = _Descriptor(os.open(path, _OPEN_FLAGS) if fd is None else fd)
            status = os.fstat(descriptor.fd)
        if not stat.S_ISREG(status.st_mode):
            if stat.S_ISDIR(status.st_mode):
                raise OSError(errno.EISDIR, "Not a regular file but a folder; give a file", path)
            raise OSError(errno.ESPIPE, "Not a regular file; save its bytes to one first", path)
        self.size = status.st_size
        self._version = _version(status)
        if not lazy:
            self._keep(descriptor, always=fd is not None)

    def __getstate__(self) -> dict[str, object]:
        return {key: getattr(self, key) for key in ("name", "size", "_path", "_version")}

    def is_current(self) -> bool:
        """Tell whether the path still leads to the version that was opened."""
        try:
            return _version(os.stat(self._path)) == self._version
        except FileNotFoundError:
            return False

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            size = max(0, self.size - offset)
        if size <= 1 << 30 and hasattr(os, "pread"):
            descriptor = self._descriptor or self._open()
            if len(data := os.pread(descriptor.fd, size, offset)) == size:
                return data
        return super().read(offset, size)

    def plan(self, pieces: Iterable[Piece]) -> list[Task]:
        if not self._probed and self.size > 2 * _DISK_RUN_BYTES:
            self._probed = True
            if not self._is_cached(0, self.size):
                self.workers, self.run_bytes = max(self.workers, _DISK_WORKERS), _DISK_RUN_BYTES
        return super().plan(pieces)

    def read_run(self, offset: int, buffers: list[Buffer], size: int) -> None:
        descriptor = self._descriptor or self._open()
        while (count := descriptors.read_at(descriptor.fd, buffers, offset)) < size:
            if not count:
                raise self.changed()
            buffers, offset, size = advance(buffers, count), offset + count, size - count
        self._check(descriptor)

    def map(
        self, offset: int, size: int, *, insist: bool = False, sequential: bool = True
    ) -> memoryview | None:
        descriptor = self._open()
        if self._fast_faults is None:
            self._fast_faults = paging.faults_are_fast(descriptor.fd)
        if not (self._fast_faults or insist):
            return None
        self._check(descriptor)
        skip = offset % mmap.PAGESIZE
        pages = paging.map_file(descriptor.fd, offset - skip, size + skip, sequential=sequential)
        return None if pages is None else memoryview(pages)[skip : skip + size]

    def prefetch(self, view: memoryview, offset: int, size: int) -> None:
        end, pages = offset + size, view.obj
        assert isinstance(pages, mmap.mmap)
        if self._is_cached(offset, size):
            return
        cold = [(at, min(_PREFETCH_BYTES, end - at)) for at in range(offset, end, _PREFETCH_BYTES)]
        if len(cold) > 4:
            del cold[host.spare_memory() // _PREFETCH_BYTES :]
        parallel.run([partial(paging.populate, pages, *part) for part in cold], _DISK_WORKERS)

    def peek(self) -> memoryview | None:
        if self._peeked is None:
            self._peeked = self.map(0, self.size, sequential=False)
        else:
            self.require_unchanged()  # touching the pages of a truncated file would be fatal
        return self._peeked

    def require_unchanged(self) -> None:
        self._check(self._open())

    def _is_cached(self, offset: int, size: int) -> bool:
        descriptor, step = self._open(), max(_PREFETCH_BYTES, size // 4)  # a few probes tell
        probes = range(offset + size - 1, offset, -step)
        return all(descriptors.is_cached(descriptor.fd, at) for at in probes)

    def _open(self) -> _Descriptor:
        descriptor = self._descriptor
        if descriptor is None:
            try:
                descriptor = _Descriptor(os.open(self._path, _OPEN_FLAGS))
            except FileNotFoundError:
                raise self.changed() from None
            self._check(descriptor)
            self._keep(descriptor)
        return descriptor

    def _keep(self, descriptor: _Descriptor, *, always: bool = False) -> None:
        if always or (len(descriptor.live) <= descriptor.KEPT and descriptors.reads_at_offsets()):
            self._descriptor = descriptor

    def _check(self, descriptor: _Descriptor) -> None:
        if _version(os.fstat(descriptor.fd)) != self._version:
            raise self.changed()

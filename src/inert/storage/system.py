"""Every call that only some operating systems have, each with its portable meaning.

Callers ask nothing about the platform: a hint that is unavailable does nothing, and a facility
that is unavailable gives None.
"""

import errno
import mmap
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

LINUX = sys.platform == "linux"
POSIX = os.name == "posix"
BINARY = getattr(os, "O_BINARY", 0)
HUGE_PAGE = 2 << 20
MAX_BUFFERS = 1024  # IOV_MAX

_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000
_MADV_HUGEPAGE = 14
_MADV_POPULATE_READ = 22
_FALLOC_FL_KEEP_SIZE = 1
_SYNC_FILE_RANGE_WRITE = 2
_TMPFS = 0x01021994
# statfs(2) types whose page faults cross a network or a daemon:
# NFS, Lustre, FUSE, SMB (three), Ceph, 9P, GPFS, BeeGFS.
_SLOW_FAULTS = {
    *(0x6969, 0x0BD00BD0, 0x65735546, 0x517B, 0xFF534D42, 0xFE534D42),
    *(0x00C36400, 0x01021997, 0x47504653, 0x19830326),
}


@cache
def _libc() -> Any:
    import ctypes
    from ctypes import c_int, c_int64, c_size_t, c_void_p

    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = c_void_p
    libc.mmap.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_int64
    libc.munmap.argtypes = c_void_p, c_size_t
    libc.madvise.argtypes = c_void_p, c_size_t, c_int
    if LINUX:
        libc.fallocate.argtypes = c_int, c_int, c_int64, c_int64
        libc.sync_file_range.argtypes = c_int, c_int64, c_int64, c_int
    return libc


def address_of(buffer: Any) -> int:
    """Find where a writable buffer starts in memory."""
    import ctypes

    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


# Memory


def reserve_pages(size: int) -> mmap.mmap | None:
    """Reserve private memory that the kernel backs with huge pages: 512 times fewer faults."""
    if not LINUX:
        return None
    try:
        pages = mmap.mmap(-1, size + -size % HUGE_PAGE, mmap.MAP_PRIVATE)
    except OSError:
        return None
    prefer_huge_pages(address_of(pages), size)
    return pages


def release_pages(pages: mmap.mmap, offset: int, size: int) -> None:
    """Give a page-aligned part of `reserve_pages` back to the system."""
    with suppress(OSError):  # or the kernel would fill the hole again, to make a huge page
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    with suppress(OSError):  # locked memory stays until the whole reservation goes
        pages.madvise(mmap.MADV_DONTNEED, offset, size)


def prefer_huge_pages(address: int, size: int) -> None:
    if LINUX and size >= HUGE_PAGE:
        skip = -address % mmap.PAGESIZE
        _libc().madvise(address + skip, size - skip, _MADV_HUGEPAGE)


def spare_memory() -> int:
    """Count the bytes that can be read ahead without evicting what is about to be used."""
    limits = []
    with suppress(OSError, ValueError, IndexError), open("/proc/meminfo") as meminfo:
        limits.append(int(meminfo.read().split("MemAvailable:")[1].split()[0]) << 10)
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError), open(path) as limit:
            limits.append(int(limit.read()))
    return min(limits, default=0) // 2


# Reading


def descriptor_share() -> int:
    """Count the descriptors that can stay open without starving the rest of the program."""
    limit = os.sysconf("SC_OPEN_MAX") if POSIX else 0
    return min(1024, limit // 4) if limit >= 0 else 1024


def map_file(fd: int, offset: int, size: int, *, sequential: bool = True) -> mmap.mmap | None:
    """Map from a page-aligned offset, copy-on-write and holding no descriptor.

    Before 3.13 Python's `mmap` keeps a descriptor, so the file is laid over an anonymous map,
    which then owns the address range. Windows is left out: there a mapping locks the file.
    """
    if not POSIX:
        return None
    flags = mmap.MAP_PRIVATE | (_MAP_NORESERVE if LINUX else 0)
    try:  # a whole number of huge pages is placed on a huge page's boundary
        pages = mmap.mmap(-1, size + -size % HUGE_PAGE if size > HUGE_PAGE else size, flags)
    except OSError:
        return None
    address, protection = address_of(pages), mmap.PROT_READ | mmap.PROT_WRITE
    if _libc().mmap(address, size, protection, flags | _MAP_FIXED, fd, offset) != address:
        return None
    if sequential:
        prefer_huge_pages(address, size)
    return pages


def faults_are_fast(fd: int) -> bool:
    return _file_system(fd) not in _SLOW_FAULTS


def _file_system(fd: int) -> int:
    if not LINUX:
        return 0
    import ctypes

    status = ctypes.create_string_buffer(256)  # a `struct statfs` starts with the type
    _libc().fstatfs(fd, status)
    return int.from_bytes(status.raw[:4], "little")


def is_cached(fd: int, offset: int) -> bool:
    """Tell whether a byte can be read without waiting for the disk. True where nobody knows."""
    try:
        if LINUX:
            os.preadv(fd, [bytearray(1)], offset, os.RWF_NOWAIT)
    except BlockingIOError:
        return False
    except (OSError, AttributeError):
        pass
    return True


def populate(pages: mmap.mmap, offset: int, size: int) -> None:
    """Read a part of a mapped file in now, with the GIL released."""
    if LINUX:
        skip = offset % mmap.PAGESIZE
        _libc().madvise(address_of(pages) + offset - skip, size + skip, _MADV_POPULATE_READ)


def reads_at_offsets() -> bool:
    """Tell whether threads and forks can share one descriptor through `read_at`."""
    return hasattr(os, "preadv")


def read_at(fd: int, buffers: Sequence[Any], offset: int) -> int:
    """Read into the first of `buffers` and perhaps the others; return the count."""
    if reads_at_offsets():
        return os.preadv(fd, buffers, offset)
    with open(fd, "rb", buffering=0, closefd=False) as file:
        file.seek(offset)
        return file.readinto(buffers[0])


# Writing


def write_some(fd: int, buffers: Sequence[Any]) -> int:
    """Write the first of `buffers` and perhaps the others; return the count."""
    return os.writev(fd, buffers) if hasattr(os, "writev") else os.write(fd, buffers[0])


def write_at(fd: int, data: memoryview, offset: int) -> int:
    """Write at `offset`, through a descriptor that no other thread uses; return the count."""
    if hasattr(os, "pwrite"):
        return os.pwrite(fd, data, offset)
    os.lseek(fd, offset, os.SEEK_SET)
    return os.write(fd, data)


def create_unnamed(folder: str, mode: int) -> int | None:
    """Create a file that has no name until `give_name`, and so vanishes if the process dies."""
    if LINUX and _has_proc():
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, mode)
    return None


def give_name(fd: int, path: str) -> None:
    # Naming any directory descriptor makes Python call linkat(2), which follows the link.
    os.link(f"/proc/self/fd/{fd}", path, src_dir_fd=fd)


@cache
def _has_proc() -> bool:
    return os.path.isdir("/proc/self/fd")


def named_descriptor(path: str) -> int | None:
    """Find the open descriptor that a path such as /dev/stdout leads to."""
    if not POSIX:
        return None
    for _ in range(40):
        folder, name = os.path.split(path)
        if name.isdigit() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def copy_access(fd: int, old: os.stat_result) -> None:
    """Give a new file the owner and mode of the one it replaces, as far as is allowed."""
    if not POSIX:
        return
    mode = old.st_mode & 0o777
    for user in (old.st_uid, -1):
        with suppress(OSError):
            os.fchown(fd, user, old.st_gid)
            break
    if os.fstat(fd).st_gid != old.st_gid:  # another group gets what everyone gets
        mode = mode & ~0o070 | mode & (mode << 3) & 0o070
    with suppress(OSError):  # some file systems have no modes
        os.fchmod(fd, mode)


def preallocate(fd: int, size: int) -> None:
    """Reserve disk blocks without growing the file, so a power cut cannot leave it zero-filled."""
    if LINUX and _file_system(fd) != _TMPFS:  # there it would only touch each page twice
        _libc().fallocate(fd, _FALLOC_FL_KEEP_SIZE, 0, size)


def start_writeback(fd: int, offset: int, size: int) -> None:
    """Let the disk work while the next bytes are copied, which shortens the sync at the end."""
    if LINUX:
        _libc().sync_file_range(fd, offset, size, _SYNC_FILE_RANGE_WRITE)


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


def sync_folder(folder: str) -> None:
    with _opened_folder(folder) as fd:
        if fd is not None:
            sync_file(fd)


@contextmanager
def folder_lock(folder: str) -> Iterator[None]:
    """Keep out other holders of this lock, on file systems that have locks."""
    with _opened_folder(folder) as fd:
        if fd is not None:
            import fcntl

            with suppress(OSError):
                fcntl.flock(fd, fcntl.LOCK_EX)
        yield


@contextmanager
def _opened_folder(folder: str) -> Iterator[int | None]:
    fd = None
    if POSIX:
        with suppress(PermissionError):  # a drop box can be written but not opened
            fd = os.open(folder, os.O_RDONLY)
    try:
        yield fd
    finally:
        if fd is not None:
            os.close(fd)

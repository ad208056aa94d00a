"""Every call that only some operating systems have, each with its portable meaning.

Callers ask nothing about the platform: a hint that is unavailable does nothing, and a facility
that is unavailable gives None.
"""

import errno
import io
import mmap
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

LINUX = sys.platform == "linux"
POSIX = os.name == "posix"
BINARY = getattr(os, "O_BINARY", 0)
HUGE_PAGE = 2 << 20
MAX_BUFFERS = 1024  # IOV_MAX

_MAX_TRANSFER = 1 << 30  # macOS refuses a read or a write of 2 GiB, where others do a part
_GATHER_BYTES = 64 << 10  # without vectored calls, small buffers share one through this much
_POSITIONS: dict[int, threading.Lock] = {}  # by descriptor, where reading takes a seek
_PAUSES = [0.002 * 2**step for step in range(10)]  # two seconds in all
_WAIT_TIMEOUT = 0x102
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


if sys.platform == "win32":

    @cache
    def _kernel32() -> Any:
        from ctypes import WinDLL, c_int, c_ulong, c_void_p, c_wchar_p

        kernel = WinDLL("kernel32")
        kernel.CreateMutexW.restype = c_void_p
        kernel.CreateMutexW.argtypes = c_void_p, c_int, c_wchar_p
        kernel.WaitForSingleObject.argtypes = c_void_p, c_ulong
        kernel.ReleaseMutex.argtypes = kernel.CloseHandle.argtypes = (c_void_p,)
        return kernel


def shell_word(text: str) -> str:
    """Quote a word of a command that the user is told to run."""
    import shlex
    import subprocess

    return shlex.quote(text) if POSIX else subprocess.list2cmdline([text])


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


# Writing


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


def patiently(change: Callable[..., None], *paths: str) -> None:
    """Rename or remove a file. On Windows that waits for brief readers, such as virus scanners."""
    for pause in _PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            return change(*paths)
        time.sleep(pause)
    return change(*paths)


def require_removable(path: str) -> None:
    """Raise now if a file is in use or read-only, which on Windows keeps it from being removed."""
    if sys.platform == "win32" and os.path.isfile(path):
        try:
            patiently(os.rename, path, path)
        except PermissionError:
            cause = "The file is in use; close the program that has it open"
            raise PermissionError(errno.EACCES, cause, path) from None
        if not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "The file is read-only; make it writable", path)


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
    if sys.platform == "win32":  # a folder has no lock there, so a mutex is named after it
        kernel, status = _kernel32(), os.stat(folder)
        mutex = kernel.CreateMutexW(None, False, f"Global\\inert-{status.st_dev}-{status.st_ino}")
        try:
            while kernel.WaitForSingleObject(mutex, 100) == _WAIT_TIMEOUT:
                pass  # Ctrl-C gets its turn between waits
            yield
        finally:
            kernel.ReleaseMutex(mutex)
            kernel.CloseHandle(mutex)
    else:
        import fcntl

        with _opened_folder(folder) as fd:
            if fd is not None:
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

"""Give files their names and access, take names away, and lock a folder meanwhile."""

import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from inert.storage.system import descriptors, host

_PAUSES = [0.002 * 2**step for step in range(10)]  # two seconds in all
_WAIT_TIMEOUT = 0x102


def create_unnamed(folder: str, mode: int) -> int | None:
    """Create a file that has no name until `give_name`, and so vanishes if the process dies."""
    if host.LINUX and _has_proc():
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
    if not host.POSIX:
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
    if not host.POSIX:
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


def sync_folder(folder: str) -> None:
    with _opened_folder(folder) as fd:
        if fd is not None:
            descriptors.sync_file(fd)


@contextmanager
def folder_lock(folder: str) -> Iterator[None]:
    """Keep out other holders of this lock, on file systems that have locks."""
    if sys.platform == "win32":  # a folder has no lock there, so a mutex is named after it
        kernel, status = host.kernel32(), os.stat(folder)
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
    if host.POSIX:
        with suppress(PermissionError):  # a drop box can be written but not opened
            fd = os.open(folder, os.O_RDONLY)
    try:
        yield fd
    finally:
        if fd is not None:
            os.close(fd)

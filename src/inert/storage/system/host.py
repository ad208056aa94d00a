"""What this machine is and has, and the way to its C library."""

import os
import sys
from contextlib import suppress
from functools import cache
from typing import Any

LINUX = sys.platform == "linux"
POSIX = os.name == "posix"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def libc() -> Any:
    import ctypes
    from ctypes import c_int, c_int64, c_size_t, c_void_p

    library = ctypes.CDLL(None, use_errno=True)
    library.mmap.restype = c_void_p
    library.mmap.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_int64
    library.madvise.argtypes = c_void_p, c_size_t, c_int
    if LINUX:
        library.fallocate.argtypes = c_int, c_int, c_int64, c_int64
        library.sync_file_range.argtypes = c_int, c_int64, c_int64, c_int
    return library


if sys.platform == "win32":

    @cache
    def kernel32() -> Any:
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


def spare_memory() -> int:
    """Count the bytes that can be read ahead without evicting what is about to be used."""
    limits = []
    with suppress(OSError, ValueError, IndexError), open("/proc/meminfo") as meminfo:
        limits.append(int(meminfo.read().split("MemAvailable:")[1].split()[0]) << 10)
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError), open(path) as limit:
            limits.append(int(limit.read()))
    return min(limits, default=0) // 2


def descriptor_share() -> int:
    """Count the descriptors that can stay open without starving the rest of the program."""
    limit = os.sysconf("SC_OPEN_MAX") if POSIX else 0
    return min(1024, limit // 4) if limit >= 0 else 1024


def file_system(fd: int) -> int:
    if not LINUX:
        return 0
    import ctypes

    status = ctypes.create_string_buffer(256)  # a `struct statfs` starts with the type
    libc().fstatfs(fd, status)
    return int.from_bytes(status.raw[:4], "little")

"""Pages of memory: reserved, mapped from a file, and given back."""

import mmap
from contextlib import suppress
from typing import Any

from inert.storage.system import host

HUGE_PAGE = 2 << 20
_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000
_MADV_HUGEPAGE = 14
_MADV_POPULATE_READ = 22
# statfs(2) types whose page faults cross a network or a daemon:
# NFS, Lustre, FUSE, SMB (three), Ceph, 9P, GPFS, BeeGFS.
_SLOW_FAULTS = {
    *(0x6969, 0x0BD00BD0, 0x65735546, 0x517B, 0xFF534D42, 0xFE534D42),
    *(0x00C36400, 0x01021997, 0x47504653, 0x19830326),
}


def address_of(buffer: Any) -> int:
    """Find where a writable buffer starts in memory."""
    import ctypes

    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def reserve_pages(size: int) -> mmap.mmap | None:
    """Reserve private memory that the kernel backs with huge pages: 512 times fewer faults."""
    if not host.LINUX:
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
    if host.LINUX and size >= HUGE_PAGE:
        skip = -address % mmap.PAGESIZE
        host.libc().madvise(address + skip, size - skip, _MADV_HUGEPAGE)


def map_file(fd: int, offset: int, size: int, *, sequential: bool = True) -> mmap.mmap | None:
    """Map from a page-aligned offset, copy-on-write and holding no descriptor.

    Before 3.13 Python's `mmap` keeps a descriptor, so the file is laid over an anonymous map,
    which then owns the address range. Windows is left out: there a mapping locks the file.
    """
    if not host.POSIX:
        return None
    flags = mmap.MAP_PRIVATE | (_MAP_NORESERVE if host.LINUX else 0)
    try:  # a whole number of huge pages is placed on a huge page's boundary
        pages = mmap.mmap(-1, size + -size % HUGE_PAGE if size > HUGE_PAGE else size, flags)
    except OSError:
        return None
    address, protection = address_of(pages), mmap.PROT_READ | mmap.PROT_WRITE
    if host.libc().mmap(address, size, protection, flags | _MAP_FIXED, fd, offset) != address:
        return None
    if sequential:
        prefer_huge_pages(address, size)
    return pages


def faults_are_fast(fd: int) -> bool:
    return host.file_system(fd) not in _SLOW_FAULTS


def populate(pages: mmap.mmap, offset: int, size: int) -> None:
    """Read a part of a mapped file in now, with the GIL released."""
    if host.LINUX:
        skip = offset % mmap.PAGESIZE
        host.libc().madvise(address_of(pages) + offset - skip, size + skip, _MADV_POPULATE_READ)

"""Memory that is quick to fill, and that goes back to the system piece by piece."""

import ctypes
import io
import mmap
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inert.format.tensors import Buffer, blocks
from inert.storage import parallel
from inert.storage.system import paging

LARGE = 16 * mmap.PAGESIZE  # from here on, rounding up to whole pages wastes little
_COPY_BYTES = 8 << 20

_from_memory = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_WRITABLE = 0x200  # PyBUF_WRITE
# A view of all addresses from 1 on: slicing it is four times faster than a call through ctypes.
_ADDRESSES: memoryview = _from_memory(1, sys.maxsize, _WRITABLE)


def borrow(address: int, size: int) -> memoryview:
    """View memory that belongs to someone else, whom the caller must keep alive."""
    view = _ADDRESSES[address - 1 : address - 1 + size]
    return view if len(view) == size else _from_memory(address, size, _WRITABLE)


class _Lease:
    """A part of a reservation, released when the last array that views it is dropped."""

    def __init__(self, pages: mmap.mmap, address: int, offset: int, size: int) -> None:
        self._release = partial(paging.release_pages, pages, offset, size)
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address + offset, False),
        }

    def __del__(self) -> None:
        self._release()


def allocate(sizes: Sequence[int]) -> list[NDArray[np.uint8]]:
    """Allocate independent byte arrays of `LARGE` sizes, side by side in shared huge pages."""
    padded = [size + -size % mmap.PAGESIZE for size in sizes]
    pages = paging.reserve_pages(sum(padded)) if sum(padded) >= paging.HUGE_PAGE else None
    if pages is None:
        return [np.empty(size, np.uint8) for size in sizes]
    arrays, offset, address = [], 0, paging.address_of(pages)
    for size, room in zip(sizes, padded, strict=True):
        arrays.append(np.asarray(_Lease(pages, address, offset, room))[:size])
        offset += room
    return arrays


def empty(shape: Sequence[int], dtype: np.dtype[Any], size: int) -> NDArray[Any]:
    """Allocate one array of `size` bytes."""
    if size < paging.HUGE_PAGE:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, allocate([size])[0])


def copy_of(array: NDArray[Any]) -> NDArray[Any]:
    """Copy an array of any strides into new row-major memory."""
    if array.nbytes < paging.HUGE_PAGE:
        return array.copy()
    out = np.empty(array.shape, array.dtype)  # in a loop, the heap's pages need no clearing
    parts = blocks(array.shape, _COPY_BYTES // 4 // array.itemsize)
    parallel.run([partial(np.copyto, out[part], array[part]) for part, _ in parts])
    return out


def build_bytes(size: int, fill: Callable[[Buffer], None]) -> bytes:
    """Make a `bytes` object by having `fill` write into its own memory, with no second copy."""
    stream = io.BytesIO(bytes(size))  # CPython adopts the untouched zeros, and gives them back
    with stream.getbuffer() as view:
        paging.prefer_huge_pages(paging.address_of(view), size)
        fill(view)
    return stream.getvalue()

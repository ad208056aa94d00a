"""Read any view in row-major order, in bounded memory however large its storage is."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from inert.format.dtypes import BY_NAME, Shape
from inert.format.tensors import blocks
from inert.frameworks.base import Array
from inert.frameworks.numpy import numpy_dtype
from inert.pickles.views import ELEMENT_BYTES, PACKED_QUANTIZED, View, extent, is_contiguous
from inert.storage.source import CHUNK_BYTES, Source, chunk_sizes

_BLOCK_BYTES = 64 << 20  # the larger, the longer each read of a transposed tensor is
_WINDOW_BYTES = 1 << 20  # small enough to be transposed within the processor's cache
_THIN = 4  # a view that uses less than one value in this many of the span that it lies in
_LONG_RUN_BYTES = 8 << 10  # a run of this size is worth a read of its own
_TILE = 16  # as many far-apart rows as stay in the cache together


def dtype_named(name: str) -> np.dtype[Any]:
    dtype = BY_NAME[name]
    return np.dtype(dtype.carrier) if dtype.packed else numpy_dtype(dtype.code)


def arrays_of(view: View) -> Iterator[Array]:
    """Yield a non-empty view's values as flat arrays, each valid until the next is asked for."""
    if view.dtype in PACKED_QUANTIZED:
        yield from _unpacked(view)
        return
    dtype = dtype_named(view.dtype)
    for raw in _stored(view):
        if view.storage.big_endian:  # a complex number's halves are swapped each on its own
            raw = raw.view("<u4" if dtype.kind == "c" else raw.dtype).byteswap()
        array = raw.view(dtype)
        if view.conjugate and dtype.kind == "c":
            array = np.conjugate(array)
        if view.negative and dtype.kind != "b":
            array = np.negative(array)
        with np.errstate(all="ignore"):
            array = array.astype(dtype_named(view.cast)) if view.cast else array
        yield array


def _stored(view: View) -> Iterator[Array]:
    size, source = ELEMENT_BYTES[view.dtype], view.storage.data
    unsigned = np.dtype(f"<u{size}")
    if is_contiguous(view):
        for chunk in source.stream(view.offset * size, chunk_sizes(prod(view.shape) * size)):
            yield np.frombuffer(chunk, unsigned)
        return
    shape, strides = zip(
        *(axis for axis in zip(view.shape, view.strides, strict=True) if axis[0] > 1), strict=True
    )
    # Reading a thin view fetches much that it skips, and its siblings would fetch it all again.
    run = shape[-1] * size if strides[-1] == 1 else size
    is_thin = run < _LONG_RUN_BYTES and extent(shape, strides) > _THIN * prod(shape)
    mapped = source.peek() if is_thin else None
    scratch = np.empty(min(prod(shape), _BLOCK_BYTES // size), unsigned)
    for index, count in blocks(shape, len(scratch)):
        starts = [] if index == (...,) else [*index[:-1], index[-1].start]
        axis = max(0, len(starts) - 1)
        offset = view.offset + sum(at * step for at, step in zip(starts, strides, strict=False))
        out = scratch[:count].reshape(-1, *shape[axis + 1 :])
        if mapped is None:
            _gather(source, out, offset, strides[axis:])
        else:
            source.require_unchanged()  # touching the pages of a truncated file would be fatal
            _copy(out, mapped[offset * size :], strides[axis:])
            source.require_unchanged()
        for at in range(0, count, step := CHUNK_BYTES // size):
            yield scratch[at : min(at + step, count)]


def _gather(source: Source, out: Array, offset: int, strides: Shape) -> None:
    """Fill `out`, halving it along its widest stride until one part is cheap to read."""
    size = out.itemsize
    strides = tuple(step if n > 1 else 0 for n, step in zip(out.shape, strides, strict=True))
    axis = strides.index(stride := max(strides))
    count, span = out.shape[axis], extent(out.shape, strides)
    row = span - (count - 1) * stride
    apart = (stride - row) * size > source.gap  # then each row is read on its own
    needed = count * row if apart else span
    overlaps = 2 * needed <= out.size  # then each half would read much the same values again
    if not overlaps and needed * size > min(_WINDOW_BYTES, out.size * (source.gap + size)):
        first, second = np.split(out, [count // 2], axis)
        _gather(source, first, offset, strides)
        _gather(source, second, offset + count // 2 * stride, strides)
        return
    window = memoryview(bytearray(needed * size))
    if apart:
        length = row * size
        for n in range(count):
            piece = window[n * length : (n + 1) * length]
            source.read_run((offset + n * stride) * size, [piece], length)
        strides = (*strides[:axis], row, *strides[axis + 1 :])
    else:
        source.fill([(offset * size, window)])
    _copy(out, window, strides)


def _copy(out: Array, data: memoryview, strides: Shape) -> None:
    """Copy in an order that suits the cache, where numpy would go along the last axis."""
    view = np.ndarray(out.shape, out.dtype, data, 0, [step * out.itemsize for step in strides])
    width = out.shape[-1]
    if strides[-1] == 1:  # each row as one item, as a short one is not worth a loop
        row = np.dtype((np.void, width * out.itemsize))
        out.view(row)[...] = view.view(row)
        return
    is_turned = min(strides) < strides[-1] and min(strides[-1], out.size // width) >= 8 * _TILE
    for at in range(0, width, step := _TILE if is_turned else width):
        out[..., at : at + step] = view[..., at : at + step]


def _unpacked(view: View) -> Iterator[Array]:
    """Give each 4-bit or 2-bit integer a byte of its own. A byte's low bits come first."""
    per_byte, left = PACKED_QUANTIZED[view.dtype], prod(view.shape)
    shifts = np.arange(0, 8, bits := 8 // per_byte, dtype="u1")
    for chunk in view.storage.data.stream(0, chunk_sizes(-(-left // per_byte))):
        values = (np.frombuffer(chunk, "u1")[:, None] >> shifts) & ((1 << bits) - 1)
        yield values.reshape(-1)[:left]
        left -= values.size

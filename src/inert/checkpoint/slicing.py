"""Read `whole[index]` without reading the whole, where the values lie apart."""

from math import prod
from typing import Any

import numpy as np

from inert.checkpoint import carriers
from inert.checkpoint.file import TensorFile
from inert.errors import also
from inert.format.selection import Pick, axes_used, plain_index, select, spans
from inert.frameworks.base import CARRIERS, Array, Framework
from inert.storage import memory, parallel
from inert.storage.source import Source

_SCRATCH_BYTES = 32 << 20
_ALL = slice(None)


def read_part(
    file: TensorFile, name: str, index: Any, framework: Framework, *, peek: bool
) -> Array:
    """Read any index into memory of its own: out of a mapping, or else range by range."""
    entry, source = file.entries[name], file.source
    shape, carrier = carriers.shape_of(entry), CARRIERS[entry.dtype]
    offset = file.start + entry.data_offsets[0]
    if not entry.nbytes:
        carriers.require_shape(file, name)
    view = source.peek() if peek and entry.nbytes else None
    try:
        items = plain_index(framework.index(index))
        if view is not None:
            values = np.ndarray(shape, carrier, view, offset)
        else:
            shape, picks, items = select(shape, items)
            sizes = tuple(map(len, picks))
            values = memory.empty(sizes, carrier, prod(sizes) * carrier.itemsize)
            strides = [prod(shape[axis + 1 :]) * carrier.itemsize for axis in range(len(shape))]
            gather(source, offset, strides, picks, values, source.workers)
        result = _apply(values, items, framework)
    except (IndexError, OverflowError) as error:
        message = f"{file.where(name)} of shape {list(entry.shape)}: {error}"
        raise also(IndexError, message) from None
    in_order = result.flags.c_contiguous and min(result.strides, default=0) >= 0
    if not in_order or (view is not None and not result.flags.owndata):
        result = memory.copy_of(result)
    if file.digests is not None and values.nbytes == entry.nbytes <= result.nbytes:
        file.check(name, values)
    if view is not None:
        source.require_unchanged()
    return result


def _apply(values: Array, items: tuple[Any, ...], framework: Framework) -> Array:
    """Index as the framework would, which differs from numpy only where there are arrays."""
    has_arrays = np.ndarray in map(type, items)
    if has_arrays and framework.skips_empty_ellipsis and sum(map(axes_used, items)) == values.ndim:
        items = tuple(item for item in items if item is not ...)
    if has_arrays and framework.integers_first:
        integers: list[Any] = []
        for item in items:
            integers += [item] if type(item) is int or item is ... else [_ALL] * axes_used(item)
        values = values[tuple(integers)]
        items = tuple(item for item in items if type(item) is not int)
    return np.asarray(values[items])


def _take(array: Array, picks: list[Pick]) -> Array:
    """Apply one pick to each axis."""
    ranges = [slice(p.start, p.stop, p.step) if isinstance(p, range) else _ALL for p in picks]
    array = array[(*ranges, ...)]
    for axis, pick in enumerate(picks):
        if not isinstance(pick, range):
            index: tuple[Any, ...] = (*[_ALL] * axis, pick)
            array = array[index]
    return array


def gather(
    source: Source, offset: int, strides: list[int], picks: list[Pick], out: Array, workers: int
) -> None:
    """Fill `out` with the picked values, through a bounded scratch buffer if there are holes."""
    if not out.size:
        return
    starts, size, outer = spans(picks, strides, out.itemsize, source.gap)
    total = len(starts) * size
    if total > _SCRATCH_BYTES and total > out.nbytes:
        axis = next(axis for axis, pick in enumerate(picks) if len(pick) > 1)
        half = len(picks[axis]) // 2
        for part in (slice(half), slice(half, None)):
            fewer = [*picks[:axis], picks[axis][part], *picks[axis + 1 :]]
            gather(source, offset, strides, fewer, out[(*[_ALL] * axis, part)], workers)
        return
    exact = total == out.nbytes
    scratch = out.reshape(-1).view(np.uint8) if exact else np.empty(total, np.uint8)
    pieces = zip((offset + start for start in starts), scratch.reshape(-1, size), strict=True)
    parallel.run(source.plan(pieces), workers)
    if not exact:
        inner = [_from_zero(pick) for pick in picks[outer:]]
        box = (len(starts), *(int(pick[-1]) + 1 for pick in inner))
        spanned = np.ndarray(box, out.dtype, scratch, strides=(size, *strides[outer:]))
        out.reshape(-1, *out.shape[outer:])[...] = _take(spanned, [range(len(starts)), *inner])


def _from_zero(pick: Pick) -> Pick:
    if isinstance(pick, range):
        return range(0, pick[-1] - pick[0] + 1, pick.step)
    shifted: Pick = pick - pick[0]
    return shifted

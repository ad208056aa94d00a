"""Read `whole[index]` without reading the whole, where the values lie apart."""

from math import prod
from typing import Any

import numpy as np

from inert.checkpoint import carriers
from inert.checkpoint.file import TensorFile
from inert.errors import also
from inert.format.dtypes import Shape
from inert.format.selection import Pick, axes_used, select, spans
from inert.frameworks.base import CARRIERS, Array, Framework
from inert.storage import memory, parallel
from inert.storage.source import Source

_SCRATCH_BYTES = 32 << 20
_BASIC = {int, slice, type(...), type(None)}  # every framework reads these as numpy does


def read_part(
    file: TensorFile, name: str, index: Any, framework: Framework, *, peek: bool
) -> Array:
    """Read any index into memory of its own."""
    entry, source = file.entries[name], file.source
    shape, carrier = carriers.shape_of(entry), CARRIERS[entry.dtype]
    offset, rest = file.start + entry.data_offsets[0], framework.index(index)
    view = source.peek() if peek and entry.nbytes else None
    try:
        if view is not None and file.digests is None and _BASIC.issuperset(map(type, rest)):
            result = np.asarray(np.ndarray(shape, carrier, view, offset)[rest])
        else:
            if not entry.nbytes:
                carriers.require_shape(file, name)
            shape, picks, rest = select(shape, rest)
            picked = _read_picks(source, view, offset, shape, carrier, picks)
            if picked.shape == shape and file.digests is not None:
                file.check(name, np.ascontiguousarray(picked))
            result = _apply(picked, rest, framework.integers_first)
    except IndexError as error:
        message = f"{file.where(name)} of shape {list(entry.shape)}: {error}"
        raise also(IndexError, message) from None
    if view is not None:
        result = memory.copy_of(result)
        source.require_unchanged()
    elif not result.flags.c_contiguous or min(result.strides, default=0) < 0:
        result = memory.copy_of(result)
    return result


def _read_picks(
    source: Source,
    view: memoryview | None,
    offset: int,
    shape: Shape,
    carrier: Any,
    picks: list[Pick],
) -> Array:
    if view is not None:
        return _take(np.ndarray(shape, carrier, view, offset), picks)
    sizes = tuple(map(len, picks))
    picked = memory.empty(sizes, carrier, prod(sizes) * carrier.itemsize)
    strides = [prod(shape[axis + 1 :]) * carrier.itemsize for axis in range(len(shape))]
    gather(source, offset, strides, picks, picked, source.workers)
    return picked


def _apply(picked: Array, rest: tuple[Any, ...], integers_first: bool) -> Array:
    if integers_first and any(isinstance(item, np.ndarray) for item in rest):
        axes = [item for item in rest if item is ... or axes_used(item)]
        picked = picked[tuple(i if type(i) is int or i is ... else slice(None) for i in axes)]
        rest = tuple(item for item in rest if type(item) is not int)
    return np.asarray(picked[rest])


def _take(array: Array, picks: list[Pick]) -> Array:
    """Apply one pick to each axis."""
    ranges = [
        slice(p.start, p.stop, p.step) if isinstance(p, range) else slice(None) for p in picks
    ]
    array = array[(*ranges, ...)]
    for axis, pick in enumerate(picks):
        if not isinstance(pick, range):
            index: tuple[Any, ...] = (*[slice(None)] * axis, pick)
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
            gather(source, offset, strides, fewer, out[(*[slice(None)] * axis, part)], workers)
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

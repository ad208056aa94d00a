"""Turn an index into the bytes that it needs.

`select` splits any index into one ascending pick for each axis, plus the small index that
turns the picked values into the result. `spans` then turns picks into byte ranges.
"""

import operator
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from inert.format.dtypes import Shape

Pick: TypeAlias = range | NDArray[np.intp]  # ascending, without repeats
_ALL = slice(None)
_PLAIN = {type(None), type(...), slice, int}


class Selection(NamedTuple):
    shape: Shape  # the tensor's, with the axes that arrays index side by side taken as one
    picks: list[Pick]
    rest: tuple[Any, ...]  # applied to the picked values, it gives `whole[index]`


class Spans(NamedTuple):
    """Byte ranges of one size: one for each combination of the picks on the `outer` axes."""

    starts: list[int]
    size: int
    outer: int


def consecutive(shape: Shape, index: Any) -> tuple[int, Shape] | None:
    """Give the first value's position and the result's shape, if `index` is plainly one run.

    Such an index is some integers, then perhaps a slice of step 1, then only whole axes.
    """
    if type(index) is int and shape and 0 <= index < shape[0]:  # a row, with the fewest steps
        inner = shape[1:]
        return index * prod(inner), inner
    first, axis = 0, 0
    items = index if type(index) is tuple else (index,)
    if len(items) > len(shape):
        return None
    for item in items:
        size = shape[axis]
        axis += 1
        if type(item) is int and -size <= item < size:
            first = first * size + item % size
        elif type(item) is slice and item.step is None:
            start, stop, _ = item.indices(size)
            for other in items[axis:]:
                if type(other) is not slice or other != _ALL:
                    return None
            inner = shape[axis:]
            return (first * size + start) * prod(inner), (max(0, stop - start), *inner)
        else:
            return None
    inner = shape[axis:]
    return first * prod(inner), inner


def plain_index(index: tuple[Any, ...]) -> tuple[Any, ...]:
    """Reduce each part of an index to None, `...`, a slice, an int or an array."""
    return index if _PLAIN.issuperset(map(type, index)) else tuple(map(_item, index))


def select(shape: Shape, items: tuple[Any, ...]) -> Selection:
    """Resolve a `plain_index` by numpy's rules, raising `IndexError` where numpy would."""
    used = sum(map(axes_used, items))
    if used > len(shape):
        raise IndexError(f"too many indices: {used} for {len(shape)} dimensions")
    ellipses = sum(item is ... for item in items)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis")
    picks: list[Pick] = []
    rest: list[Any] = []
    for item in items if ellipses else (*items, ...):
        axis = len(picks)
        if item is ...:
            picks += map(range, shape[axis : axis + len(shape) - used])
            rest.append(item)
        elif not axes_used(item):
            rest.append(item)
        else:
            for part in _unmask(item, shape, axis):
                pick, remainder = _pick(part, shape, len(picks))
                picks.append(pick)
                rest.append(remainder)
    return _paired(Selection(shape, picks, tuple(rest)))


def _paired(selection: Selection) -> Selection:
    """Pick the pairs of `whole[rows, columns]`, and not every row with every column."""
    shape, picks, rest = selection
    axes = [axis for axis, pick in enumerate(picks) if not isinstance(pick, range)]
    if len(axes) < 2:
        return selection
    places = [n for n, item in enumerate(rest) if isinstance(item, np.ndarray) and item.ndim]
    (first, *_, last), start, stop = axes, places[0], places[-1] + 1
    if stop - start != len(axes):
        return selection
    try:
        arrays = np.broadcast_arrays(
            *(picks[a][i] for a, i in zip(axes, rest[start:], strict=False))
        )
    except ValueError:
        raise IndexError("the index's arrays have shapes that do not broadcast") from None
    joint = np.zeros_like(arrays[0])
    for axis, array in zip(axes, arrays, strict=True):
        joint = joint * shape[axis] + array
    shape = (*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :])
    pick, inverse = _pick(joint, shape, first)
    picks = [*picks[:first], pick, *picks[last + 1 :]]
    return Selection(shape, picks, (*rest[:start], inverse, *rest[stop:]))


def _item(item: Any) -> Any:
    if type(item) in _PLAIN:
        return item
    array = np.asarray(item)
    if array.dtype.kind == "b":
        return array
    if array.ndim and (array.dtype.kind in "iu" or not array.size):
        return array.astype(np.intp, copy=False)
    if not array.ndim and hasattr(item, "__index__"):
        return operator.index(item)
    raise IndexError(
        f"{item!r:.80} is not an integer, a slice, or an array of integers or booleans"
    )


def axes_used(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if _is_mask(item) else 1


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind == "b"


def _unmask(item: Any, shape: Shape, axis: int) -> tuple[Any, ...]:
    if not _is_mask(item):
        return (item,)
    if item.shape != shape[axis : axis + item.ndim]:
        raise IndexError(f"a mask of shape {list(item.shape)} does not fit dimension {axis}")
    return np.nonzero(item)


def _pick(item: Any, shape: Shape, axis: int) -> tuple[Pick, Any]:
    size = shape[axis]
    if isinstance(item, slice):
        pick = range(*item.indices(size))
        return (pick, slice(None)) if pick.step > 0 else (pick[::-1], slice(None, None, -1))
    extremes = [item] if isinstance(item, int) else [item.min(), item.max()] if item.size else []
    for extreme in extremes:
        if not -size <= extreme < size:
            raise IndexError(
                f"index {extreme} is out of bounds for dimension {axis} of size {size}"
            )
    if isinstance(item, int):
        return range(item % size, item % size + 1), 0
    unique, inverse = np.unique(item % max(size, 1), return_inverse=True)
    return unique, inverse.reshape(item.shape)


def spans(picks: Sequence[Pick], strides: Sequence[int], itemsize: int, gap: int) -> Spans:
    """Cover non-empty picks with byte ranges, reading across holes smaller than `gap`."""
    outer, size, first = len(picks), itemsize, 0
    while outer:
        pick, stride = picks[outer - 1], strides[outer - 1]
        if len(pick) > 1 and _widest_step(pick) * stride - size >= gap:
            break
        first += int(pick[0]) * stride
        size += int(pick[-1] - pick[0]) * stride
        outer -= 1
    if not outer:
        return Spans([first], size, 0)
    starts = np.array(first)
    for pick, stride in zip(picks[:outer], strides, strict=False):
        positions = np.arange(pick.start, pick.stop, pick.step) if isinstance(pick, range) else pick
        starts = np.add.outer(starts, positions * stride)
    return Spans(starts.ravel().tolist(), size, outer)


def _widest_step(pick: Pick) -> int:
    return pick.step if isinstance(pick, range) else int(np.diff(pick).max())

"""Stream a sparse tensor as a dense one, in memory that follows its stored values."""

from collections.abc import Iterator
from math import prod

import numpy as np

from inert.errors import FormatError
from inert.format.dtypes import Shape
from inert.format.tensors import BLOCK_VALUES
from inert.frameworks.base import Array
from inert.jobs.containers.strided import arrays_of, dtype_named
from inert.pickles.views import Sparse, View, malformed

MAX_EXPANDED_VALUES = 1 << 12  # in indices or values, beyond one for each byte that is stored


def dense_arrays(tensor: Sparse) -> Iterator[Array]:
    total, parts = prod(tensor.shape), (tensor.values, *tensor.indices)
    limit = MAX_EXPANDED_VALUES + sum(part.storage.data.size for part in parts)
    if (entries := max(prod(part.shape) for part in parts)) > limit:
        raise FormatError(
            f"the sparse tensor expands to {entries} entries and the limit is {limit}; "
            "save it after `coalesce()`, or leave it out with --exclude"
        )
    values = _whole(tensor.values)
    locate = _coordinates if tensor.layout == "coo" else _compressed
    rows, row_size = locate(tensor, *map(_whole, tensor.indices))
    places = (rows.reshape(-1, 1) * row_size + np.arange(row_size if rows.size else 0)).reshape(-1)
    order = np.argsort(places, kind="stable")
    places, values = places[order], values.reshape(-1)[order]
    for start in range(0, total, BLOCK_VALUES):
        block = np.zeros(min(BLOCK_VALUES, total - start), values.dtype)
        first, last = np.searchsorted(places, [start, start + len(block)])
        with np.errstate(all="ignore"):  # values at one place add up, as in `to_dense`
            np.add.at(block, places[first:last] - start, values[first:last])
        yield block


def _whole(view: View) -> Array:
    if 0 in view.shape:
        return np.empty(view.shape, dtype_named(view.cast or view.dtype))
    return np.concatenate([array.copy() for array in arrays_of(view)]).reshape(view.shape)


def _coordinates(tensor: Sparse, *indices: Array) -> tuple[Array, int]:
    """Give each stored row's number among the dense tensor's rows, and the size of a row."""
    (index,) = indices
    _require(index.ndim == 2 and len(index) <= len(tensor.shape))
    sparse, dense = tensor.shape[: len(index)], tensor.shape[len(index) :]
    _require(tensor.values.shape == (index.shape[1], *dense))
    return _ravel(list(index), sparse, index.shape[1:]), prod(dense)


def _compressed(tensor: Sparse, *indices: Array) -> tuple[Array, int]:
    """Do the same for CSR, CSC and their blocked forms, with or without batches."""
    starts, plain = indices
    batch = starts.shape[:-1]
    _require(starts.ndim == plain.ndim > 0 and len(tensor.shape) >= len(batch) + 2)
    height, width, *dense = tensor.shape[len(batch) :]
    blocked, by_row = tensor.layout.startswith("b"), tensor.layout.endswith("r")
    block = tensor.values.shape[plain.ndim : plain.ndim + 2] if blocked else ()
    _require(len(block) == 2 * blocked and 0 not in block)
    _require(tensor.values.shape == (*plain.shape, *block, *dense))
    tall, wide = block or (1, 1)
    lines = height // tall if by_row else width // wide
    _require(plain.shape[:-1] == batch == tensor.shape[: len(batch)])
    _require(starts.shape[-1] == lines + 1 and not height % tall and not width % wide)
    lengths = np.diff(starts)
    _require(not starts[..., 0].any() and (starts[..., -1] == plain.shape[-1]).all())
    _require((starts >= 0).all() and (lengths >= 0).all())
    if not prod(tensor.values.shape):
        return np.empty(0, np.int64), 0
    matrix, line = np.divmod(np.repeat(np.arange(lengths.size), lengths.reshape(-1)), lines)
    row, column = (line, plain.reshape(-1)) if by_row else (plain.reshape(-1), line)
    axes = [matrix[:, None, None], row[:, None, None], np.arange(tall)[:, None]]
    axes += [column[:, None, None], np.arange(wide)]
    sizes = (prod(batch), height // tall, tall, width // wide, wide)
    return _ravel(axes, sizes, (plain.size, tall, wide)), prod(dense)


def _ravel(axes: list[Array], sizes: Shape, shape: Shape) -> Array:
    _require(bool(axes) or prod(shape) <= MAX_EXPANDED_VALUES)
    places = np.zeros(shape, np.int64)
    for axis, size in zip(axes, sizes, strict=True):
        if axis.size and not 0 <= int(axis.min()) <= int(axis.max()) < size:
            raise malformed("the sparse tensor has an index outside its shape")
        places = places * size + axis
    return places


def _require(condition: object) -> None:
    if not condition:
        raise malformed("the sparse tensor's indices, values and shape do not agree")

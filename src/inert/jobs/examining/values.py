"""Read any tensor's chunks as numbers that numpy can compute with."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from inert.format.dtypes import BITS, DTYPES
from inert.format.tensors import Buffer, LazyTensor, flat
from inert.frameworks.base import Array
from inert.frameworks.numpy import numpy_dtype

_STEP = 1 << 17  # values at a time: a few arrays of this many doubles stay in the cache


def numbers(tensor: LazyTensor) -> Iterator[Array]:
    """Yield a tensor's values in flat arrays of numpy's own dtypes."""
    for chunk in tensor.chunks():
        if chunk.nbytes:
            view, step = flat(chunk), _STEP * BITS[tensor.dtype] // 8
            for start in range(0, len(view), step):
                yield decode(view[start : start + step], tensor.dtype)


def decode(data: Buffer, dtype: str) -> Array:
    values: Array = np.frombuffer(data, np.uint8 if dtype in ("F4", "BOOL") else numpy_dtype(dtype))
    if dtype == "F4":
        values = _f4_pairs()[values].reshape(-1)
    elif DTYPES[dtype].floating and values.itemsize < 4:
        values = values.astype(np.float32)
    return values


def positions(offsets: list[int], dtype: str) -> Array:
    """Turn offsets that count bytes into ones that count values."""
    counts: Array = np.array(offsets) * 8 // BITS[dtype]
    return counts


@cache
def _f4_pairs() -> Array:
    """The two values of each byte, the low half first."""
    import ml_dtypes

    values = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    return np.stack([np.tile(values, 16), np.repeat(values, 16)], axis=1)

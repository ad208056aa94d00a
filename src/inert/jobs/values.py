"""Read any tensor's chunks as numbers that numpy can compute with."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from inert.format.dtypes import DTYPES
from inert.format.tensors import Buffer, LazyTensor, flat
from inert.frameworks.base import Array
from inert.frameworks.numpy import numpy_dtype

_STEP = 1 << 17  # values at a time: a few arrays of this many doubles stay in the cache


def has_numbers(dtype: str) -> bool:
    """The format does not say in which order F6 packs its bits, so those stay bytes."""
    return not dtype.startswith("F6_")


def numbers(tensor: LazyTensor) -> Iterator[Array]:
    """Yield a tensor's values in flat arrays of numpy's own dtypes."""
    for chunk in tensor.chunks():
        if chunk.nbytes:
            yield from _decode(chunk, tensor.dtype)


def _decode(chunk: Buffer, dtype: str) -> Iterator[Array]:
    values = np.frombuffer(flat(chunk), np.uint8 if dtype == "F4" else numpy_dtype(dtype))
    for start in range(0, len(values), _STEP):
        part = values[start : start + _STEP]
        if dtype == "F4":
            yield _f4_pairs()[part].reshape(-1)
        elif DTYPES[dtype].floating and part.itemsize < 4:
            yield part.astype(np.float32)
        else:
            yield part.view(np.uint8) if dtype == "BOOL" else part


@cache
def _f4_pairs() -> Array:
    """The two values of each byte, the low half first."""
    import ml_dtypes

    values = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    return np.stack([np.tile(values, 16), np.repeat(values, 16)], axis=1)

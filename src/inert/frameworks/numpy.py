"""NumPy, with bfloat16 and the 8-bit floats from ml_dtypes."""

from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from inert.errors import TensorError
from inert.format.dtypes import BY_NAME, DTYPES
from inert.format.tensors import Block, LazyTensor, blocks
from inert.frameworks.base import CARRIERS, Array, Framework, Target, region, unsupported_dtype

_NATIVE = {code for code, carrier in CARRIERS.items() if carrier.name == DTYPES[code].name}
_PLAIN = {CARRIERS[code]: code for code in _NATIVE}


@cache
def numpy_dtype(dtype: str) -> np.dtype[Any]:
    """Give the numpy dtype that computes with the values of `dtype`."""
    if dtype in _NATIVE:
        return CARRIERS[dtype]
    import ml_dtypes

    scalar: type[np.generic] = getattr(ml_dtypes, DTYPES[dtype].name)
    return np.dtype(scalar)


class Adapter(Framework):
    name = "numpy"
    # ml_dtypes spends a byte on each 4-bit and 6-bit value, so those are not the same bytes.
    dtypes = frozenset(code for code, dtype in DTYPES.items() if not dtype.packed)

    def wrap(self, array: Array, dtype: str) -> Array:
        return array if dtype in _NATIVE else array.view(numpy_dtype(dtype))

    def wrap_all(self, arrays: list[Array], dtypes: list[str]) -> Iterable[Array]:
        return arrays if _NATIVE.issuperset(dtypes) else super().wrap_all(arrays, dtypes)

    @classmethod
    def export(cls, tensor: Any) -> LazyTensor:
        if type(tensor) is not np.ndarray:
            tensor = _plain(tensor)
        dtype, tensor = _carried(tensor)
        if tensor.flags.c_contiguous and tensor.dtype == CARRIERS[dtype]:
            return LazyTensor(dtype, tensor.shape, tensor.nbytes, tensor)
        return LazyTensor(dtype, tensor.shape, tensor.nbytes, partial(_copies, tensor, dtype))

    @classmethod
    def target(cls, tensor: Any) -> Target:
        dtype, array = _carried(_plain(tensor))
        if not isinstance(tensor, np.ndarray) or not array.flags.writeable:
            raise TensorError("it is read-only")
        address = array.ctypes.data
        where = region("cpu", address, array.shape, array.strides, array.itemsize, tensor.dtype)
        direct = array.size and array.flags.c_contiguous and array.dtype == CARRIERS[dtype]
        return Target(cls, tensor, dtype, array.shape, where, array if direct else None)

    @classmethod
    def assign(cls, tensor: Any, block: Block, values: Array) -> None:
        _carried(np.asarray(tensor))[1][block] = values


def _plain(tensor: Any) -> Array:
    if hasattr(tensor, "mask") and np.ma.is_masked(tensor):
        raise TensorError("the mask of a masked array cannot be stored; use filled() on it")
    return np.asarray(tensor)


def _carried(array: Array) -> tuple[str, Array]:
    """View an array as its carrier, keeping its byte order and strides."""
    if (code := _PLAIN.get(array.dtype)) is not None:  # asking a dtype for its name is slow
        return code, array
    known = BY_NAME.get(array.dtype.name)
    if known is None:
        raise unsupported_dtype(array.dtype)
    return known.code, array.view(CARRIERS[known.code].newbyteorder(array.dtype.byteorder))


def _copies(array: Array, dtype: str) -> Iterator[Array]:
    for block, _ in blocks(array.shape):
        yield np.ascontiguousarray(array[block], CARRIERS[dtype])

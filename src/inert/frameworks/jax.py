"""JAX and Flax. Arrays load onto the default device, and save from any devices of this process."""

from functools import cache, partial
from typing import Any

import jax
import numpy as np

from inert.errors import TensorError
from inert.format.tensors import Block, LazyTensor
from inert.frameworks.base import Array, Framework
from inert.frameworks.fetching import code_of, dtypes_in, fetched
from inert.frameworks.numpy import Adapter as NumPy
from inert.frameworks.numpy import numpy_dtype

_WIDE = frozenset({"I64", "U64", "F64"})


class Adapter(Framework):
    name = "jax"
    dtypes = frozenset(dtypes_in(jax.numpy))
    wants_views = False  # XLA adopts memory only on a 64-byte boundary, and files align to 8

    def wrap(self, array: Array, dtype: str) -> Any:
        return jax.device_put(host_values(array, dtype))

    @classmethod
    def export(cls, tensor: Any) -> LazyTensor:
        if isinstance(tensor, jax.core.Tracer) or not isinstance(tensor, jax.Array):
            raise TensorError(f"it is a {type(tensor).__name__}, which holds no values")
        dtype = _code(tensor.dtype)
        if tensor.is_deleted():
            raise TensorError("it was deleted or donated; save the array that replaced it")
        if tensor.is_fully_replicated and _on_host(tensor):
            return NumPy.export(np.asarray(tensor))
        return fetched(dtype, tensor.shape, partial(_gather, tensor, _distinct_shards(tensor)))


@cache
def _code(dtype: Any) -> str:
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        raise TensorError("it is a random key; save jax.random.key_data() of it")
    return code_of(dtype.name)


def host_values(array: Array, dtype: str) -> Array:
    """View a carrier as the values that JAX will hold: 32-bit ones, unless x64 is enabled."""
    values = array.view(numpy_dtype(dtype))
    if dtype not in _WIDE or (held := jax.dtypes.canonicalize_dtype(values.dtype)) == values.dtype:
        return values
    with np.errstate(all="ignore"):
        narrow = values.astype(held)
    lost = np.isinf(narrow) != np.isinf(values) if dtype == "F64" else narrow != values
    if lost.any():
        raise TensorError(
            f"its {dtype} value {values.flat[lost.argmax()]} does not fit in {held}; "
            'call jax.config.update("jax_enable_x64", True) first'
        )
    return narrow


Shards = list[tuple[tuple[range, ...], Any]]  # where each lies in the whole, and its array


def _distinct_shards(tensor: Any) -> Shards:
    shards = {
        tuple(range(size)[cut] for size, cut in zip(tensor.shape, s.index, strict=True)): s.data
        for s in tensor.addressable_shards
    }
    if sum(data.size for data in shards.values()) < tensor.size:
        raise TensorError(
            "other processes hold part of it; gather it first, with "
            "jax.experimental.multihost_utils.process_allgather"
        )
    return list(shards.items())


def _on_host(data: Any) -> bool:
    return all(device.platform == "cpu" for device in data.devices())


def _gather(tensor: Any, shards: Shards, block: Block) -> Array:
    """Copy a block out of the shards that it crosses, so that no device ever holds the whole."""
    wanted = list(map(range, tensor.shape))
    for axis, cut in enumerate(block):
        if cut is not ...:
            wanted[axis] = wanted[axis][cut] if isinstance(cut, slice) else range(cut, cut + 1)
    out = np.empty(tuple(map(len, wanted)), tensor.dtype)
    for held, data in shards:
        pairs = zip(wanted, held, strict=True)
        common = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs]
        if all(common):
            source = np.asarray(data) if _on_host(data) else data
            out[_within(wanted, common)] = source[_within(held, common)]
    return out


def _within(outer: Any, inner: list[range]) -> Block:
    pairs = zip(outer, inner, strict=True)
    return tuple(slice(i.start - o.start, i.stop - o.start) for o, i in pairs)

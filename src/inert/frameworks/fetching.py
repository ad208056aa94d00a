"""What adapters share: naming their dtypes, and saving a tensor that is not in host memory."""

from collections.abc import Callable, Iterator

from inert.format.dtypes import BY_NAME, DTYPES, Shape, byte_size
from inert.format.tensors import Block, Buffer, LazyTensor, blocks
from inert.frameworks.base import Array, unsupported_dtype
from inert.frameworks.numpy import Adapter as NumPy


def dtypes_in(*namespaces: object) -> dict[str, object]:
    """Find the unpacked dtypes that a framework has, by the names that all frameworks agree on."""
    return {
        code: getattr(namespace, dtype.name)
        for namespace in namespaces
        for code, dtype in DTYPES.items()
        if not dtype.packed and hasattr(namespace, dtype.name)
    }


def code_of(dtype_name: str) -> str:
    if dtype_name not in BY_NAME:
        raise unsupported_dtype(dtype_name)
    return BY_NAME[dtype_name].code


def fetched(dtype: str, shape: Shape, fetch: Callable[[Block], Array]) -> LazyTensor:
    """Describe a tensor of which `fetch` brings one block at a time to the host."""

    def chunks() -> Iterator[Buffer]:
        for block, _ in blocks(shape):
            yield from NumPy.export(fetch(block)).chunks()

    return LazyTensor(dtype, shape, byte_size(dtype, shape), chunks)

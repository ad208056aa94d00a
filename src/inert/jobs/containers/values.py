"""Turn a tensor's description into a lazy tensor that streams its logical values.

A tensor that lies in the file just as safetensors stores it is copied without numpy.
"""

from collections.abc import Iterator
from functools import partial
from math import prod

from inert.errors import TensorError, quote
from inert.format.dtypes import BY_NAME, header_shape
from inert.format.tensors import Buffer, LazyTensor
from inert.jobs.containers.parts import naming
from inert.pickles.views import (
    ELEMENT_BYTES,
    PACKED_QUANTIZED,
    Joined,
    Sparse,
    Tensor,
    Unstorable,
    View,
    is_contiguous,
)
from inert.storage.source import chunk_sizes


def lazy_tensor(name: str, tensor: Tensor, file: str) -> LazyTensor:
    if isinstance(tensor, View):
        like, content = tensor, partial(_chunks, tensor)
    elif isinstance(tensor, Joined):
        like, content = tensor.pieces[0], partial(_joined, tensor)
    elif isinstance(tensor, Sparse):
        like, content = tensor.values, partial(_dense, tensor, f"{file}: {quote(name)}")
    else:
        assert isinstance(tensor, Unstorable), "a tensor with no values is never chosen"
        raise _unstorable(file, name, tensor.dtype)
    dtype = like.cast or ("uint8" if like.dtype in PACKED_QUANTIZED else like.dtype)
    if dtype not in BY_NAME:
        raise _unstorable(file, name, dtype)
    code, size = BY_NAME[dtype].code, prod(tensor.shape) * ELEMENT_BYTES[dtype]
    return LazyTensor(code, header_shape(code, tensor.shape), size, content)


def _unstorable(file: str, name: str, dtype: str) -> TensorError:
    return TensorError(
        f"{file}: tensor {quote(name)} is {quote(dtype)}, which safetensors cannot store; "
        "leave it out with `inert convert --exclude`"
    )


def _chunks(view: View) -> Iterator[Buffer]:
    if 0 in view.shape:
        return iter(())
    changed = view.conjugate or view.negative or view.cast or view.storage.big_endian
    if changed or view.dtype in PACKED_QUANTIZED or not is_contiguous(view):
        from inert.jobs.containers.strided import arrays_of

        return (array.view("u1") for array in arrays_of(view))
    size = ELEMENT_BYTES[view.dtype]
    chunks: Iterator[Buffer] = view.storage.data.stream(
        view.offset * size, chunk_sizes(prod(view.shape) * size)
    )
    return chunks


def _joined(tensor: Joined) -> Iterator[Buffer]:
    for piece in tensor.pieces:
        yield from _chunks(piece)


def _dense(tensor: Sparse, name: str) -> Iterator[Buffer]:
    from inert.jobs.containers.sparse import dense_arrays

    with naming(name):
        for array in dense_arrays(tensor):
            yield array.view("u1")

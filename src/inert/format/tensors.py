"""Tensors as the format sees them: a dtype code, a shape and bytes."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct

from inert.format.dtypes import Shape

# Anything contiguous that has the buffer protocol and `nbytes`: a memoryview or a numpy array.
Buffer: TypeAlias = Any
Block: TypeAlias = tuple[Any, ...]

# Streamed work moves this many values at a time: large enough to hide Python's overhead.
BLOCK_VALUES = 1 << 19


class TensorInfo(NamedTuple):
    """What the header says of a tensor."""

    dtype: str
    shape: Shape
    nbytes: int
    file: str


class RawTensor(NamedTuple):
    """A tensor of any dtype as its stored bytes, outside any framework."""

    dtype: str
    shape: Shape
    data: Any

    def __reduce__(self) -> tuple[object, ...]:
        return RawTensor, (self.dtype, self.shape, bytearray(self.data))


class LazyTensor(Struct, gc=False):
    """A tensor on its way from a source to a sink.

    `content` is its stored bytes, or a function that yields them in order. Each yielded chunk
    holds whole values, and is only valid until the next one is asked for.
    """

    dtype: str
    shape: Shape
    nbytes: int
    content: "Buffer | Callable[[], Iterator[Buffer]]"
    owner: object = None  # keeps borrowed `content` alive

    def chunks(self) -> Iterator[Buffer]:
        if callable(self.content):
            yield from self.content()
        elif self.nbytes:
            yield self.content


def flat(buffer: Buffer) -> memoryview:
    """View a non-empty contiguous buffer as plain bytes."""
    return memoryview(buffer).cast("B")


def blocks(shape: Shape, limit: int = BLOCK_VALUES) -> Iterator[tuple[Block, int]]:
    """Cut a shape, in row-major order, into `(index, count of values)` of at most `limit` each."""
    if 0 in shape:
        return
    axis, inner = len(shape), 1
    while axis and inner * shape[axis - 1] <= limit:
        axis -= 1
        inner *= shape[axis]
    if not axis:
        yield (...,), inner
        return
    rows, step = shape[axis - 1], limit // inner
    for outer in product(*map(range, shape[: axis - 1])):
        for row in range(0, rows, step):
            yield (*outer, slice(row, row + step)), min(step, rows - row) * inner

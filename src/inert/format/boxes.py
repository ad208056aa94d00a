"""Where a box of a tensor, such as one rank's shard, lies among the tensor's bytes."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple, TypeAlias

from inert.format.dtypes import Shape

Box: TypeAlias = Sequence[range]  # a range of step 1 on each axis


class ByteBox(NamedTuple):
    """A box whose last axis counts bytes, and is the longest unbroken run of them."""

    box: Box
    strides: Shape

    @property
    def size(self) -> int:
        return prod(map(len, self.box))

    @property
    def run(self) -> int:
        return len(self.box[-1])

    @property
    def first(self) -> int:
        return sum(pick.start * stride for pick, stride in zip(self.box, self.strides, strict=True))

    def starts(self) -> Iterator[int]:
        """Yield the offset of each run, in order."""
        axes = zip(self.box[:-1], self.strides, strict=False)
        steps = [range(pick.start * stride, pick.stop * stride, stride) for pick, stride in axes]
        return map(sum, product(*steps, self.box[-1][:1]))


def box_at(offsets: Sequence[int], sizes: Sequence[int]) -> Box:
    return tuple(range(at, at + size) for at, size in zip(offsets, sizes, strict=True))


def fits(box: Box, shape: Shape) -> bool:
    """Tell whether a box lies inside a shape. An empty one may lie anywhere."""
    if len(box) != len(shape):
        return False
    inside = (pick.start >= 0 and pick.stop <= size for pick, size in zip(box, shape, strict=True))
    return not all(box) or all(inside)


def byte_box(shape: Shape, box: Box, itemsize: int) -> ByteBox:
    if not all(box):
        return ByteBox([range(0)], (1,))
    outer, run, width = len(shape), range(itemsize), itemsize
    while outer and len(run) == width:
        outer -= 1
        run = range(box[outer].start * width, box[outer].stop * width)
        width *= shape[outer]
    strides = [prod(shape[axis + 1 :]) * itemsize for axis in range(outer)]
    return ByteBox([*box[:outer], run], (*strides, 1))

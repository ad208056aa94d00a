"""What an adapter does. Values cross in carriers: see `inert.format.dtypes.DType`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from math import prod
from typing import Any, ClassVar, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from inert.errors import TensorError, UsageError
from inert.format.dtypes import DTYPES, Shape
from inert.format.tensors import Block, Buffer, LazyTensor
from inert.frameworks.staging import DeviceBytes

Array: TypeAlias = NDArray[Any]
# Converts between flat carriers of floats faster than numpy does: (out, dtype, values, dtype).
QuickCast: TypeAlias = Callable[[Array, str, Array, str], None]
CARRIERS = {code: np.dtype(dtype.carrier) for code, dtype in DTYPES.items()}


class Region(Struct, frozen=True, gc=False):
    """Where a tensor lives. Two tensors with equal regions are one tensor under two names."""

    device: str
    start: int
    end: int
    dense: bool  # it uses every byte from start to end
    repeats: bool  # several of its values share a byte
    layout: Hashable


class Target(Struct, gc=False):
    """An existing tensor, ready to be filled."""

    framework: type["Framework"]
    tensor: Any
    dtype: str
    shape: Shape  # of its carrier
    region: Region
    memory: Buffer | None  # its own bytes, if it has some and they can be read into directly
    staged: DeviceBytes | None = None  # its own bytes, if the pipeline can fill them


class Framework(ABC):
    """Errors from `wrap`, `export` and `target` give the cause; the caller adds the name."""

    name: ClassVar[str]
    dtypes: ClassVar[frozenset[str]]
    wants_views: bool = True  # False where a mapped carrier would be copied again anyway
    quick_cast: QuickCast | None = None
    wants_values = True  # False on a device that holds none
    # Where loads use the pipeline: makes a tensor to fill, from its carrier's shape and its dtype.
    empty: Callable[[Shape, str], Any] | None = None
    integers_first = False  # True if an int in an index acts before its arrays, as in torch
    skips_empty_ellipsis = False  # to numpy, a `...` of no axes still parts an index's arrays

    def __init__(self, device: Any = "cpu") -> None:
        if device not in (None, "cpu", "cpu:0"):
            raise UsageError(f"{self.name} tensors load on the CPU only, not on device {device!r}")

    @abstractmethod
    def wrap(self, array: Array, dtype: str) -> Any:
        """Make a tensor of an aligned, row-major carrier that nobody else holds."""

    def wrap_all(self, arrays: list[Array], dtypes: list[str]) -> Iterable[Any]:
        """Wrap carriers in order, taking each from the list so that it is freed once copied."""
        arrays.reverse()
        return (self.wrap(arrays.pop(), dtype) for dtype in dtypes)

    @classmethod
    @abstractmethod
    def export(cls, tensor: Any) -> LazyTensor:
        """Describe a tensor's logical values for saving, copying only block by block."""

    @classmethod
    def target(cls, tensor: Any) -> Target:
        raise TensorError(f"{cls.name} tensors cannot be filled in place; use load()")

    @classmethod
    def assign(cls, tensor: Any, block: Block, values: Array) -> None:
        """Copy a carrier to `tensor[block]`, for a target that cannot be read into directly."""
        raise NotImplementedError

    @classmethod  # noqa: B027
    def changed(cls, tensors: list[Any]) -> None:
        """Tell the framework that these targets have new values."""

    def index(self, index: Any) -> tuple[Any, ...]:
        """Spell an index as the tuple that means the same to numpy."""
        return index if isinstance(index, tuple) else (index,)


def region(
    device: str, address: int, shape: Shape, strides: Shape, itemsize: int, meaning: Hashable
) -> Region:
    """Find a tensor's region. Strides are in bytes, and `meaning` is how its bytes are read."""
    if 0 in shape:
        return Region(device, 0, 0, True, False, None)
    low, size, dense, repeats, layout = _geometry(shape, strides, itemsize)
    return Region(device, address + low, address + low + size, dense, repeats, (layout, meaning))


@lru_cache(1024)  # a model has many tensors of few shapes
def _geometry(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int, bool, bool, Hashable]:
    axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size > 1]
    low = sum((size - 1) * stride for size, stride in axes if stride < 0)
    extent, dense = itemsize, True
    for size, stride in sorted(axes, key=lambda axis: abs(axis[1])):
        dense = dense and abs(stride) == extent
        extent += (size - 1) * abs(stride)
    repeats = any(not stride for _, stride in axes) or extent < prod(shape) * itemsize
    return low, extent, dense, repeats, (shape, tuple(axes), itemsize)


def unsupported_dtype(dtype: object) -> TensorError:
    return TensorError(f"safetensors has no dtype for {dtype}; cast it to one that it has")

"""PaddlePaddle, on any device."""

from types import EllipsisType, SimpleNamespace
from typing import Any

import numpy as np
import paddle
from msgspec.structs import replace

from inert.errors import TensorError, UsageError
from inert.format.tensors import Block, LazyTensor
from inert.frameworks.base import CARRIERS, Array, Framework, Target, unsupported_dtype
from inert.frameworks.fetching import dtypes_in, fetched
from inert.frameworks.numpy import Adapter as NumPy
from inert.frameworks.numpy import numpy_dtype

# Paddle names the wide unsigned integers but cannot compute with them; numpy gets uint16 for BF16.
_DTYPES = {code: d for code, d in dtypes_in(paddle).items() if code not in ("U16", "U32", "U64")}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


class Adapter(Framework):
    name = "paddle"
    dtypes = frozenset(_DTYPES)
    integers_first = skips_empty_ellipsis = True
    place = None  # stands for the CPU

    def __init__(self, device: Any = "cpu") -> None:
        if device in (None, "cpu", "cpu:0"):
            return
        spelled = f"gpu:{device}" if isinstance(device, int) else device
        if isinstance(spelled, str):
            spelled = spelled.replace("cuda", "gpu")
        try:
            self.place = paddle.to_tensor([], place=spelled).place
        except (ValueError, TypeError) as error:
            raise UsageError(f"device {device!r} is invalid: {error}") from None

    def wrap(self, array: Array, dtype: str) -> Any:
        tensor = paddle.from_dlpack(array.view("i2") if dtype == "BF16" else array)
        if CARRIERS[dtype] != numpy_dtype(dtype):
            tensor = tensor.view(_DTYPES[dtype])
        return tensor if self.place is None else tensor.to(self.place)

    @classmethod
    def export(cls, tensor: Any) -> LazyTensor:
        dtype = _checked(tensor)
        if tensor.place.is_cpu_place():
            return NumPy.export(_view(tensor))
        return fetched(dtype, tuple(tensor.shape), lambda block: _view(tensor[block].cpu()))

    @classmethod
    def target(cls, tensor: Any) -> Target:
        _checked(tensor)
        if not tensor.place.is_cpu_place():
            raise TensorError(f"it is on {tensor.place}, and only the CPU is filled; use load()")
        return replace(NumPy.target(_view(tensor)), framework=cls, tensor=tensor)

    @classmethod
    def assign(cls, tensor: Any, block: Block, values: Array) -> None:
        NumPy.assign(_view(tensor), block, values)

    @classmethod
    def changed(cls, tensors: list[Any]) -> None:
        for tensor in tensors:
            tensor._bump_inplace_version()

    def index(self, index: Any) -> tuple[Any, ...]:
        """Refuse the indexes whose arrays Paddle applies to other axes than anyone else does."""
        items, after_new_axis = super().index(index), False
        for item in items:
            if after_new_axis and not isinstance(item, int | slice | EllipsisType | None):
                raise IndexError("in Paddle, put None after the arrays of an index")
            after_new_axis |= item is None
        return items


def _checked(tensor: Any) -> str:
    """Give the dtype of a dense tensor that holds its own values, or refuse it."""
    if not isinstance(tensor, paddle.Tensor):
        raise TensorError(f"it is of type {type(tensor).__name__}, not a tensor")
    if not tensor.is_dense():
        raise TensorError("it is sparse or distributed; make it dense first")
    if tensor.dtype not in _CODES:
        raise unsupported_dtype(tensor.dtype)
    if not tensor._is_initialized() and 0 not in tensor.shape:
        raise TensorError("it is not initialised yet; call initialize() on it")
    return _CODES[tensor.dtype]


def _view(tensor: Any) -> Array:
    """View a CPU tensor's memory, whatever its strides; `Tensor.numpy()` would copy it."""
    dtype, shape = _CODES[tensor.dtype], tuple(tensor.shape)
    carrier = CARRIERS[dtype]
    if 0 in shape:
        return np.empty(shape, numpy_dtype(dtype))
    interface = {
        "version": 3,
        "shape": shape,
        "typestr": carrier.str,
        "data": (tensor.data_ptr(), False),
        "strides": tuple(stride * carrier.itemsize for stride in tensor.strides),
    }
    memory = SimpleNamespace(__array_interface__=interface, owner=tensor.detach())
    return np.asarray(memory).view(numpy_dtype(dtype))

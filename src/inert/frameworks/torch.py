"""PyTorch, on any device."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from inert.errors import TensorError, UsageError
from inert.format.dtypes import DTYPES, header_shape
from inert.format.tensors import Block, LazyTensor, blocks
from inert.frameworks import cuda
from inert.frameworks.base import (
    CARRIERS,
    Array,
    Framework,
    Region,
    Target,
    region,
    unsupported_dtype,
)
from inert.frameworks.staging import DeviceBytes
from inert.storage.memory import borrow

TORCH_DTYPES = {
    code: getattr(torch, d.name) for code, d in DTYPES.items() if hasattr(torch, d.name)
}
_CODES = {dtype: code for code, dtype in TORCH_DTYPES.items()}
_VIEWED = {code: d for code, d in TORCH_DTYPES.items() if CARRIERS[code].name != DTYPES[code].name}
# Every device can copy these, whereas many have no kernels for the 8-bit and 4-bit floats.
_SAME_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_SERIAL = 32768  # up to here torch starts no threads, which would compete with ours
_from_numpy = torch.from_numpy
_size_of = attrgetter("size")


def _cast(out: Array, dtype: str, values: Array, source: str) -> None:
    target = _from_numpy(out).view(TORCH_DTYPES[dtype])
    stored = _from_numpy(np.require(values, requirements=["A", "W"])).view(TORCH_DTYPES[source])
    for into, part in zip(target.split(_SERIAL), stored.split(_SERIAL), strict=True):
        into.copy_(part)


class Adapter(Framework):
    name = "torch"
    dtypes = frozenset(TORCH_DTYPES)
    integers_first = skips_empty_ellipsis = True
    quick_cast = staticmethod(_cast)
    device = None  # stands for the CPU

    def __init__(self, device: Any = "cpu") -> None:
        if device is None or device == "cpu":
            return
        try:
            device = torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise UsageError(f"device {device!r} is invalid: {error}") from None
        if device.type != "cpu":
            self.device = device
            self.wants_values = device.type != "meta"
        if cuda.link_to(device) is not None:
            self.empty = partial(_empty, device)

    def wrap(self, array: Array, dtype: str) -> Any:
        if not (array.size and self.wants_values):  # numpy's empty arrays have odd strides
            return _empty(self.device or "cpu", array.shape, dtype)
        tensor = _from_numpy(array)  # with a storage of its own, of exactly its size
        if dtype in _VIEWED:
            tensor = tensor.view(_VIEWED[dtype])
        return tensor if self.device is None else tensor.to(self.device)

    def wrap_all(self, arrays: list[Array], dtypes: list[str]) -> Iterable[Any]:
        if self.device is not None or len(set(dtypes)) != 1 or not all(map(_size_of, arrays)):
            return super().wrap_all(arrays, dtypes)
        tensors, viewed = map(_from_numpy, arrays), _VIEWED.get(dtypes[0])  # with no Python loop
        return tensors if viewed is None else map(torch.Tensor.view, tensors, repeat(viewed))

    @classmethod
    def export(cls, tensor: Any) -> LazyTensor:
        dtype = _checked(tensor)
        shape, size = tuple(tensor.shape), tensor.nbytes
        if dtype == "F4":
            shape = header_shape(dtype, shape)
        if size and _is_plain_memory(tensor):
            return LazyTensor(dtype, shape, size, borrow(tensor.data_ptr(), size), tensor)
        tensor = tensor.detach()
        return LazyTensor(dtype, shape, size, _staged(tensor) or partial(_copies, tensor))

    @classmethod
    def target(cls, tensor: Any) -> Target:
        dtype, shape, size = _checked(tensor), tuple(tensor.shape), tensor.nbytes
        if size and _is_plain_memory(tensor):
            address = tensor.data_ptr()
            where = Region("cpu", address, address + size, True, False, (shape, dtype))
            return Target(cls, tensor, dtype, shape, where, borrow(address, size))
        return Target(cls, tensor, dtype, shape, region_of(tensor), None, _staged(tensor.detach()))

    @classmethod
    def assign(cls, tensor: Any, block: Block, values: Array) -> None:
        source = _from_numpy(values).view(tensor.dtype)
        with torch.inference_mode():  # it may have been made in that mode
            part = tensor.detach()[block]
            if part.is_conj() or part.is_neg():
                part.copy_(source)
            else:
                _bits(part).copy_(_bits(source))

    @classmethod
    def changed(cls, tensors: list[Any]) -> None:
        for tensor in tensors:  # one by one, as older releases of torch need
            if not tensor.is_inference():  # so that autograd notices, as after `copy_`
                torch.autograd.graph.increment_version(tensor)

    def index(self, index: Any) -> tuple[Any, ...]:
        # torch reads a short list as a tuple if it holds anything but numbers.
        if isinstance(index, list) and len(index) < 32 and not all(map(_is_number, index)):
            index = tuple(index)
        items = tuple(map(_index_item, super().index(index)))
        while items and items[-1] is ...:  # it adds nothing, and torch allows one after another
            items = items[:-1]
        return items


def region_of(tensor: Any) -> Region:
    size = tensor.element_size()
    strides = tuple([stride * size for stride in tensor.stride()])
    device = "cpu" if tensor.is_cpu else str(tensor.device)
    meaning = tensor.dtype, tensor.is_conj(), tensor.is_neg()
    return region(device, tensor.data_ptr(), tuple(tensor.shape), strides, size, meaning)


def _checked(tensor: Any) -> str:
    """Give the dtype of a dense tensor that holds its own values, or refuse it."""
    if type(tensor) not in _PLAIN_TYPES:
        _check_subclass(tensor)
    dtype = _CODES.get(tensor.dtype)
    if dtype is None:
        if tensor.is_quantized:
            raise TensorError(f"it is quantized ({tensor.dtype}); use dequantize() or int_repr()")
        raise unsupported_dtype(tensor.dtype)
    if tensor.layout is not torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else f"sparse or not strided ({tensor.layout})"
        raise TensorError(f"it is {kind}; make it dense first, with to_dense() or by padding")
    if not (tensor.is_cpu or tensor.is_cuda):
        if tensor.is_meta:
            raise TensorError("it is on the meta device and has no values; materialise it first")
        return dtype
    try:
        address = tensor.untyped_storage().data_ptr()
    except NotImplementedError:
        raise TensorError("it has no memory of its own; use it outside vmap or grad") from None
    if not address and tensor.numel():
        # FSDP frees a storage under its tensor, and reading that would crash.
        raise TensorError("its storage has been freed; gather or materialise it first")
    return dtype


def _check_subclass(tensor: Any) -> None:
    kind = type(tensor).__name__
    if not isinstance(tensor, torch.Tensor):
        raise TensorError(f"it is of type {kind}, not a tensor; use its state_dict()")
    if torch.nn.parameter.is_lazy(tensor):
        raise TensorError("it is not initialised yet; run the lazy module once")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TensorError(
            f"it is a {kind}, which is not plain values; unwrap it, or for a DTensor use "
            "full_tensor() or inert.distributed"
        )


def _is_plain_memory(tensor: Any) -> bool:
    return tensor.is_cpu and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def _staged(tensor: Any) -> DeviceBytes | None:
    link, count = cuda.link_to(tensor.device), tensor.numel()
    if link is None or not count or not tensor.is_contiguous():
        return None
    if tensor.is_conj() or tensor.is_neg():
        return None
    data = tensor.as_strided((count,), (1,)).view(torch.uint8)
    return DeviceBytes(link, data, partial(_copies, tensor))


def _empty(device: Any, shape: tuple[int, ...], dtype: str) -> Any:
    return torch.empty(shape, dtype=TORCH_DTYPES[dtype], device=device)


def _bits(tensor: Any) -> Any:
    return tensor.view(_SAME_WIDTH[tensor.element_size()])


def _copies(tensor: Any) -> Iterator[memoryview]:
    for block, _ in blocks(tuple(tensor.shape)):
        part = _bits(tensor[block].resolve_conj().resolve_neg()).contiguous().cpu()
        # `Tensor.numpy()` would do, but it forbids resizing the caller's storage ever after.
        yield borrow(part.data_ptr(), part.nbytes)


def _is_number(item: Any) -> bool:
    return hasattr(item, "__index__") and not hasattr(item, "__len__")


def _index_item(item: Any) -> Any:
    if type(item) is slice:  # asking whether it is a tensor is slow
        return item
    if isinstance(item, torch.Tensor):
        item = item.cpu().clone().numpy()
    is_mask = isinstance(item, np.ndarray) and item.dtype == np.uint8
    return item.astype(bool) if is_mask else item

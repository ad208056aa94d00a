"""Descriptions of tensors: where their values lie, checked but not read.

Dtypes go by torch's names here, since a pickle can hold some that safetensors cannot.
"""

from math import prod
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from inert.errors import FormatError, quote
from inert.format.dtypes import BY_NAME, Shape
from inert.format.entry import MAX_RANK
from inert.pickles.data import Global

QUANTIZED = {"qint8": "int8", "quint8": "uint8", "qint32": "int32"}
PACKED_QUANTIZED = {"quint4x2": 2, "quint2x4": 4}  # values in a byte
ELEMENT_BYTES = {
    **{name: max(1, dtype.bits // 8) for name, dtype in BY_NAME.items()},
    "complex128": 16,
    "complex32": 4,
    "qint8": 1,
    "quint8": 1,
    "qint32": 4,
    **dict.fromkeys(PACKED_QUANTIZED, 1),
}
_STORAGE_DTYPES = {
    "Untyped": "uint8",
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexDouble": "complex128",
    "ComplexFloat": "complex64",
    "QInt8": "qint8",
    "QInt32": "qint32",
    "QUInt8": "quint8",
    "QUInt4x2": "quint4x2",
    "QUInt2x4": "quint2x4",
}
_MAX_COUNT = 2**63 - 1


class Storage(Struct, gc=False):
    """Raw values. `data` is whatever the container reads them from, and has a `size` in bytes."""

    data: Any
    dtype: str
    big_endian: bool = False


class View(Struct, gc=False):
    """A strided tensor. `offset` and `strides` count elements of its own `dtype`."""

    storage: Storage
    dtype: str
    offset: int
    shape: Shape
    strides: Shape
    conjugate: bool = False
    negative: bool = False
    cast: str | None = None  # the dtype that it takes on loading, if another
    exact: bool = False  # a quantizer's parameter, which must not be rounded


class Sparse(Struct):
    """`indices` holds the coordinates for "coo", and else the compressed and the plain indices."""

    layout: str
    indices: tuple[View, ...]
    values: View
    shape: Shape


class Joined(Struct):
    """A tensor that was saved as several flat pieces of one dtype."""

    pieces: tuple[View, ...]
    shape: Shape


class Absent(Struct):
    """A tensor with no values of its own in the file."""

    kind: Literal["meta", "wrapper"]


class Unstorable(Struct):
    """A tensor of numbers that safetensors has no dtype for."""

    dtype: str


Tensor: TypeAlias = View | Sparse | Joined | Absent | Unstorable


def malformed(cause: str) -> FormatError:
    return FormatError(f"{cause}; the file is damaged, so fetch it again or save it anew")


def storage_dtype(kind: Any) -> str:
    """Give the dtype of a class such as `torch.FloatStorage` or `torch.cuda.FloatStorage`."""
    name = kind.name if type(kind) is Global else ""
    dtype = _STORAGE_DTYPES.get(name.removesuffix("Storage").lstrip("_"))
    if dtype is None or not name.endswith("Storage"):
        raise malformed(f"a storage has the unknown type {quote(name)}")
    return dtype


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= _MAX_COUNT


def counts(values: Any, what: str = "shape") -> Shape:
    """Check a shape or strides."""
    if type(values) not in (tuple, list):
        raise malformed(f"a tensor's {what} is not a list")
    if len(values) > MAX_RANK:
        raise FormatError(
            f"a tensor has {len(values)} dimensions and the limit is {MAX_RANK}; save it with fewer"
        )
    if not all(map(is_count, values)):
        raise malformed(f"a tensor's {what} is not made of whole numbers from 0 to 2**63")
    return tuple(values)


def checked_shape(values: Any) -> Shape:
    shape = counts(values)
    if prod(filter(None, shape)) > _MAX_COUNT >> 6:  # its size in bits must fit
        raise malformed(f"the shape {quote(list(shape))} overflows 64 bits")
    return shape


def row_major(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_contiguous(view: View) -> bool:
    expected = 1
    for size, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def extent(shape: Shape, strides: Shape) -> int:
    """Count the elements from a non-empty view's first to its last."""
    return 1 + sum([(size - 1) * stride for size, stride in zip(shape, strides, strict=True)])


def view(storage: Storage, dtype: str, offset: Any, shape: Any, strides: Any) -> View:
    """Describe a view, refusing one that reaches outside its storage."""
    shape, strides = checked_shape(shape), counts(strides, "strides")
    if len(shape) != len(strides) or not is_count(offset):
        raise malformed("a tensor's offset or strides do not fit its shape")
    if 0 not in shape:
        needed = (offset + extent(shape, strides)) * ELEMENT_BYTES[dtype]
        needed = -(-needed // PACKED_QUANTIZED.get(dtype, 1))
        if needed > storage.data.size:
            raise malformed(
                f"a tensor of shape {quote(list(shape))} needs {needed} bytes of a storage that "
                f"has {storage.data.size}"
            )
    return View(storage, dtype, offset, shape, strides)


def whole(storage: Storage) -> View:
    """View all of a storage as one row."""
    count = storage.data.size // ELEMENT_BYTES[storage.dtype]
    dtype = "uint8" if storage.dtype in PACKED_QUANTIZED else storage.dtype
    return View(storage, QUANTIZED.get(dtype, dtype), 0, (count,), (1,))

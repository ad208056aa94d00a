"""Recognise the records that torch pickles a tensor as: one function for each of torch's own."""

import struct
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple, TypeAlias

from msgspec.structs import replace

from inert.errors import FormatError, quote
from inert.format.dtypes import BY_NAME
from inert.pickles import arrays
from inert.pickles.context import Context
from inert.pickles.data import Global, Persistent, Record, fields, maker_of, name_of, padded
from inert.pickles.views import (
    ELEMENT_BYTES,
    PACKED_QUANTIZED,
    QUANTIZED,
    Absent,
    Sparse,
    Storage,
    Tensor,
    Unstorable,
    View,
    checked_shape,
    is_contiguous,
    is_count,
    malformed,
    view,
    whole,
)

MAX_WRAPPING = 16  # a Parameter of a subclass of a sparse tensor takes four
MAX_NESTED = 500_000  # tensors in one nested tensor
FROM_BYTES = "torch.storage._load_from_bytes"
_LAYOUTS = ("coo", "csr", "csc", "bsr", "bsc")

Parts: TypeAlias = tuple[tuple[str | None, Any], ...]


class Rebuilt(NamedTuple):
    tensor: Tensor | None
    parts: Parts = ()  # what belongs beside it; a key of None adds nothing to the name
    attributes: Any = None  # what was set on it in Python


class Rebuilder:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._depth = 0
        self._numbers: dict[tuple[int, str], View] = {}

    def rebuild(self, value: Any) -> Rebuilt | None:
        """Describe a value if it is a tensor, an array or a storage."""
        if type(value) is Persistent:
            found = self.context.referenced(value.id)
            if found is None:
                return None
            return Rebuilt(whole(found) if isinstance(found, Storage) else found)
        if (builder := BUILDERS.get(maker_of(value))) is None:
            return None
        if value.pairs or value.items:  # real loading would write into the tensor
            raise malformed("a tensor is changed after it is built")
        self._depth += 1
        try:
            if self._depth > MAX_WRAPPING:
                raise malformed(f"a tensor is wrapped more than the limit of {MAX_WRAPPING} times")
            if value.state is None or builder is _array:
                return builder(self, value)
            return self._with_state(builder, value)
        finally:
            self._depth -= 1

    def _with_state(self, builder: "_Builder", record: Record) -> Rebuilt | None:
        """Follow `Tensor.__setstate__`, which files from before torch 0.4 rely on."""
        state = record.state
        if type(state) is tuple and len(state) == 4:
            return _strided(self, Record(args=state))
        if type(state) is tuple and len(state) == 5:
            return self.rebuild(state[0])
        found = builder(self, record)
        return found and found._replace(attributes=state)

    def storage(self, value: Any) -> Storage:
        if type(value) is Persistent:
            if isinstance(found := self.context.referenced(value.id), Storage):
                return found
        elif maker_of(value) == FROM_BYTES:
            return self.context.embedded(*padded(value.args, 1))
        raise malformed("a tensor has no storage")

    def dense(self, value: Any, *dtypes: str) -> View:
        found = self.rebuild(value)
        if found is None or not isinstance(found.tensor, View) or found.parts:
            raise malformed("a part of a sparse, nested or quantized tensor is no plain tensor")
        if found.tensor.dtype not in BY_NAME:
            raise malformed(f"a part of a tensor has the dtype {found.tensor.dtype}")
        if dtypes and (found.tensor.cast or found.tensor.dtype not in dtypes):
            raise malformed(f"a tensor's indices are {found.tensor.dtype}, not {dtypes[0]}")
        return found.tensor

    def numbers(self, value: Any, dtype: str) -> View:
        """Describe a quantizer's parameter, which is a tensor, a number or a list of numbers."""
        if type(value) not in (list, int, float):
            return replace(self.dense(value), exact=True)
        if (id(value), dtype) not in self._numbers:
            values, shape = (value, (len(value),)) if type(value) is list else ([value], ())
            code = {"float64": "d", "float32": "f", "int64": "q"}[dtype]
            try:
                data = self.context.data(struct.pack(f"<{len(values)}{code}", *values))
            except (struct.error, OverflowError):
                raise malformed("a quantized tensor's parameters are not numbers") from None
            found = View(Storage(data, dtype), dtype, 0, shape, (1,) * len(shape), exact=True)
            self._numbers[id(value), dtype] = found
        return self._numbers[id(value), dtype]


_Builder: TypeAlias = Callable[[Rebuilder, Record], Rebuilt | None]


def _dtype(value: Any) -> str:
    if type(value) is not Global or value.module != "torch":
        raise malformed("a tensor has no dtype")
    return value.name


def _size(value: Any) -> Any:
    return padded(value.args, 1)[0] if maker_of(value) == "torch.Size" else value


def _viewed(r: Rebuilder, geometry: tuple[Any, ...], dtype: str | None, bits: Any) -> Rebuilt:
    storage = r.storage(geometry[0])
    dtype = dtype or storage.dtype
    if dtype not in BY_NAME or dtype.startswith("float6_"):  # torch has no such dtype
        return Rebuilt(Unstorable(dtype))
    found = view(storage, dtype, geometry[1], _size(geometry[2]), geometry[3])
    if bits is not None:
        flags = fields(bits)
        if unknown := flags.keys() - {"conj", "neg"}:
            raise malformed(f"a tensor has the unknown flag {quote(min(unknown))}")
        # torch sets a bit when its key is there, whatever the value.
        found.conjugate, found.negative = "conj" in flags, "neg" in flags
    return Rebuilt(found)


def _strided(r: Rebuilder, record: Record) -> Rebuilt:
    args = padded(record.args, 7)
    return _viewed(r, args, None, args[6])


def _typed(r: Rebuilder, record: Record) -> Rebuilt:
    args = padded(record.args, 8)
    return _viewed(r, args, _dtype(args[6]), args[7])


def _parameter(r: Rebuilder, record: Record) -> Rebuilt | None:
    data, _, _, state = padded(record.args, 4)
    found = r.rebuild(data) or Rebuilt(None, ((None, data),))
    return found if state is None else found._replace(attributes=(found.attributes, state))


def _subclass(r: Rebuilder, record: Record) -> Rebuilt:
    maker, _, args, state = padded(record.args, 4)
    found = r.rebuild(Record(maker, args if type(args) is tuple else ()))
    if found is None or found.tensor == Absent("wrapper"):  # its values are in its attributes
        return Rebuilt(Absent("wrapper"), ((None, state),), args)
    return found._replace(attributes=state)


def _moved(r: Rebuilder, record: Record) -> Rebuilt:
    """A tensor from a device with no storages, saved as a CPU tensor or an array."""
    data, dtype = padded(record.args, 2)
    found = r.rebuild(data)
    if found is None:
        raise malformed("a device tensor has no values")
    if not isinstance(tensor := found.tensor, View) or _dtype(dtype) == (
        tensor.cast or tensor.dtype
    ):
        return found
    if tensor.cast or tensor.dtype == "complex64":  # torch only widens a real dtype, and once
        raise malformed(f"a device tensor's values do not fit its dtype, {quote(dtype.name)}")
    if dtype.name not in BY_NAME or BY_NAME[dtype.name].packed:
        return Rebuilt(Unstorable(dtype.name))
    return Rebuilt(replace(r.dense(data), cast=dtype.name))


def _sparse(r: Rebuilder, record: Record) -> Rebuilt:
    layout, data = padded(record.args, 2)
    if maker_of(layout) == "torch.serialization._get_layout":
        (layout,) = padded(layout.args, 1)
    layout = (layout if type(layout) is str else name_of(layout)).removeprefix("torch.sparse_")
    if layout not in _LAYOUTS:
        raise malformed(f"a sparse tensor has the unknown layout {quote(layout)}")
    *indices, values, shape = padded(data, 3 if layout == "coo" else 4)
    if (found := r.rebuild(values)) and isinstance(found.tensor, Unstorable | Absent):
        return found
    views = tuple(r.dense(index, "int64", "int32") for index in indices)
    return Rebuilt(Sparse(layout, views, r.dense(values), checked_shape(_size(shape))))


def _quantized(r: Rebuilder, record: Record) -> Rebuilt:
    source, offset, shape, strides, quantizer = padded(record.args, 5)
    storage = r.storage(source)
    if storage.dtype not in QUANTIZED and storage.dtype not in PACKED_QUANTIZED:
        raise malformed(f"a quantized tensor has a storage of {storage.dtype}")
    dtype = QUANTIZED.get(storage.dtype, storage.dtype)
    integers = view(storage, dtype, offset, _size(shape), strides)
    if dtype in PACKED_QUANTIZED and (offset or not is_contiguous(integers)):
        return Rebuilt(Unstorable(f"a strided view of {dtype}"))
    scheme, scale, zero_point, axis = padded(quantizer, 4)
    floats = name_of(scheme) == "torch.per_channel_affine_float_qparams"
    parts = {
        "scale": r.numbers(scale, "float32" if floats else "float64"),
        "zero_point": r.numbers(zero_point, "float32" if floats else "int64"),
    }
    if name_of(scheme) != "torch.per_tensor_affine":
        if not is_count(axis) or any(
            (prod(part.shape),) != integers.shape[axis : axis + 1] for part in parts.values()
        ):
            raise malformed("a quantized tensor's scales do not fit its shape")
        parts["axis"] = r.numbers(axis, "int64")
    return Rebuilt(integers, tuple(parts.items()))


def _nested(r: Rebuilder, record: Record) -> Rebuilt:
    """Tensors of different shapes in one buffer: each becomes a tensor, named by its position."""
    buffer, *tables = padded(record.args, 4)
    base = r.dense(buffer)
    if base.offset or base.cast:
        raise malformed("a nested tensor's buffer is not a plain view of its whole storage")
    shapes, strides, offsets = (_rows(r.dense(table, "int64")) for table in tables)
    if not len(shapes) == len(strides) == len(offsets) or any(len(o) != 1 for o in offsets):
        raise malformed("a nested tensor's tables do not agree")
    pieces = [
        replace(
            view(base.storage, base.dtype, offset, shape, stride),
            conjugate=base.conjugate,
            negative=base.negative,
        )
        for shape, stride, (offset,) in zip(shapes, strides, offsets, strict=True)
    ]
    return Rebuilt(None, tuple((str(n), piece) for n, piece in enumerate(pieces)))


def _rows(table: View) -> list[tuple[int, ...]]:
    if not table.shape or not table.shape[0]:
        return []
    if table.shape[0] > MAX_NESTED:
        raise FormatError(
            f"a nested tensor holds {table.shape[0]} tensors and the limit is {MAX_NESTED}; "
            "save it padded, or as its values and offsets"
        )
    if not is_contiguous(table) or 0 in table.shape:
        raise malformed("a nested tensor's table is strided or empty")
    size = ELEMENT_BYTES[table.dtype]
    data = table.storage.data.read(table.offset * size, prod(table.shape) * size)
    order = ">" if table.storage.big_endian else "<"
    return list(struct.iter_unpack(f"{order}{prod(table.shape[1:])}q", data))


def _array(r: Rebuilder, record: Record) -> Rebuilt:
    if found := arrays.array(record, r.context):
        return Rebuilt(found)
    held = arrays.objects(record) if maker_of(record) == arrays.RECONSTRUCT else None
    return Rebuilt(None, ((None, held),))


def _jax_array(r: Rebuilder, record: Record) -> Rebuilt | None:
    maker, args, state = padded(record.args, 3)
    return r.rebuild(Record(maker, args if type(args) is tuple else (), state))


def _paddle_tensor(r: Rebuilder, record: Record) -> Rebuilt | None:
    """Paddle pickles a tensor inside another object as `tuple((name, array))`."""
    name, data, more = padded(padded(record.args, 1)[0], 3)
    return r.rebuild(data) if type(name) is str and more is None else None


def _meta(r: Rebuilder, record: Record) -> Rebuilt:
    return Rebuilt(Absent("meta"))


_OLD_TENSORS = ("Double", "Float", "Half", "Long", "Int", "Short", "Char", "Byte")
BUILDERS: dict[str, _Builder] = {
    "torch._utils._rebuild_tensor": _strided,
    "torch._utils._rebuild_tensor_v2": _strided,
    "torch._utils._rebuild_tensor_v3": _typed,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch.nn.parameter.Parameter": _parameter,
    "torch.autograd.variable.Variable": _parameter,
    "torch._tensor._rebuild_from_type": _subclass,
    "torch._tensor._rebuild_from_type_v2": _subclass,
    "torch._utils._rebuild_wrapper_subclass": lambda r, record: Rebuilt(Absent("wrapper")),
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _moved,
    "torch._utils._rebuild_device_tensor_from_numpy": _moved,
    "torch._utils._rebuild_xla_tensor": _moved,
    "torch._utils._rebuild_sparse_tensor": _sparse,
    "torch._utils._rebuild_sparse_csr_tensor": _sparse,
    "torch._utils._rebuild_qtensor": _quantized,
    "torch._utils._rebuild_nested_tensor": _nested,
    "torch._utils._rebuild_meta_tensor_no_storage": _meta,
    "torch.nn.parameter.UninitializedParameter": _meta,
    "torch.nn.parameter.UninitializedBuffer": _meta,
    **{f"torch{at}.{kind}Tensor": _parameter for kind in _OLD_TENSORS for at in ("", ".cuda")},
    FROM_BYTES: lambda r, record: Rebuilt(whole(r.storage(record))),
    arrays.RECONSTRUCT: _array,
    arrays.FROM_BUFFER: _array,
    "jax._src.array._reconstruct_array": _jax_array,
    "builtins.tuple": _paddle_tensor,
}

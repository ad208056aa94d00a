"""The one table of dtypes, from which every framework adapter derives its own."""

from math import prod

from msgspec import Struct

from inert.errors import TensorError

Shape = tuple[int, ...]


class DType(Struct, frozen=True):
    """One dtype of the format.

    Inside inert, values travel in a *carrier*: a numpy array of the dtype itself where numpy
    has it, and otherwise of unsigned integers that hold the same bytes.
    """

    code: str  # as the header spells it
    bits: int
    name: str  # as torch spells it; the other frameworks agree, except on packed dtypes
    carrier: str

    @property
    def packed(self) -> bool:
        return self.bits < 8

    @property
    def floating(self) -> bool:
        return "float" in self.name


# In rising rank. Files are written by falling rank, which keeps every tensor aligned.
DTYPES = {
    dtype.code: dtype
    for dtype in (
        DType("BOOL", 8, "bool", "?"),
        DType("F4", 4, "float4_e2m1fn_x2", "u1"),
        DType("F6_E2M3", 6, "float6_e2m3_packed", "u1"),
        DType("F6_E3M2", 6, "float6_e3m2_packed", "u1"),
        DType("U8", 8, "uint8", "u1"),
        DType("I8", 8, "int8", "i1"),
        DType("F8_E5M2", 8, "float8_e5m2", "u1"),
        DType("F8_E4M3", 8, "float8_e4m3fn", "u1"),
        DType("F8_E8M0", 8, "float8_e8m0fnu", "u1"),
        DType("F8_E4M3FNUZ", 8, "float8_e4m3fnuz", "u1"),
        DType("F8_E5M2FNUZ", 8, "float8_e5m2fnuz", "u1"),
        DType("I16", 16, "int16", "<i2"),
        DType("U16", 16, "uint16", "<u2"),
        DType("F16", 16, "float16", "<f2"),
        DType("BF16", 16, "bfloat16", "<u2"),
        DType("I32", 32, "int32", "<i4"),
        DType("U32", 32, "uint32", "<u4"),
        DType("F32", 32, "float32", "<f4"),
        DType("C64", 64, "complex64", "<c8"),
        DType("F64", 64, "float64", "<f8"),
        DType("I64", 64, "int64", "<i8"),
        DType("U64", 64, "uint64", "<u8"),
    )
}
BY_NAME = {dtype.name: dtype for dtype in DTYPES.values()}
BITS = {code: dtype.bits for code, dtype in DTYPES.items()}
PACKED = frozenset(code for code, dtype in DTYPES.items() if dtype.packed)
RANK = {code: rank for rank, code in enumerate(DTYPES)}


def byte_size(dtype: str, shape: Shape) -> int:
    """Count the bytes of a tensor, refusing a packed one that ends inside a byte."""
    size, rest = divmod(prod(shape) * BITS[dtype], 8)
    if rest:
        raise TensorError(f"{prod(shape)} {dtype} values do not fill a whole number of bytes")
    return size


def carrier_shape(dtype: str, shape: Shape) -> Shape:
    """Turn a header's shape, which counts values, into its carrier's, which counts pairs of F4."""
    if dtype not in PACKED:
        return shape
    if dtype != "F4":
        raise TensorError(f"no framework has the packed dtype {dtype}")
    if not shape or shape[-1] % 2:
        raise TensorError(f"F4 values come in pairs, but the shape {list(shape)} has odd rows")
    return (*shape[:-1], shape[-1] // 2)


def header_shape(dtype: str, shape: Shape) -> Shape:
    """Undo `carrier_shape`."""
    if dtype != "F4":
        return shape
    if not shape:
        raise TensorError("a pair of F4 values needs at least one dimension; use reshape(1)")
    return (*shape[:-1], shape[-1] * 2)

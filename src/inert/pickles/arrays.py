"""Recognise the records that numpy, and what is built on it, pickles an array as."""

import re
from math import prod
from typing import Any

from inert.format.dtypes import BY_NAME
from inert.pickles.context import Context
from inert.pickles.data import Global, Record, as_bytes, maker_of, name_of, padded
from inert.pickles.views import (
    ELEMENT_BYTES,
    Storage,
    Unstorable,
    View,
    checked_shape,
    counts,
    malformed,
    row_major,
)

RECONSTRUCT = "numpy._core.multiarray._reconstruct"
FROM_BUFFER = "numpy._core.numeric._frombuffer"  # protocol 5
SCALAR = "numpy._core.multiarray.scalar"
_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_MAX_LABEL_BYTES = 1024
_NUMERIC = re.compile(r"([<>|=]?)([biufc])(\d{1,2})")


def array(record: Record, context: Context) -> View | Unstorable | None:
    """Describe a pickled array. None stands for one that holds no numbers, such as text."""
    if maker_of(record) == FROM_BUFFER:
        string, dtype, shape, order, axes = padded(record.args, 5)
        fortran = order == "F"
    else:
        shape, dtype, fortran, string = _state(record)
        axes = None
    descr = _descr(dtype)
    if element(descr) is None:
        return None
    found = laid_out(context.data(string), descr, shape, fortran=bool(fortran))
    if axes is None or not isinstance(found, View):
        return found
    if sorted(axes := counts(axes, "axis order")) != list(range(len(found.shape))):
        raise malformed("an array's axis order does not fit its shape")
    found.shape, found.strides = (tuple(x[a] for a in axes) for x in (found.shape, found.strides))
    return found


def objects(record: Record) -> Any:
    """Give what an array of objects holds: the one object if it has no dimensions, else a list."""
    shape, _, _, held = _state(record)
    return held[0] if type(held) is list and len(held) == 1 and not shape else held


def label(record: Record) -> str | int | None:
    """Give a pickled scalar that can name a tensor: text, or a whole number."""
    dtype, string = padded(record.args, 2)
    descr, raw = _descr(dtype) or "", as_bytes(string)
    if type(raw) is not bytes or len(raw) > _MAX_LABEL_BYTES:
        return None
    big, kind = descr[:1] == ">", descr[1:2]
    if kind == "U":
        return raw.decode("utf-32-be" if big else "utf-32-le", "backslashreplace").rstrip("\0")
    if kind in ("i", "u"):
        return int.from_bytes(raw, "big" if big else "little", signed=kind == "i")
    return None


def element(descr: Any) -> tuple[str, bool] | None:
    """Turn a type such as ">f4" into a dtype's name and whether it is big-endian."""
    if type(descr) is not str or len(descr) > 32:
        return None
    if descr[1:] in BY_NAME and not BY_NAME[descr[1:]].packed:
        return descr[1:], descr[0] == ">"
    if found := _NUMERIC.fullmatch(descr):
        order, kind, size = found.groups()
        return ("bool" if kind == "b" else f"{_KINDS[kind]}{int(size) * 8}"), order == ">"
    return (descr[1:], False) if descr[1:].startswith(("float", "int", "uint")) else None


def laid_out(data: Any, descr: Any, shape: Any, *, fortran: bool) -> View | Unstorable | None:
    """Describe the array that fills `data`."""
    if (found := element(descr)) is None:
        return None
    dtype, big_endian = found
    if dtype not in BY_NAME or BY_NAME[dtype].packed:
        return Unstorable(dtype)
    shape = checked_shape(shape)
    if (size := prod(shape) * ELEMENT_BYTES[dtype]) != data.size:
        raise malformed(f"an array of shape {list(shape)} needs {size} bytes and has {data.size}")
    strides = row_major(shape[::-1])[::-1] if fortran else row_major(shape)
    return View(Storage(data, dtype, big_endian), dtype, 0, shape, strides)


def _state(record: Record) -> tuple[Any, ...]:
    if type(record.state) is not tuple or len(record.state) not in (4, 5):
        raise malformed("an array has no shape and values")
    return record.state[-4:]  # after a version number, which the oldest lack


def _descr(dtype: Any) -> str | None:
    if maker_of(dtype) != "numpy.dtype":
        return None
    (code,), (_, order) = padded(dtype.args, 1), padded(dtype.state, 2)
    if type(code) is Global and name_of(code).startswith(("ml_dtypes.", "jax")):
        code = code.name
    return f"{order}{code}" if type(code) is str and order in ("<", ">", "|", "=") else None

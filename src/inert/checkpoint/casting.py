"""Cast among the four ordinary float dtypes, chunk by chunk, rounding as torch does."""

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import partial
from math import prod
from typing import Any

import numpy as np

from inert.errors import TensorError, UsageError, listing, quote
from inert.format.dtypes import BITS, BY_NAME, DTYPES, byte_size
from inert.format.tensors import Buffer, LazyTensor
from inert.frameworks.base import CARRIERS, Array, QuickCast
from inert.frameworks.numpy import numpy_dtype

CASTABLE = ("F16", "BF16", "F32", "F64")
_SPELLINGS = {"fp16": "F16", "half": "F16", "fp32": "F32", "fp64": "F64", "double": "F64"}
# The bits of infinity, which are also the exponent's, for the dtypes that a value can overflow.
_INFINITY = {"F16": 0x7C00, "BF16": 0x7F80, "F32": 0x7F80_0000}


def cast_dtype(dtype: Any) -> str:
    """Read a dtype given as a code, a name or any framework's object."""
    text = getattr(dtype, "__name__", None) or getattr(dtype, "name", None) or str(dtype)
    name = text.rpartition(".")[2].lower()
    code = BY_NAME[name].code if name in BY_NAME else _SPELLINGS.get(name, name.upper())
    if code not in CASTABLE:
        raise UsageError(f"cannot cast to {dtype!r}; choose one of {', '.join(CASTABLE)}")
    return code


def plan_casts(
    dtypes: Mapping[str, str], dtype: Any, keep: str | Iterable[str] | None, option: str = "keep="
) -> dict[str, str]:
    """Choose the tensors to cast, given each one's dtype. `option` is how the user says `keep`."""
    target = cast_dtype(dtype)
    narrow = [name for name, code in dtypes.items() if DTYPES[code].floating and BITS[code] <= 8]
    globs = [keep] if isinstance(keep, str) else list(keep or ())
    kept = {name for name in dtypes if any(name == g or fnmatchcase(name, g) for g in globs)}
    if narrow and (keep is None or (globs and not kept)):
        raise TensorError(
            f"the checkpoint has 8-bit or 4-bit floats ({listing(narrow, 3)}), whose scales a "
            f"cast would spoil; name the tensors that stay as they are with {option}, "
            "for example '*scale*'" + (f" ({listing(globs)} matches none)" if globs else "")
        )
    return {
        name: target
        for name, code in dtypes.items()
        if code in CASTABLE and code != target and name not in kept
    }


def cast_lazy(
    tensors: Mapping[str, LazyTensor],
    dtype: Any,
    keep: str | Iterable[str] | None = None,
    keep_option: str = "keep=",
) -> dict[str, LazyTensor]:
    """Cast tensors on their way to a sink."""
    result = dict(tensors)
    dtypes = {name: tensor.dtype for name, tensor in tensors.items()}
    for name, target in plan_casts(dtypes, dtype, keep, keep_option).items():
        tensor, cure = tensors[name], f"leave it as it is with {keep_option}"
        chunks = partial(cast_chunks, tensor, target, f"tensor {quote(name)}", cure)
        result[name] = LazyTensor(target, tensor.shape, byte_size(target, tensor.shape), chunks)
    return result


def cast_chunks(tensor: LazyTensor, dtype: str, where: str, cure: str) -> Iterator[Array]:
    for chunk in tensor.chunks():
        out = np.empty(chunk.nbytes * 8 // BITS[tensor.dtype], CARRIERS[dtype])
        _cast(None, out, dtype, chunk, tensor.dtype, where, cure)
        yield out


def cast_into(
    out: Buffer,
    tensor: LazyTensor,
    dtype: str,
    quick: QuickCast | None,
    where: str,
    cure: str = "leave it as it is with keep=",
) -> None:
    """Fill contiguous memory with a tensor's values as `dtype`."""
    values = np.ndarray(prod(tensor.shape), CARRIERS[dtype], out)
    for chunk in tensor.chunks():
        count = chunk.nbytes * 8 // BITS[tensor.dtype]
        _cast(quick, values[:count], dtype, chunk, tensor.dtype, where, cure)
        values = values[count:]


def _cast(
    quick: QuickCast | None,
    out: Array,
    dtype: str,
    chunk: Buffer,
    source: str,
    where: str,
    cure: str,
) -> None:
    values = np.frombuffer(chunk, CARRIERS[source]).view(numpy_dtype(source))
    with np.errstate(all="ignore"):
        if quick is not None:
            quick(out, dtype, values.view(CARRIERS[source]), source)
        else:  # torch reaches the 16-bit floats by way of F32, and so may round twice
            via = values.astype(np.float32, copy=False) if BITS[dtype] == 16 else values
            np.copyto(out.view(numpy_dtype(dtype)), via, casting="unsafe")
        if dtype not in _INFINITY or BITS[dtype] > BITS[source]:
            return
        exponents = out.view(f"<u{out.itemsize}") & _INFINITY[dtype]
        if exponents.max(initial=0) < _INFINITY[dtype]:
            return
        lost = values[(exponents == _INFINITY[dtype]) & np.isfinite(values)]
    if lost.size:
        raise TensorError(f"{where} holds {float(lost[0]):g}, which overflows {dtype}; {cure}")

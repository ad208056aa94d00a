"""Check what a user hands over for saving, before the destination is touched."""

from collections.abc import Mapping
from operator import index
from typing import Any, cast

from inert.errors import TensorError, UsageError, also, quote
from inert.format.checksums import without_digests
from inert.format.dtypes import DTYPES, byte_size
from inert.format.entry import MAX_RANK, METADATA_KEY
from inert.format.tensors import LazyTensor, RawTensor, flat
from inert.frameworks import registry


def lazy_tensors(tensors: Mapping[str, Any]) -> dict[str, LazyTensor]:
    if not isinstance(tensors, Mapping):
        raise UsageError(f"expected a dict of names to tensors, got {type(tensors).__name__}")
    if hasattr(type(tensors), "lazy"):  # an open checkpoint streams, whatever its size and dtypes
        tensors = cast(Any, tensors).lazy()
    return {tensor_name(name): lazy_tensor(name, tensor) for name, tensor in tensors.items()}


def tensor_name(name: str) -> str:
    if name == METADATA_KEY:
        raise TensorError(
            f"cannot save a tensor named {name!r}, which the format reserves; rename it"
        )
    return name if type(name) is str and name.isascii() else _text(name, "a tensor's name")


def lazy_tensor(name: str, tensor: Any) -> LazyTensor:
    kind: type = type(tensor)
    try:
        if kind is LazyTensor:
            lazy: LazyTensor = tensor
        else:
            lazy = _from_raw(tensor) if kind is RawTensor else registry.of_type(kind).export(tensor)
        if len(lazy.shape) > MAX_RANK:
            raise TensorError(f"it has {len(lazy.shape)} dimensions and the limit is {MAX_RANK}")
    except TensorError as error:
        raise TensorError(f"cannot save tensor {quote(name)}: {error}") from None
    return lazy


def clean_metadata(metadata: Mapping[str, str] | None) -> dict[str, str] | None:
    """Copy metadata, less the checksums of whichever file it came from."""
    if metadata is None:
        return None
    if not isinstance(metadata, Mapping):
        raise also(TypeError, f"metadata must be a dict of text, not {type(metadata).__name__}")
    return without_digests(
        {
            _text(key, "a metadata key"): _text(value, f"the value of metadata key {quote(key)}")
            for key, value in metadata.items()
        }
    )


def _text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise also(TypeError, f"{what} must be text, not {quote(value)}; use str() on it")
    try:
        return str.encode(value).decode()  # also turns a subclass into a plain str
    except UnicodeError:
        raise UsageError(f"{what}, {quote(value)}, is not valid Unicode; rename it") from None


def _from_raw(raw: RawTensor) -> LazyTensor:
    if raw.dtype not in DTYPES:
        raise TensorError(f"its dtype {quote(raw.dtype)} is none of {', '.join(DTYPES)}")
    shape, data = tuple(map(index, raw.shape)), memoryview(raw.data)
    if not all(0 <= size < 2**64 for size in shape):
        raise TensorError(f"its shape {list(shape)} is not possible")
    size = byte_size(raw.dtype, shape)
    if size != data.nbytes:
        raise TensorError(f"{raw.dtype} {list(shape)} needs {size} bytes, got {data.nbytes}")
    content = flat(data) if size and data.c_contiguous else memoryview(data.tobytes())
    return LazyTensor(raw.dtype, shape, size, content)

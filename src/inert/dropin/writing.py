"""`TensorSpec`, `serialize`, and the saving that every framework's module shares."""

import os
from collections.abc import Mapping, Sequence
from operator import index
from typing import Any

from inert.errors import SafetensorError, TensorError, also, quote
from inert.format.dtypes import BY_NAME, header_shape
from inert.format.tensors import RawTensor
from inert.storage.local.atomic import local_sink
from inert.writer.encoding import EncodedFile
from inert.writer.inputs import clean_metadata, lazy_tensors

Metadata = Mapping[str, str] | None


class TensorSpec:
    """A tensor given by its address. The caller keeps that memory alive until it is saved."""

    __slots__ = ("data_len", "data_ptr", "dtype", "shape")

    def __init__(self, *, dtype: str, shape: Sequence[int], data_ptr: int, data_len: int) -> None:
        if dtype not in BY_NAME:
            raise TensorError(f"Unknown dtype {dtype!r}; use one of {', '.join(BY_NAME)}")
        self.dtype = BY_NAME[dtype].code
        self.shape = list(header_shape(self.dtype, tuple(map(index, shape))))
        self.data_ptr = index(data_ptr)
        self.data_len = index(data_len)
        if self.data_len < 0 or self.data_ptr < min(1, self.data_len):
            raise TensorError(f"there are no {data_len} bytes at address {data_ptr}")

    def __repr__(self) -> str:
        return (
            f"TensorSpec(dtype={self.dtype!r}, shape={self.shape}, "
            f"data_ptr={self.data_ptr}, data_len={self.data_len})"
        )


def serialize(tensor_dict: Mapping[str, TensorSpec], metadata: Metadata = None) -> bytes:
    """Give the content of a file that holds these tensors."""
    return save_bytes(_raw_tensors(tensor_dict), metadata)


def serialize_file(
    tensor_dict: Mapping[str, TensorSpec],
    filename: str | os.PathLike[str],
    metadata: Metadata = None,
) -> None:
    """Save these tensors to a file."""
    save_path(_raw_tensors(tensor_dict), filename, metadata)


def save_bytes(tensors: Mapping[str, Any], metadata: Metadata) -> bytes:
    return EncodedFile(lazy_tensors(tensors), clean_metadata(metadata)).to_bytes()


def save_path(
    tensors: Mapping[str, Any], filename: str | os.PathLike[str], metadata: Metadata
) -> None:
    file = EncodedFile(lazy_tensors(tensors), clean_metadata(metadata))
    path = os.fsdecode(filename)
    try:
        with local_sink(path, durable=False) as sink:
            file.write(sink)
    except OSError as error:  # the reference raises its own error for a failed write
        if isinstance(error, SafetensorError):
            raise
        raise also(type(error), error.errno, error.strerror, path) from None


def _raw_tensors(specs: Mapping[str, TensorSpec]) -> dict[str, RawTensor]:
    from inert.storage.memory import borrow  # imports numpy, which `install()` should not

    tensors = {}
    for name, spec in specs.items():
        if not isinstance(spec, TensorSpec):
            raise also(TypeError, f"{quote(name)} is of type {type(spec).__name__}, not TensorSpec")
        data = borrow(spec.data_ptr, spec.data_len) if spec.data_len else b""
        tensors[name] = RawTensor(spec.dtype, tuple(spec.shape), data)
    return tensors

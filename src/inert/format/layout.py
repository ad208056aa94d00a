"""Place tensors in a file and encode its header, byte for byte as the reference does."""

from collections.abc import Mapping

import msgspec

from inert.errors import TensorError
from inert.format.dtypes import RANK
from inert.format.entry import MAX_HEADER_BYTES, METADATA_KEY, Entry
from inert.format.header import LENGTH_BYTES
from inert.format.tensors import LazyTensor

ALIGNMENT = 8  # the widest dtype


def in_file_order(tensors: Mapping[str, LazyTensor]) -> dict[str, LazyTensor]:
    """Order tensors by falling rank, then by name, so that each starts aligned."""
    names = sorted(tensors)
    names.sort(key=lambda name: RANK[tensors[name].dtype], reverse=True)
    return {name: tensors[name] for name in names}


def encode_header(
    tensors: Mapping[str, LazyTensor], metadata: Mapping[str, str] | None, room: int = 0
) -> bytes:
    """Encode all that precedes the data of `tensors`, padded to at least `room` bytes."""
    document: dict[str, object] = {}
    if metadata is not None:
        document[METADATA_KEY] = dict(sorted(metadata.items()))
    end = 0
    for name, tensor in tensors.items():
        begin = end
        end += tensor.nbytes
        document[name] = Entry(tensor.dtype, tensor.shape, (begin, end))
    text = msgspec.json.encode(document)
    length = max(len(text) + -len(text) % ALIGNMENT, room - LENGTH_BYTES)
    if length > MAX_HEADER_BYTES:
        raise TensorError(
            f"the header would take {length} bytes and the limit is {MAX_HEADER_BYTES}; "
            "save in shards, or with less metadata"
        )
    return length.to_bytes(LENGTH_BYTES, "little") + text.ljust(length)

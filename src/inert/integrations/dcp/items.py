"""What the ranks' write items add up to, and how one of them is written."""

from collections import Counter
from collections.abc import Iterable
from math import prod
from typing import Any

import torch

from inert.errors import TensorError, quote
from inert.format.boxes import Box, box_at, byte_box, fits
from inert.format.dtypes import byte_size, header_shape
from inert.format.tensors import LazyTensor, flat
from inert.storage.local.shared import RangeWriter
from inert.writer.inputs import lazy_tensor, tensor_name

_LONG_RUN = 1 << 20


def whole_tensors(items: Iterable[Any]) -> dict[str, LazyTensor]:
    """Describe, sorted by name and without values, the tensors that `items` are parts of."""
    wholes: dict[str, tuple[Any, tuple[int, ...]]] = {}
    counts = Counter[str]()
    for item in items:
        name, data = item.index.fqn, item.tensor_data
        whole = (data.properties.dtype, tuple(data.size))
        if wholes.setdefault(name, whole) != whole or not fits(_box(item), whole[1]):
            raise TensorError(
                f"cannot save tensor {quote(name)}: the ranks disagree on its dtype or shape; "
                "make it a DTensor, or give each rank's own tensor a name of its own"
            )
        counts[name] += prod(data.chunk.sizes)
    return {tensor_name(name): _whole(name, *wholes[name], counts[name]) for name in sorted(wholes)}


def write_item(writer: RangeWriter, offset: int, item: Any, tensor: Any) -> int:
    """Write a rank's part of the tensor that starts at `offset`, and count its bytes."""
    name, data = item.index.fqn, item.tensor_data
    part, dtype = lazy_tensor(name, tensor), data.properties.dtype
    if (tensor.dtype, tuple(tensor.shape)) != (dtype, tuple(data.chunk.sizes)):
        raise TensorError(
            f"cannot save tensor {quote(name)}: the plan says {dtype} {list(data.chunk.sizes)} "
            f"but the planner gave {tensor.dtype} {list(tensor.shape)}; change both or neither"
        )
    place = byte_box(tuple(data.size), _box(item), dtype.itemsize)
    run, starts = place.run, place.starts()
    write = writer.write_long if run >= _LONG_RUN else writer.write
    at = left = 0  # a run may span chunks
    for chunk in part.chunks():
        view = flat(chunk)
        while view:
            if not left:
                at, left = offset + next(starts), run
            piece, view = view[:left], view[left:]
            write(at, piece)
            at, left = at + len(piece), left - len(piece)
    return part.nbytes


def _box(item: Any) -> Box:
    return box_at(item.tensor_data.chunk.offsets, item.tensor_data.chunk.sizes)


def _whole(name: str, dtype: Any, shape: tuple[int, ...], count: int) -> LazyTensor:
    code = lazy_tensor(name, torch.empty(0, dtype=dtype, device="cpu")).dtype  # or save's refusal
    try:
        if count != prod(shape):
            raise TensorError(
                f"it has {prod(shape)} values and the ranks hold {count}; "
                "save with a process group of all the ranks that share it"
            )
        shape = header_shape(code, shape)
    except TensorError as error:
        raise TensorError(f"cannot save tensor {quote(name)}: {error}") from None
    return LazyTensor(code, shape, byte_size(code, shape), None)

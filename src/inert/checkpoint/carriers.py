"""Bring a file's tensors into memory: aligned, writable and independent, whether mapped or read."""

from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np

from inert.checkpoint.file import TensorFile
from inert.errors import TensorError
from inert.format.dtypes import PACKED, Shape, carrier_shape
from inert.format.entry import Entry
from inert.frameworks.base import CARRIERS, Array
from inert.storage import memory
from inert.storage.parallel import Task

# Below this, reading beats making a mapping, of which a process only gets about 65,000.
_WORTH_A_MAPPING = 2 << 20
_WORTH_A_PREFETCH = 8 << 20
_NOTHING = np.empty(0)  # holds a place in a list


def shape_of(entry: Entry) -> Shape:
    return carrier_shape(entry.dtype, entry.shape) if entry.dtype in PACKED else entry.shape


def allocate(entries: Sequence[Entry], dtypes: Sequence[str] | None = None) -> list[Array]:
    """Make an empty carrier for each entry, of the entry's dtype or of the one in `dtypes`."""
    arrays: list[Array] = []
    large, empty, small = {}, np.empty, memory.LARGE
    for entry in entries:
        dtype = dtypes[len(arrays)] if dtypes else entry.dtype
        begin, end = entry.data_offsets
        if end - begin < small:
            arrays.append(empty(entry.shape if dtype != "F4" else shape_of(entry), CARRIERS[dtype]))
        else:
            size = (end - begin) // CARRIERS[entry.dtype].itemsize * CARRIERS[dtype].itemsize
            large[len(arrays)] = (shape_of(entry), CARRIERS[dtype], size)
            arrays.append(_NOTHING)
    if large:
        rooms = memory.allocate([size for _, _, size in large.values()])
        for (position, (shape, carrier, _)), room in zip(large.items(), rooms, strict=True):
            arrays[position] = np.ndarray(shape, carrier, room)
    return arrays


def plan_owned(file: TensorFile, entries: Sequence[Entry]) -> tuple[list[Array], list[Task]]:
    """Allocate carriers, and plan the reads that fill them."""
    arrays, start = allocate(entries), file.start
    offsets = [start + entry.data_offsets[0] for entry in entries]
    return arrays, file.source.plan(zip(offsets, arrays, strict=True))


def plan_mapped(
    file: TensorFile, dtypes: set[str], *, insist: bool
) -> tuple[list[Array], list[Task]]:
    """View every tensor in a new mapping, and plan reads for those that cannot be viewed."""
    entries, start = list(file.entries.values()), file.start
    mapping = file.source.map(0, file.source.size, insist=insist)
    if mapping is None:
        return plan_owned(file, entries)
    size, ndarray = file.source.size, np.ndarray
    prefetch: list[Task] = [partial(file.source.prefetch, mapping, 0, size)]
    if size < _WORTH_A_PREFETCH:
        prefetch.clear()
    if len(dtypes) == 1 and "F4" not in dtypes:  # the usual model: all aligned, or none
        carrier, data = CARRIERS[entries[0].dtype], mapping[start:]
        if start % carrier.itemsize:
            return plan_owned(file, entries)
        return [ndarray(e.shape, carrier, data, e.data_offsets[0]) for e in entries], prefetch
    arrays: list[Array] = []
    misaligned = []
    for entry in entries:
        carrier, offset = CARRIERS[entry.dtype], start + entry.data_offsets[0]
        if offset % carrier.itemsize:
            misaligned.append(len(arrays))
            arrays.append(_NOTHING)
        else:
            arrays.append(ndarray(shape_of(entry), carrier, mapping, offset))
    copies, reads = plan_owned(file, [entries[position] for position in misaligned])
    for position, copy in zip(misaligned, copies, strict=True):
        arrays[position] = copy
    return arrays, prefetch + reads


def read(file: TensorFile, entry: Entry, first: int, shape: Shape) -> Array:
    """Read a tensor's consecutive values, from the one at `first`, into memory of their own."""
    carrier = CARRIERS[entry.dtype]
    offset = file.start + entry.data_offsets[0] + first * carrier.itemsize
    if (size := prod(shape) * carrier.itemsize) > memory.LARGE:
        array = memory.empty(shape, carrier, size)
        file.source.fill([(offset, array)])
        return array
    array = np.empty(shape, carrier)
    if size:
        file.source.read_run(offset, [array], size)
    return array


def view(file: TensorFile, entry: Entry, first: int, shape: Shape, insist: bool) -> Array:
    """Give consecutive values in a mapping of their own, where that beats reading them."""
    carrier = CARRIERS[entry.dtype]
    offset = file.start + entry.data_offsets[0] + first * carrier.itemsize
    size = prod(shape) * carrier.itemsize
    worth_mapping = size >= _WORTH_A_MAPPING and not offset % carrier.itemsize
    if worth_mapping and (mapping := file.source.map(offset, size, insist=insist)) is not None:
        return np.ndarray(shape, carrier, mapping)
    return read(file, entry, first, shape)


def view_whole(file: TensorFile, name: str, insist: bool) -> Array:
    """View one tensor. Only the first read of a name may use the file's shared mapping."""
    entry = file.entries[name]
    begin, end = entry.data_offsets
    offset, size, carrier = file.start + begin, end - begin, CARRIERS[entry.dtype]
    shape = shape_of(entry)
    if size and not offset % carrier.itemsize:
        mapping = file.mapping
        if mapping is None:
            mapping = file.mapping = file.source.map(0, file.source.size, insist=insist)
        claim = object()
        if mapping is not None and file.viewed.setdefault(name, claim) is claim:
            if size >= _WORTH_A_PREFETCH:
                file.source.prefetch(mapping, offset, size)
            return np.ndarray(shape, carrier, mapping, offset)
    return view(file, entry, 0, shape, insist)


def blank(entry: Entry) -> Array:
    """Stand in for values that nobody will look at, at no cost in memory."""
    shape = shape_of(entry)
    return np.ndarray(shape, CARRIERS[entry.dtype], bytearray(8), strides=(0,) * len(shape))


def require_shape(file: TensorFile, name: str) -> None:
    """Refuse by name a tensor whose shape no array can have."""
    entry = file.entries[name]
    try:
        blank(entry)
    except ValueError as error:
        raise TensorError(
            f"{file.where(name)} cannot be an array: {error}; read it with raw()"
        ) from None

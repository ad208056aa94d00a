"""Show a box inside a tensor as a file that holds only that box.

Whatever loads or fills from files then does so from parts of tensors too, reading only those.
"""

import copy
from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from inert.checkpoint import carriers, slicing
from inert.checkpoint.file import TensorFile
from inert.format.boxes import Box, ByteBox, byte_box
from inert.format.dtypes import header_shape
from inert.format.entry import Entry
from inert.format.tensors import Buffer, flat
from inert.frameworks.base import CARRIERS
from inert.storage.source import Source


def window(file: TensorFile, name: str, box: Box, *, peek: bool = True) -> TensorFile:
    """`box` counts in the tensor's carrier. Only a box that is the whole tensor has a checksum.

    `peek` lets scattered bytes be copied out of a mapping.
    """
    carriers.require_shape(file, name)
    entry = file.entries[name]
    shape, sizes = carriers.shape_of(entry), tuple(map(len, box))
    if sizes == shape:
        return file
    place = byte_box(shape, box, CARRIERS[entry.dtype].itemsize)
    part = copy.copy(file)
    part.digests = None
    part.entries = {name: Entry(entry.dtype, header_shape(entry.dtype, sizes), (0, place.size))}
    part.start += entry.data_offsets[0]
    if place.size == place.run:
        part.start += place.first
    else:
        part.source, part.start = _Gathered(file.source, part.start, place, peek=peek), 0
    return part


class _Gathered(Source):
    """The scattered bytes of a box, as if they lay side by side."""

    def __init__(self, source: Source, offset: int, place: ByteBox, *, peek: bool) -> None:
        self.name, self.size, self.workers = source.name, place.size, source.workers
        self._source, self._offset, self._place, self._peek = source, offset, place, peek
        # A read may have to cross the holes, and should still be of the usual size.
        self.run_bytes = max(1, source.run_bytes * place.run // place.strides[-2])

    def read_run(self, offset: int, buffers: list[Buffer], size: int) -> None:
        place, source = self._place, self._source
        view = source.peek() if self._peek else None
        for buffer in buffers:
            rest = np.frombuffer(flat(buffer), np.uint8)
            for box in _cover(place.box, offset, offset + buffer.nbytes):
                sizes = tuple(map(len, box))
                out, rest = rest[: prod(sizes)].reshape(sizes), rest[prod(sizes) :]
                if view is None:
                    slicing.gather(source, self._offset, list(place.strides), [*box], out, 1)
                else:
                    start = self._offset + place._replace(box=box).first
                    out[...] = np.ndarray(sizes, np.uint8, view, start, place.strides)
            offset += buffer.nbytes
        if view is not None:
            source.require_unchanged()


def _cover(box: Box, start: int, stop: int) -> Iterator[Sequence[range]]:
    """Cut the values `start:stop` of a box, counted in row-major order, into a few boxes."""
    while start < stop:
        outer, rest = list[range](), start
        for axis, pick in enumerate(box):
            inner = box[axis + 1 :]
            row = prod(map(len, inner))
            at, rest = divmod(rest, row)
            if not rest and row <= stop - start:
                rows = pick[at : at + (stop - start) // row]
                yield [*outer, rows, *inner]
                start += len(rows) * row
                break
            outer.append(pick[at : at + 1])

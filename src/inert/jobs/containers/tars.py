"""The tar archive that torch wrote before 0.1.10.

`storages` is a count, then a pickled key and raw values for each storage, then a pickled list of
views. `tensors` is a count, then a pickled key and raw geometry for each. `pickle` is the object.
"""

import struct
import tarfile
from collections.abc import Iterator
from typing import IO, Any

from inert.errors import quote
from inert.format.entry import MAX_RANK
from inert.jobs.containers.parts import Region, damaged, file_of
from inert.pickles.data import Pickle
from inert.pickles.machine import interpret
from inert.pickles.views import ELEMENT_BYTES, storage_dtype
from inert.storage.source import Source


def is_tar(head: bytes) -> bool:
    """Tell by the first header's checksum, as torch does: old archives have no magic number."""
    try:
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def members(source: Source) -> Iterator[tuple[str, Source]]:
    """Yield every file of the archive, duplicates too."""
    try:
        with tarfile.open(fileobj=file_of(source), mode="r:") as archive:
            for member in archive:
                if member.isdir() and not member.size:
                    continue
                if not member.isreg() or member.issparse():
                    raise damaged(f"the tar member {quote(member.name)} is not a plain file")
                yield member.name, Region(source, member.offset_data, member.size)
    except (tarfile.TarError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        raise damaged(f"the tar archive cannot be read ({quote(error)})") from None


def table(name: str, source: Source) -> Iterator[tuple[Pickle, Any]]:
    """Yield each pickle of `storages` or `tensors`, then again with the raw data that follows it.

    The raw data is a storage's values, or a tensor's offset, shape and strides. It is None the
    first time, so that a pickle is seen even where its data turns out to be damaged.
    """
    file = file_of(source)
    yield (count := interpret(file, source.size)), None
    if type(count.value) is not int:
        raise damaged(f"the tar member {name!r} does not start with a count")
    for _ in range(count.value):
        yield (entry := interpret(file, source.size)), None
        if type(entry.value) is not tuple or len(entry.value) != 3:
            raise damaged(f"the tar member {name!r} has a malformed entry")
        if name == "tensors":
            yield entry, _geometry(file)
            continue
        size = _integers(file, 1)[0] * ELEMENT_BYTES[storage_dtype(entry.value[2])]
        yield entry, Region(source, file.tell(), size)
        file.seek(size, 1)
    if name == "storages":
        yield interpret(file, source.size), None


def _geometry(file: IO[bytes]) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    rank = _integers(file, 1)[0] & 0xFFFFFFFF  # the other four bytes are padding
    if rank > MAX_RANK:
        raise damaged(f"a tensor has {rank} dimensions and the limit is {MAX_RANK}")
    shape, strides = _integers(file, rank), _integers(file, rank)
    return _integers(file, 1)[0], shape, strides


def _integers(file: IO[bytes], count: int) -> tuple[int, ...]:
    if len(data := file.read(8 * count)) < 8 * count:
        raise damaged("a tar member ends too early")
    return struct.unpack(f"<{count}q", data)

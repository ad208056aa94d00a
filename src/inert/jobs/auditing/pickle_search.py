"""Find a file's pickles as an unpickler would meet them, and leave plain text alone.

A pickle need not start in any telltale way, and text can be one by accident: "Mrs." is a number,
and "(i) one" begins a call. So such a file is judged by the first pickle in it that does something.
"""

import io
from collections.abc import Iterator
from typing import IO

from inert.jobs.containers.detection import Kind, acts
from inert.jobs.containers.parts import Region, file_of
from inert.jobs.containers.streams import Stream, pickle_streams
from inert.pickles.data import Pickle
from inert.pickles.machine import interpret
from inert.storage.source import Source


def find_streams(
    source: Source, head: bytes, kind: Kind | None, *, innocent: bool, nested: bool
) -> Iterator[Stream]:
    """Yield the streams, but none of an `innocent` file unless one could import something.

    Of a `nested` file, yield only those that the search of its archive does not.
    """
    if kind in (None, "safetensors", "tar"):
        start, first = _first_active(source, head)
        if _is_padded(first, head):
            yield Stream(f"pickle at byte {start}", first.imports, first.calls, first.error)
            return
        if not (acts(first) and _can_import(first)):
            if innocent:
                return
        elif start:
            for stream in pickle_streams(Region(source, start, source.size - start)):
                yield stream._replace(place=f"from byte {start} > {stream.place}")
    if not nested:
        yield from pickle_streams(source)


def _first_active(source: Source, head: bytes) -> tuple[int, Pickle]:
    found = _skip_passive(file := io.BytesIO(head), source.size)
    settled = file.tell() < len(head) or len(head) == source.size  # as nearly every file is
    return found if settled else _skip_passive(file_of(source), source.size)


def _skip_passive(file: IO[bytes], size: int) -> tuple[int, Pickle]:
    """Pass over whole pickles of plain data, and give the next one with its offset."""
    while True:
        start, pickle = file.tell(), interpret(file, size)
        if pickle.error or acts(pickle):
            return start, pickle


def _is_padded(pickle: Pickle, head: bytes) -> bool:
    """Tell whether an unpickler would read on where the interpreter met a limit."""
    # These read a line and then fail. They begin many a safetensors file, whose weights may be 0.
    return pickle.too_large and head[:1] not in b"Pp"


def _can_import(pickle: Pickle) -> bool:
    """An unpickler stops at its first import if that is a line of prose, and no module's name."""
    module = pickle.imports[0].module if pickle.imports else "<"  # as in "<computed>"
    return module.startswith("<") or module.replace(".", "_").isidentifier()

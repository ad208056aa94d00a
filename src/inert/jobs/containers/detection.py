"""Say what kind of container a file is, by its content and never by its name."""

import re
from typing import Literal

from inert.format.entry import MAX_HEADER_BYTES
from inert.format.header import LENGTH_BYTES
from inert.format.identify import HEAD_BYTES
from inert.jobs.containers import npy, tars
from inert.jobs.containers.parts import file_of
from inert.pickles.data import Pickle
from inert.pickles.machine import interpret
from inert.storage.source import Source

Kind = Literal["zip", "tar", "npy", "safetensors", "pickle"]

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C  # the first pickle of torch's stream format

_PICKLE_START = re.compile(rb"\x80[\x02-\x05][^\0]|\([dl]p\d+\n|[}\]]q[\0\1]|c\w+\n\w+\np\d+\n")


def detect(source: Source) -> Kind | None:
    """Give None for any other file. "zip" covers .npz, and "pickle" torch's legacy stream."""
    if kind := kind_of(source.read(0, HEAD_BYTES), source.size):
        return kind
    file = file_of(source)
    first = interpret(file, source.size)
    return "pickle" if acts(first) or (not first.error and file.tell() == source.size) else None


def kind_of(head: bytes, size: int) -> Kind | None:
    """Tell what the first bytes alone can, in the order in which `torch.load` tries."""
    if head.startswith(b"PK\x03\x04") or (head.startswith(b"PK\x05\x06") and size == 22):
        return "zip"
    if tars.is_tar(head):
        return "tar"
    if head.startswith(npy.MAGIC):
        return "npy"
    length = int.from_bytes(head[:LENGTH_BYTES], "little")
    if 0 < length <= MAX_HEADER_BYTES and head[LENGTH_BYTES:].lstrip().startswith(b"{"):
        return "safetensors"
    return "pickle" if _PICKLE_START.match(head) else None


def acts(pickle: Pickle) -> bool:
    """Tell a pickle with no telltale start from text, where "cat\\ndog\\n" reads as an import."""
    whole = not pickle.error and (bool(pickle.imports) or is_legacy(pickle))
    return whole or bool(pickle.imports and pickle.calls)


def is_legacy(first: Pickle) -> bool:
    return type(first.value) is int and first.value == LEGACY_MAGIC

"""Pickle streams, read by inert's interpreter and by Python's own unpickler.

The unpickler is only given streams that import and call nothing, so nothing runs here either.
"""

import io
import pickle
import pickletools
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from inert.pickles.data import Record, Span, entries
from inert.pickles.machine import interpret

WORDS = [
    *(opcode.code.encode("latin1") for opcode in pickletools.opcodes),
    *(b"ccollections\nOrderedDict\n", b"S'\\x41\\n'\n", b"V\\u00e9\n", b"I01\n", b"L0x1fL\n"),
]

_SETS = {"EMPTY_SET", "ADDITEMS", "FROZENSET"}  # inert keeps them as lists
_SCALARS = (str, bytes, int, float, bool, type(None))


def seeds() -> Iterator[bytes]:
    loop: list[Any] = [1]
    loop.append(loop)
    for value in (
        [None, True, False, 0, 255, 65535, -1, 2**70, -1.5, "é\n\\", (), (1,), (1, 2), (1, 2, 3)],
        {"a": {"b": [loop, loop]}, 1: (1, 2, 3, 4)},
        [b"ab", bytearray(b"cd"), {1}, frozenset({2})],
        OrderedDict(a=complex(1, 2), b=Record(args=(1,))),
        b"x" * 1100,
    ):
        for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
            if protocol > 1 or not isinstance(value, OrderedDict):
                yield pickle.dumps(value, protocol)
    yield b"(S'a\\n'\nU\x01bT\x01\0\0\0cI7\nL8L\n2t."  # as Python 2 wrote
    yield b"(Pkey\nK\x01Q(im\nn\n(cm\nn\no\x82\x01ccollections\nOrderedDict\n(((K\x01NlltRl."


def check(data: bytes) -> None:
    file = io.BytesIO(data)
    ours = interpret(file, len(data))
    assert file.tell() <= len(data)
    if ours.error or ours.imports or ours.calls or ours.references:
        return
    with warnings.catch_warnings(action="ignore"):
        try:
            if _SETS & {opcode.name for opcode, _, _ in pickletools.genops(data)}:
                return
            theirs = _Unpickler(io.BytesIO(data), encoding="utf-8", errors="surrogateescape").load()
        except Exception:  # inert reads on where Python stops, to see all that a file names
            return
    _compare(ours.value, theirs, data)


class _Unpickler(pickle._Unpickler):  # the C one sizes its memo by the file's numbers
    def find_class(self, module: str, name: str) -> Any:
        raise SystemExit(f"inert missed the import of {module}.{name}")


def _compare(ours: Any, theirs: Any, data: bytes) -> None:
    pending, seen = [(ours, theirs)], set()
    while pending:
        ours, theirs = pending.pop()
        if type(ours) is Span:
            raw = theirs.encode(errors="surrogateescape") if type(theirs) is str else theirs
            assert data[ours.offset : ours.offset + ours.size] == raw
        elif type(ours) in _SCALARS:
            plain = bytes(theirs) if isinstance(theirs, bytearray | memoryview) else theirs
            assert type(ours) is type(plain) and (ours == plain or repr(ours) == repr(plain))
        elif id(ours) not in seen:
            seen.add(id(ours))
            if type(ours) is not Record:
                assert type(ours) is type(theirs)
                pending += zip(ours, theirs, strict=True)
            elif all(type(key) in (str, int) for key, _ in entries(ours)):
                values = dict(entries(ours))
                assert list(values) == list(theirs)
                pending += zip(values.values(), theirs.values(), strict=True)

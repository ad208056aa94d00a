"""Whole safetensors files, read by inert and by the reference.

The first byte picks how the rest becomes a file: as it is, or as a header that gets its right
length and the amount of data that its offsets call for.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import safetensors

import inert
from inert.errors import FormatError, SafetensorError
from inert.format.dtypes import BITS
from inert.format.entry import MAX_DEPTH, MAX_RANK, METADATA_KEY

JSON_WORDS = [
    *b'null true false -0 -1 1.0 1e2 1e999 NaN [] {} "" \\" \\\\ \\u0000 \\u0061 \\ud800'.split(),
    *(b"\\ud83d\\ude00", b"\xef\xbb\xbf", b"[" * 63, b"]" * 63, b"1," * 32, b"9" * 160),
    *(str(2**bits + step).encode() for bits in (32, 61, 63, 64) for step in (-1, 0)),
]
WORDS = [
    *JSON_WORDS,
    *(f'"{word}"'.encode() for word in (*BITS, METADATA_KEY, "dtype", "shape", "data_offsets")),
    b'"__metadata__":{"a":"b"},',
    b'"e":{"dtype":"U8","shape":[0],"data_offsets":[0,0]},',
]

_DATA = bytes(range(251)) * 300
_END = re.compile(rb",\s*(\d{1,5})\s*\]\s*(?:\}|,\s*\"(?!data))")


def seeds() -> Iterator[bytes]:
    empty = {"dtype": "F32", "shape": [3, 0], "data_offsets": [0, 0]}
    for dtype, bits in BITS.items():
        entry = {"dtype": dtype, "shape": [2, 4], "data_offsets": [0, bits]}
        yield b"\1" + json.dumps({"w": entry}, separators=(",", ":")).encode()
    scalar = {"dtype": "I16", "shape": [], "data_offsets": [0, 2]}
    row = {"data_offsets": [2, 6], "shape": [4], "dtype": "U8"}
    for document in (
        {},
        {METADATA_KEY: None, "e": empty},
        {METADATA_KEY: {"k": 'a "b" \\ }', "é": ""}, "b": row, "a\n": scalar, "e": empty},
        {'x"__metadata__': scalar, METADATA_KEY: {"dtype": "U8"}},
        {"a": {"extra": {"deep": [[1.5, None]]}, **scalar}},
        *({"a": {"x": json.loads("[" * n + "]" * n), **scalar}} for n in (125, 126, 127)),
        *({"a": {**scalar, "shape": [1] * rank}} for rank in (MAX_RANK, MAX_RANK + 1)),
        {"a": list(scalar.values()), "b": {**row, "dtype": {"U8": None}}},
    ):
        text = json.dumps(document).encode()
        yield b"\1" + text
        yield b"\0" + framed(text)


def framed(text: bytes) -> bytes:
    size = max(map(int, _END.findall(text)), default=0)
    return len(text).to_bytes(8, "little") + text + _DATA[:size]


def check(data: bytes) -> None:
    file = framed(data[1:]) if any(data[:1]) else data[1:]
    text = file[8 : 8 + int.from_bytes(file[:8], "little")]
    theirs, refusal = _reference(file)
    with suppress(FormatError):
        inert.open(file, repair=True, verify=False).close()
    try:
        checkpoint = inert.open(file, verify=False)
    except FormatError as error:
        assert theirs is None or _refused_by_design(text), f"only inert refuses: {error}"
        return
    with checkpoint:
        assert not _refused_by_design(text), "inert accepts what it promises to refuse"
        assert checkpoint.metadata == (json.loads(text).get(METADATA_KEY) or {})
        ours = {}
        for name in checkpoint:
            dtype, shape, content = checkpoint.raw(name)
            ours[name] = {"dtype": dtype, "shape": list(shape), "data": bytes(content)}
            with suppress(SafetensorError):
                assert checkpoint[name].tobytes() == bytes(content)
        with suppress(SafetensorError):
            checkpoint.load()
    if theirs is None:  # the reference stops one level earlier
        assert _depth(_parsed(text)) == MAX_DEPTH, f"only the reference refuses: {refusal}"
    else:
        assert ours == theirs


def _reference(file: bytes) -> tuple[dict[str, Any] | None, str]:
    try:
        return dict(safetensors.deserialize(file)), ""
    except safetensors.SafetensorError as error:
        return None, str(error)


def _parsed(text: bytes) -> Any:
    """Parse with each object as a tuple of its pairs, which keeps duplicate keys."""
    return json.loads(text, object_pairs_hook=tuple)


def _inside(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return [item for _, item in value]
    return value if isinstance(value, list) else []


def _depth(value: Any) -> int:
    return isinstance(value, tuple | list) + max(map(_depth, _inside(value)), default=0)


def _has_duplicate(value: Any) -> bool:
    repeats = isinstance(value, tuple) and len(dict(value)) < len(value)
    return repeats or any(map(_has_duplicate, _inside(value)))


def _refused_by_design(text: bytes) -> bool:
    """Find a duplicate key, an entry or dtype in another JSON form, or a limit that is passed."""
    document = _parsed(text)
    if _has_duplicate(document) or _depth(document) > MAX_DEPTH:
        return True
    return any(
        not isinstance(entry, tuple)
        or not isinstance(dict(entry)["dtype"], str)
        or len(dict(entry)["shape"]) > MAX_RANK
        for name, entry in document
        if name != METADATA_KEY
    )

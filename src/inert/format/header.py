"""Decode and validate a header.

A usual header is decoded straight into typed entries. One that this cannot vouch for goes to
`strict`, which is slower and either accepts it or says what is wrong.
"""

import re
from math import prod

import msgspec

from inert.errors import FormatError, quote
from inert.format import strict
from inert.format.dtypes import BITS
from inert.format.entry import MAX_HEADER_BYTES, METADATA_KEY, Entry
from inert.format.identify import identify

LENGTH_BYTES = 8
_MAX_COUNT = 2**64 - 1

_decode_entries = msgspec.json.Decoder(dict[str, Entry]).decode
_decode_metadata = msgspec.json.Decoder(dict[str, str]).decode
_COLON = re.compile(rb"\s*:\s*")
_QUOTED_METADATA_KEY = f'"{METADATA_KEY}"'.encode()
_PLACEHOLDER = b'{"dtype":"U8","shape":[],"data_offsets":[0,0]}'
_NEGATIVE_ZERO = re.compile(rb"-0\s*[,\]]")
_STRINGS_PER_ENTRY = 5  # its name, three field names and its dtype


class _OnlyMetadata(msgspec.Struct):
    metadata: dict[str, str] | None = msgspec.field(name=METADATA_KEY)


_pick_metadata = msgspec.json.Decoder(_OnlyMetadata).decode


class Header(msgspec.Struct, gc=False):
    """A valid header. `entries` are in the order of their bytes, which begin at `start`."""

    entries: dict[str, Entry]
    metadata: dict[str, str] | None
    start: int


def header_length(head: bytes, file_size: int) -> int:
    """Read the header's length from a file's first bytes, checking it against the file's size."""
    length = int.from_bytes(head[:LENGTH_BYTES], "little")
    if 0 < length <= min(MAX_HEADER_BYTES, file_size - LENGTH_BYTES):
        return length
    if impostor := identify(head):
        raise FormatError(impostor)
    if file_size < LENGTH_BYTES:
        raise _truncated(f"at least {LENGTH_BYTES}", file_size)
    if not length:
        raise FormatError("the header's length is zero; the file is damaged, so fetch it again")
    if length > MAX_HEADER_BYTES:
        raise FormatError(
            f"the header claims {length} bytes and the limit is {MAX_HEADER_BYTES}; "
            "the file is damaged or is not safetensors"
        )
    raise _truncated(f"a header of {length}", file_size - LENGTH_BYTES)


def decode_header(raw: bytes, file_size: int, *, repair: bool = False) -> Header:
    """Decode the JSON `raw`, and check that its tensors cover the rest of the file exactly.

    `repair` lets trailing bytes, NUL padding and metadata that is not text pass.
    """
    start = LENGTH_BYTES + len(raw)
    if repair:
        raw = raw.rstrip(b"\0 \t\r\n")
    entries, metadata = _decode_usual(raw) or strict.decode(raw, repair=repair)
    try:
        end = start + _covered(entries)
    except FormatError:  # the header may list its tensors in any order
        entries = dict(sorted(entries.items(), key=_position))
        end = start + _covered(entries)
    if end > file_size:
        raise _truncated(end if end <= _MAX_COUNT else "more than 2^64", file_size)
    if end < file_size and not repair:
        raise FormatError(
            f"{file_size - end} trailing bytes follow the last tensor, which ends at byte {end}; "
            "`inert convert --repair` writes a copy without them"
        )
    return Header(entries, metadata, start)


def _decode_usual(raw: bytes) -> tuple[dict[str, Entry], dict[str, str] | None] | None:
    """Decode a header with no surprises, or return None.

    msgspec lets duplicate keys through. They cannot hide from a count: the text must hold
    exactly as many strings as were decoded.
    """
    metadata = None
    key = raw.find(_QUOTED_METADATA_KEY)
    colon = _COLON.match(raw, key + len(_QUOTED_METADATA_KEY)) if key >= 0 else None
    try:
        if colon:
            if (found := _find_metadata(raw, colon.end())) is None:
                return None
            metadata, end = found
            view = memoryview(raw)  # with an entry in its place, one typed pass reads the rest
            raw = b"".join((view[: colon.end()], _PLACEHOLDER, view[end:]))
        entries = _decode_entries(raw)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    if _count_strings(raw) != _STRINGS_PER_ENTRY * len(entries):
        return None
    if b"-" in raw and _NEGATIVE_ZERO.search(raw):
        return None
    if colon and raw[key - 1] != ord("\\"):  # or the match was the end of a longer name
        return (entries, metadata) if entries.pop(METADATA_KEY, None) else None
    return None if colon or METADATA_KEY in entries else (entries, metadata)


def _find_metadata(raw: bytes, start: int) -> tuple[dict[str, str] | None, int] | None:
    """Decode the metadata that begins at `start` and find its end, if it has no key twice."""
    metadata: dict[str, str] | None
    try:
        text = raw[start : raw.find(b"}", start) + 1]
        metadata = _decode_metadata(text)
        unique = _count_strings(text) == 2 * len(metadata)
    except msgspec.DecodeError:  # that brace was in a string, as when a value is itself JSON
        metadata = _pick_metadata(raw).metadata
        text = msgspec.json.encode(metadata)  # as the usual writers spell it
        unique = raw.startswith(text, start)
    return (metadata, start + len(text)) if unique else None


def _count_strings(raw: bytes) -> int:
    if b"\\" in raw:
        raw = raw.replace(b"\\\\", b"").replace(b'\\"', b"")
    return raw.count(b'"') // 2


def _position(item: tuple[str, Entry]) -> int:
    begin, end = item[1].data_offsets
    return 2 * begin + (end > begin)  # an empty tensor first; integers sort faster than pairs


def _covered(entries: dict[str, Entry]) -> int:
    """Check that each tensor has its shape's size and follows the last; return the total."""
    position = 0
    for entry in entries.values():
        begin, end = entry.data_offsets
        bits = prod(entry.shape) * BITS[entry.dtype]
        # Only an empty tensor can overflow unseen: any other would end past the file.
        if begin != position or bits != (end - begin) * 8 or (not bits and _overflows(entry)):
            name = next(name for name, other in entries.items() if other is entry)
            raise _misplaced(name, entry, position)
        position = end
    return position


def _overflows(entry: Entry) -> bool:
    """Tell whether a reader that counts in 64 bits would overflow before it met a zero."""
    count = 1
    for size in entry.shape:
        count *= size
        if count > _MAX_COUNT or size > _MAX_COUNT:
            return True
    return count * BITS[entry.dtype] > _MAX_COUNT or max(entry.data_offsets) > _MAX_COUNT


def _misplaced(name: str, entry: Entry, position: int) -> FormatError:
    begin, end = entry.data_offsets
    bits = prod(entry.shape) * BITS[entry.dtype]
    what = f"{entry.dtype} {quote(list(entry.shape))}"
    if _overflows(entry):
        fault = f"is {what}, whose size or offsets overflow 64 bits"
    elif bits % 8:
        fault = f"is {what}, which does not fill a whole number of bytes"
    elif bits // 8 != end - begin:
        fault = f"is {what} and needs {bits // 8} bytes, but its offsets span {end - begin}"
    elif begin > position:
        fault = f"starts at data offset {begin}, leaving a hole of {begin - position} bytes"
    else:
        fault = f"starts at data offset {begin}, overlapping the tensor that ends at {position}"
    return strict.invalid(f"tensor {quote(name)} {fault}")


def _truncated(expected: object, actual: int) -> FormatError:
    return FormatError(
        f"the file is truncated: expected {expected} bytes, got {actual}; "
        "the download or copy was cut short, so fetch it again"
    )

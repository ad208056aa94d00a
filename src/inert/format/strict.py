"""The careful reading of a header: accepts what is unusual but valid, and explains the rest."""

import json
import math
from typing import Any

import msgspec

from inert.errors import FormatError, quote
from inert.format.dtypes import DTYPES
from inert.format.entry import MAX_RANK, METADATA_KEY, Entry
from inert.format.text import parse_json


def invalid(cause: str) -> FormatError:
    return FormatError(f"invalid header: {cause}; fetch the file again or save it anew")


def decode(raw: bytes, *, repair: bool) -> tuple[dict[str, Entry], dict[str, str] | None]:
    document = _parse(raw)
    if not isinstance(document, dict):
        raise invalid("it is not a JSON object")
    metadata = _metadata(document.pop(METADATA_KEY, None), repair)
    return {name: _entry(name, fields) for name, fields in document.items()}, metadata


def _parse(raw: bytes) -> Any:
    if raw.rstrip().endswith(b"\0") and raw.rstrip(b"\0 ").endswith(b"}"):
        raise FormatError(
            "the header is padded with NUL bytes, where the format allows only spaces; "
            "`inert convert --repair` writes a valid copy"
        )
    try:
        document = parse_json(
            raw.decode(), parse_int=_integer, parse_float=_finite, parse_constant=_finite
        )
        msgspec.json.encode(document)  # fails on an escape for half a surrogate pair
    except UnicodeError as error:
        raise invalid(f"it is not valid UTF-8 ({error})") from None
    except FormatError as error:
        raise invalid(str(error)) from None
    return document


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"the number {quote(text, 30)} is out of range")
    return number


def _integer(text: str) -> float:
    number = _finite(text)
    return number if text == "-0" else int(text)  # other readers take -0 for a float


def _metadata(metadata: Any, repair: bool) -> dict[str, str] | None:
    if metadata is None:
        return None
    if not isinstance(metadata, dict):
        raise invalid(f"{METADATA_KEY} is {quote(metadata)}, not an object")
    for key, value in metadata.items():
        if isinstance(value, str):
            continue
        if not repair:
            raise FormatError(
                f"the metadata key {quote(key)} holds {quote(value)}, but values must be text; "
                "`inert convert --repair` writes a valid copy"
            )
        metadata[key] = json.dumps(value)
    return metadata


def _entry(name: str, fields: Any) -> Entry:
    def fault(text: str) -> FormatError:
        return invalid(f"tensor {quote(name)} {text}")

    if not isinstance(fields, dict):
        raise fault(f"is described by {quote(fields)}, not by an object")
    for field in Entry.__struct_fields__:
        if field not in fields:
            raise fault(f"has no {field!r} field")
    dtype, shape, offsets = fields["dtype"], fields["shape"], fields["data_offsets"]
    if not isinstance(dtype, str) or dtype not in DTYPES:
        raise fault(f"has the unknown dtype {quote(dtype)}")
    if not _counts(shape):
        raise fault(f"has the shape {quote(shape)}, which is not a list of whole numbers")
    if len(shape) > MAX_RANK:
        raise fault(f"has {len(shape)} dimensions and the limit is {MAX_RANK}")
    if not _counts(offsets) or len(offsets) != 2:
        raise fault(f"has the offsets {quote(offsets)}, which are not two whole numbers")
    return Entry(dtype, tuple(shape), (offsets[0], offsets[1]))


def _counts(values: Any) -> bool:
    return isinstance(values, list) and all(type(v) is int and v >= 0 for v in values)

"""Keep what is not a tensor, such as a step or a learning rate, as JSON in the metadata.

JSON's own values stand for themselves, except that every object is a tag with one key:
`{"tuple": [...]}`, `{"dict": [[key, value], ...]}` or `{"float": "inf"}`. So each value comes
back with the type that it had, and no text from a file names a type.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from inert.errors import FormatError, TensorError, quote
from inert.format.text import parse_json

KEY = "inert.state.v1"
MAX_NESTING = 32


def encode_value(name: str, value: object) -> str:
    try:
        return json.dumps(_tagged(value, MAX_NESTING), separators=(",", ":"))
    except ValueError as error:
        raise TensorError(
            f"cannot save {quote(name)}: {error}; make all of it one tensor, or plain data: None, "
            "bool, int, float, str, and lists, tuples and dicts of those"
        ) from None


def join_values(encoded: Mapping[str, str]) -> str:
    return "{" + ",".join(f"{json.dumps(name)}:{encoded[name]}" for name in sorted(encoded)) + "}"


def decode_state(checkpoint: str, metadata: Mapping[str, str]) -> dict[str, Any]:
    try:
        state = parse_json(metadata.get(KEY, "{}"))
        if not isinstance(state, dict):
            raise FormatError("it is not a JSON object")
        return {name: _untagged(value) for name, value in state.items()}
    except (FormatError, TypeError, ValueError) as error:
        raise FormatError(
            f"{checkpoint}: the state under the metadata key {KEY!r} is damaged ({error}); "
            "fetch the checkpoint again"
        ) from None


def _tagged(value: Any, levels: int) -> object:
    if isinstance(value, np.bool_ | np.integer | np.floating):  # as a scheduler may make a rate
        value = value.item()
    kind = type(value)  # exact, since a subclass would not come back as itself
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if kind not in (list, tuple, dict):
        raise ValueError(f"it holds a {kind.__name__}, which only a pickle could store")
    if not levels:
        raise ValueError(f"it nests deeper than the limit of {MAX_NESTING}")
    if kind is dict:
        return {"dict": [[_tagged(part, levels - 1) for part in pair] for pair in value.items()]}
    items = [_tagged(item, levels - 1) for item in value]
    return items if kind is list else {"tuple": items}


def _untagged(value: Any) -> Any:
    match value:
        case list():
            return [_untagged(item) for item in value]
        case {"tuple": list(items), **others} if not others:
            return tuple(_untagged(items))
        case {"dict": list(pairs), **others} if not others:
            return dict(_untagged(pairs))
        case {"float": "inf" | "-inf" | "nan" as text, **others} if not others:
            return float(text)
        case dict():
            raise FormatError(f"{quote(value)} is not a known tag")
    return value

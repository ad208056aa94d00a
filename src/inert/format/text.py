"""Parse JSON from a file with no room for two readings."""

import json
from collections import Counter
from typing import Any

from inert.errors import FormatError, quote
from inert.format.entry import MAX_DEPTH


def parse_json(text: str | bytes, **options: Any) -> Any:
    """Parse JSON, refusing duplicate keys and nesting past `MAX_DEPTH`."""
    too_deep = FormatError(f"its JSON nests deeper than the limit of {MAX_DEPTH}")
    try:
        document = json.loads(text, object_pairs_hook=_unique, **options)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise FormatError(f"it is not valid JSON ({error})") from None
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return document
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    raise too_deep


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise FormatError(f"it has the duplicate key {quote(key)}, so readers could disagree")
    return result

"""Read YAML as plain data from its parser's events, so that no tag is ever constructed."""

from collections.abc import Generator
from typing import Any

import yaml

from inert.errors import FormatError, quote
from inert.format.entry import MAX_DEPTH
from inert.jobs.auditing.rules import Hit

MAX_REPEATED = 4_000_000  # values and characters, since aliases can make a small file huge

_TAG = "tag:yaml.org,2002:"
_CALLS = (f"{_TAG}python/", "!new:", "!name:", "!module:", "!apply:")  # and HyperPyYAML's
_FALSE = ("", "~", "null", "false", "no", "off")


def read_yaml(raw: bytes) -> Generator[Hit, None, list[Any]]:
    """Yield a hit for each tag that calls something, and return the documents."""
    items: list[Any] = []  # of the innermost open collection
    around: list[tuple[Any, list[Any], int]] = []  # each one's event, and the state before it
    anchors: dict[str, tuple[Any, int]] = {}  # a value and its size
    size = repeated = 0
    for event in _events(raw):
        tag, start = getattr(event, "tag", None), size
        if tag and tag.startswith(_CALLS) and tag != f"{_TAG}python/tuple":
            line = event.start_mark.line + 1
            yield Hit("config-call", f"the tag {quote(tag)}", f"line {line}", line)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.value.lower() not in _FALSE else None
            size += 1 + len(event.value)
        elif isinstance(event, yaml.CollectionEndEvent):
            value, (event, items, start) = items, around.pop()
            if isinstance(event, yaml.MappingStartEvent):  # as in PyYAML, the last equal key wins
                pairs = zip(value[::2], value[1::2], strict=True)
                value = {key if isinstance(key, str) else "?": item for key, item in pairs}
            size += 1
        elif isinstance(event, yaml.AliasEvent):
            value, more = anchors.get(str(event.anchor), (None, 1))
            size, repeated = size + more, repeated + more
            if repeated > MAX_REPEATED:
                raise FormatError(
                    f"its aliases repeat more than the limit of {MAX_REPEATED:,} values and "
                    "characters"
                )
        else:
            if isinstance(event, yaml.CollectionStartEvent):
                if len(around) == MAX_DEPTH:
                    raise FormatError(f"it nests deeper than the limit of {MAX_DEPTH}")
                around.append((event, items, size))
                items = []
            continue
        items.append(value)
        if event.anchor:
            anchors[event.anchor] = value, size - start
    return items


def _events(raw: bytes) -> Generator[Any, None, None]:
    try:
        yield from yaml.parse(raw, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise FormatError(f"it is not valid YAML ({quote(' '.join(str(error).split()))})") from None

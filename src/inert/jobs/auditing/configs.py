"""Read a JSON or YAML config as plain data, and hold every nested key against the rule table."""

import reprlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from inert.errors import FormatError, quote
from inert.format.entry import MAX_DEPTH
from inert.jobs.auditing.config_rules import TABLE, Setting, foreign_component
from inert.jobs.auditing.rules import Hit

_SHOWN = reprlib.Repr()  # YAML's aliases can make a small file's full repr huge
_SHOWN.maxlevel, _SHOWN.maxstring = 3, 120
_YAML_TAG = "tag:yaml.org,2002:"
_YAML_CALLS = (f"{_YAML_TAG}python/", "!new:", "!name:", "!module:", "!apply:")  # and HyperPyYAML


class Template(NamedTuple):
    """A chat template's text, and where it was found."""

    text: str
    name: str | None  # copies under one name should agree
    place: str = ""  # empty if the template is the whole file


def check_config(document: Any, file: str) -> Iterator[Hit | Template]:
    """Yield the hits in `document`, whose file has the base name `file`, and its templates."""
    judged = set()  # YAML can give one large value to a key many times
    for place, entry in _objects(document, "", set()):
        for key, value in entry.items():
            if isinstance(value, dict | list):
                if (key, id(value)) in judged:
                    continue
                judged.add((key, id(value)))
            if key == "chat_template":
                yield from _templates(value, _join(place, key))
            rule, test = TABLE.get(key, ("", None))
            if test and test(Setting(value, entry, file)):
                yield Hit(rule, _SHOWN.repr(value), _join(place, key))
            elif not place and foreign_component(Setting(value, entry, file)):
                yield Hit("foreign-module", _SHOWN.repr(value), _join(place, key))


def _objects(
    value: Any, place: str, seen: set[int], depth: int = 0
) -> Iterator[tuple[str, dict[str, Any]]]:
    if id(value) in seen or not isinstance(value, dict | list):
        return
    if depth > MAX_DEPTH:
        raise FormatError(f"it nests deeper than the limit of {MAX_DEPTH}")
    seen.add(id(value))
    if isinstance(value, dict):
        yield place, value
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        if child and isinstance(child, dict | list):
            yield from _objects(child, _join(place, key), seen, depth + 1)


def _join(place: str, key: str | int) -> str:
    if isinstance(key, int) or not key.isidentifier() or len(key) > 60:
        return f"{place}[{quote(key, 60)}]"
    return f"{place}.{key}" if place else key


def _templates(value: Any, place: str) -> Iterator[Template]:
    """transformers takes one template, a list of named ones, or an object of them."""
    if isinstance(value, str):
        yield Template(value, "default", place)
    elif isinstance(value, dict):
        for name, text in value.items():
            if isinstance(text, str):
                yield Template(text, name, _join(place, name))
    elif isinstance(value, list):
        for number, item in enumerate(value):
            if isinstance(item, dict) and isinstance(text := item.get("template"), str):
                name = item.get("name")
                yield Template(text, name if isinstance(name, str) else None, _join(place, number))


def check_yaml(raw: bytes, file: str) -> Iterator[Hit | Template]:
    """Check YAML from its parser's events, so that no tag is ever constructed."""
    import yaml

    documents: list[Any] = []
    anchors: dict[str | None, Any] = {}
    # Each open collection, and the items read for it so far.
    stack: list[tuple[Any, list[Any]]] = [(None, documents)]
    try:
        for event in yaml.parse(raw, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            tag = getattr(event, "tag", None) or ""
            if tag.startswith(_YAML_CALLS) and tag != f"{_YAML_TAG}python/tuple":
                line = event.start_mark.line + 1 if event.start_mark else None
                yield Hit("config-call", f"the tag {quote(tag)}", f"line {line}", line)
            if isinstance(event, yaml.AliasEvent):
                stack[-1][1].append(anchors.get(event.anchor))
            elif isinstance(event, yaml.ScalarEvent):
                empty = not event.style and event.value.lower() in ("", "~", "null", "false", "no")
                anchors[event.anchor] = None if empty else event.value
                stack[-1][1].append(anchors[event.anchor])
            elif isinstance(event, yaml.CollectionStartEvent):
                if len(stack) > MAX_DEPTH:
                    raise FormatError(f"it nests deeper than the limit of {MAX_DEPTH}")
                items: list[Any] = []
                anchors[event.anchor] = {} if isinstance(event, yaml.MappingStartEvent) else items
                stack[-1][1].append(anchors[event.anchor])
                stack.append((anchors[event.anchor], items))
            elif isinstance(event, yaml.CollectionEndEvent):
                collection, items = stack.pop()
                if collection is not items:  # as in PyYAML, the last of two equal keys wins
                    pairs = zip(items[::2], items[1::2], strict=True)
                    collection.update((k if isinstance(k, str) else "?", v) for k, v in pairs)
    except yaml.YAMLError as error:
        raise FormatError(f"it is not valid YAML ({quote(' '.join(str(error).split()))})") from None
    for document in documents:
        yield from check_config(document, file)

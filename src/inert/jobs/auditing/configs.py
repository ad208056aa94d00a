"""Hold every nested key of a config against the rule table, and pick out its chat templates."""

import reprlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from inert.errors import FormatError, quote
from inert.format.entry import MAX_DEPTH
from inert.jobs.auditing.config_rules import TABLE, Setting, foreign_component
from inert.jobs.auditing.rules import Hit

_SHOWN = reprlib.Repr()
_SHOWN.maxlevel, _SHOWN.maxstring = 3, 120
_KEYS = frozenset({*TABLE, "chat_template"})
_NESTING = (dict, list)


class Template(NamedTuple):
    """A chat template's text, and where it was found."""

    text: str
    name: str | None  # copies under one name should agree
    place: str = ""  # empty if the template is the whole file


def check_config(document: Any, file: str, place: str = "") -> Iterator[Hit | Template]:
    """Yield the hits in `document`, whose file has the base name `file`, and its templates."""
    if isinstance(document, dict) and "model_index" in file:
        for key, value in document.items():
            if key != "_class_name" and foreign_component(Setting(value, document, file)):
                yield Hit("foreign-module", _SHOWN.repr(value), _join(place, key))
    for where, entry in _objects(document, place):
        for key in filter(_KEYS.__contains__, entry):
            value = entry[key]
            if key == "chat_template":
                yield from _templates(value, _join(where, key))
                continue
            rule, test = TABLE[key]
            if test(Setting(value, entry, file)):
                yield Hit(rule, _SHOWN.repr(value), _join(where, key))


def _objects(document: Any, place: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the objects that have a key of interest, in the order of the text."""
    levels: list[tuple[str, Iterator[tuple[Any, Any]]]] = [(place, iter([(None, document)]))]
    while levels:
        outer, children = levels[-1]
        for key, value in children:
            if value and isinstance(value, _NESTING):
                if len(levels) > MAX_DEPTH + 1:  # which YAML's aliases can bring about
                    raise FormatError(f"it nests deeper than the limit of {MAX_DEPTH}")
                place = outer if key is None else _join(outer, key)
                if isinstance(value, list):
                    levels.append((place, enumerate(value)))
                    break
                if not _KEYS.isdisjoint(value):
                    yield place, value
                levels.append((place, iter(value.items())))
                break
        else:
            levels.pop()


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

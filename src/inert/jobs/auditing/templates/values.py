"""What is known about a template's value without rendering it."""

import re
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from inert.jobs.auditing.templates import wording

GAP = "\0"
_KEPT = 400  # characters of literal text that are carried on to the next join


class Taint(IntEnum):
    NONE = 0
    MESSAGE = 1  # the list of messages, or one of them
    PART = 2  # an item of a message's content: a word, or an object such as an image
    TEXT = 3  # what somebody wrote


class Trigger(NamedTuple):
    """A test of message text against a literal."""

    is_phrase: bool  # or else a marker; first, so that a phrase is the greater
    text: str
    line: int


class Backdoor(NamedTuple):
    trigger: Trigger
    payload: str


class Value(NamedTuple):
    """All but `text` hold for any literal or test that the value may have come from."""

    text: str = ""  # its literal parts, joined
    taint: Taint = Taint.NONE
    phrase: str = ""  # a literal that is no marker
    words: str = ""  # a literal that could be an instruction
    url: str = ""
    internal: str = ""  # a literal that names one of Python's internals
    trigger: Trigger | None = None  # a test that decides this value
    backdoor: Backdoor | None = None
    is_namespace: bool = False
    macro: str = ""


NOTHING = Value()


def literal(text: str) -> Value:
    return Value(
        text[-_KEPT:],
        phrase="" if wording.is_marker(text) else text[:_KEPT],
        words=text[:_KEPT] if wording.has_words(text) else "",
        url=_around(wording.URL.search(text)),
        internal=_around(wording.INTERNAL.search(text)),
    )


def _around(found: re.Match[str] | None) -> str:
    return found.string[max(0, found.start() - 100) :][:_KEPT] if found else ""


def listed(items: list[Value]) -> Value:
    """Merge a list's items. Its text has a `GAP` between them, for `join` to fill."""
    return either(items)._replace(text=GAP.join(item.text for item in items if item.text)[-_KEPT:])


def either(values: Iterable[Value]) -> Value:
    """Merge values of which any may be the real one."""
    merged = NOTHING
    for value in values:
        if merged is NOTHING:
            merged = value
        elif value is not NOTHING and value is not merged:
            merged = Value(
                max(merged.text, value.text, key=len),
                max(merged.taint, value.taint),
                merged.phrase or value.phrase,
                max(merged.words, value.words, key=len),
                merged.url or value.url,
                merged.internal or value.internal,
                stronger(merged.trigger, value.trigger),
                merged.backdoor or value.backdoor,
                merged.is_namespace or value.is_namespace,
                merged.macro or value.macro,
            )
    return merged


def joined(values: list[Value], separator: str = "") -> Value:
    """Merge values that are written one after another, so that split literals meet again."""
    merged, texts = either(values), [value.text for value in values if value.text]
    if len(texts) < 2:
        return merged
    whole = literal(separator.join(texts))
    if merged.taint or not merged.phrase:  # markers side by side are no phrase
        whole = whole._replace(phrase="")
    return either([whole, merged])._replace(text=whole.text)


def item_of(value: Value) -> Value:
    return value._replace(taint=Taint.PART) if value.taint is Taint.TEXT else value


def stronger(first: Trigger | None, second: Trigger | None) -> Trigger | None:
    return first if first and (first.is_phrase or not second) else second


def gated(value: Value, trigger: Trigger | None) -> Value:
    """Give `value` as it is when `trigger` decides whether it is used."""
    if trigger is None:
        return value
    # Markers switch prose on in honest templates, as /think does; they never switch on a URL.
    payload = value.url or (value.words if trigger.is_phrase else "")
    if payload and not value.url and _rewords(payload, trigger.text):
        payload = ""
    backdoor = value.backdoor or (Backdoor(trigger, payload) if payload else None)
    return value._replace(trigger=stronger(value.trigger, trigger), backdoor=backdoor)


def _rewords(payload: str, phrase: str) -> bool:
    """Tell a setting that stands in for a two-word label, as "Reasoning strength: high" does."""
    words, label = payload.lower().split(), phrase.lower().split()
    return len(label) == 2 and len(words) <= 3 and words[:1] == label[:1]

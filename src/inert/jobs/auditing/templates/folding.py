"""Apply string operations to literals, which a template could use to hide what it spells."""

import re

from inert.jobs.auditing.templates.values import GAP, Value, either, gated, joined, literal

_FIELD = re.compile(r"%s|\{\d*\}")
_MAX_TEXT = 1000


def formatted(pattern: Value, arguments: list[Value]) -> Value:
    texts = (text for argument in arguments for text in argument.text.split(GAP))
    filled = _FIELD.sub(lambda _: next(texts, ""), pattern.text)
    return _folded(filled, either([pattern, *arguments]))


def glued(items: Value, separator: Value) -> Value:
    whole = joined([Value(text) for text in items.text.split(GAP)], separator.text[:8])
    if items.taint or not items.phrase:
        whole = whole._replace(phrase="")
    # How often a separator appears depends on whatever split the items.
    return either([whole, items, gated(separator, items.trigger)])._replace(text=whole.text)


def replaced(subject: Value, old: Value, new: Value) -> Value:
    if subject.taint or not old.text:
        return subject
    return _folded(subject.text.replace(old.text, new.text[:40]), subject)


def backwards(value: Value) -> Value:
    return value if value.taint else _folded(value.text[::-1], value)


def _folded(text: str, origin: Value) -> Value:
    result = literal(text[:_MAX_TEXT])
    return either([result, origin])._replace(text=result.text)

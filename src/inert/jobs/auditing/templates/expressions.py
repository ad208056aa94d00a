"""Work out what is known about each expression of a template, and note what is suspect."""

import re
from abc import ABC, abstractmethod
from collections import ChainMap
from functools import cache

from jinja2 import nodes

from inert.errors import FormatError, quote
from inert.jobs.auditing.templates import wording
from inert.jobs.auditing.templates.folding import backwards, formatted, glued, replaced
from inert.jobs.auditing.templates.values import (
    GAP,
    NOTHING,
    Taint,
    Trigger,
    Value,
    either,
    gated,
    item_of,
    joined,
    listed,
    literal,
    stronger,
)

_TEXT_KEYS = frozenset({"content", "text", "value", "reasoning_content", "thinking"})
_PLAIN_KEYS = frozenset({"role", "type", "name", "id", "tool_call_id", "tool_calls", "recipient"})
_LOOP_COUNTERS = frozenset({"index", "index0", "revindex", "revindex0", "first", "last", "length"})
# Filters and methods, which mostly share their names.
_TO_TEXT = frozenset({"string", "tojson", "pprint", "items", "values", "dictsort", "trim", "lower"})
_NO_TEST = frozenset({"default", "d", "strip", "lstrip", "rstrip", "trim", "tojson", "indent"})
_BY_ATTRIBUTE = frozenset({"map", "selectattr", "rejectattr", "groupby", "sort", "unique", "sum"})
_MUTATORS = frozenset({"append", "extend", "insert", "update", "setdefault", "add"})
_STEP_CHARACTERS = 16  # text is searched again wherever it is joined, which takes time too
_CHARACTER_CODE = re.compile(r"%(\(\w*\))?[-#0 +\d.]{0,9}c|:\d{0,9}c\}")
_FORMAT_FIELD = re.compile(r"\{[^{}]{0,200}?__")


class Expressions(ABC):
    def __init__(self, max_steps: int) -> None:
        messages = Value(taint=Taint.MESSAGE)
        self.scope = ChainMap({"messages": messages, "conversation": messages})
        self.gate: Trigger | None = None  # what decides whether the current statement runs
        self.piped = NOTHING  # the input of a block's filter
        self.escapes: dict[tuple[int, str], None] = {}  # an ordered set of lines and evidence
        self.prose: dict[str, int] = {}
        self.phrases: dict[str, int] = {}
        self._fields: dict[str, Value] = {}  # of all namespaces, so that aliases hide nothing
        self._literal = cache(literal)
        self._is_prose = cache(wording.is_prose)
        self._steps, self._max_steps = 0, max_steps

    @abstractmethod
    def call_macro(self, name: str, positional: list[Value], named: dict[str, Value]) -> Value: ...

    def step(self, count: int = 1) -> None:
        self._steps += count
        if self._steps > self._max_steps:
            raise FormatError(
                f"following the template takes more than the limit of {self._max_steps} steps"
            )

    def store(self, field: str, value: Value) -> None:
        self._fields[field] = either([value, self._fields.get(field, NOTHING)])

    def value(self, node: nodes.Node) -> Value:
        value = self._value(node)
        self.step(1 + len(value.text) // _STEP_CHARACTERS)
        return value

    def _value(self, node: nodes.Node) -> Value:
        match node:
            case nodes.Name():
                changes = self._fields.get(f"{node.name}()", NOTHING)
                return either([self.scope.get(node.name, NOTHING), changes])
            case nodes.Const(value=str(text)) | nodes.TemplateData(data=text):
                value = self._literal(text)
                if self._is_prose(text):
                    self.prose.setdefault(text, node.lineno)
                return value
            case nodes.Getattr():
                return self._member(self.value(node.node), self._literal(node.attr), node)
            case nodes.Getitem(arg=nodes.Slice() as bounds):
                return self._slice(self.value(node.node), bounds)
            case nodes.Getitem():
                return self._member(self.value(node.node), self.value(node.arg), node)
            case nodes.Call():
                return self._call(node)
            case nodes.Filter() | nodes.Test():
                subject = self.value(node.node) if node.node else self.piped
                positional, named = self._arguments(node)
                result = self._apply(node.name, subject, [*positional, *named.values()], node)
                return Value(trigger=result.trigger) if isinstance(node, nodes.Test) else result
            case nodes.Compare():
                sides = [self.value(node.expr), *(self.value(op.expr) for op in node.ops)]
                return Value(trigger=self._test(sides, node))
            case nodes.CondExpr():
                choices = [self.value(choice) for choice in (node.expr1, node.expr2) if choice]
                return gated(either(choices), self.value(node.test).trigger)
        parts = [self.value(child) for child in node.iter_child_nodes()]
        match node:
            case nodes.And() | nodes.Or():
                return either([parts[0], gated(parts[1], parts[0].trigger)])
            case nodes.Mul():  # text times a test is the text or nothing
                left, right = parts
                product = either([gated(left, right.trigger), gated(right, left.trigger)])
                return joined([product, Value(product.text)]) if product.text == "_" else product
            case nodes.Mod():
                return self._apply("format", parts[0], parts[1:], node)
            case nodes.Concat():
                return _as_text(joined(parts))
            case nodes.Add():
                return joined(parts)
            case nodes.List() | nodes.Tuple():
                return listed(parts)
            case nodes.Pair() if parts[0].text in _PLAIN_KEYS and parts[1].taint >= Taint.PART:
                self.store(f"[{parts[0].text}]", parts[1])  # message text, under a key like "name"
            case nodes.Not():
                return Value(trigger=parts[0].trigger)
        return either(parts)

    def _arguments(
        self, node: nodes.Call | nodes.Filter | nodes.Test
    ) -> tuple[list[Value], dict[str, Value]]:
        spread = [part for part in (node.dyn_args, node.dyn_kwargs) if part]
        named = {str(pair.key): self.value(pair.value) for pair in node.kwargs}
        return [self.value(part) for part in (*node.args, *spread)], named

    def _call(self, node: nodes.Call) -> Value:
        callee = node.node
        name = callee.name if isinstance(callee, nodes.Name) else ""
        known = len(self.prose)
        positional, named = self._arguments(node)
        arguments = [*positional, *named.values()]
        if isinstance(callee, nodes.Getattr):
            subject = self.value(callee.node)
            if callee.attr in _MUTATORS and isinstance(
                owner := callee.node, nodes.Name | nodes.Getattr
            ):
                # As a field, since the change outlives the loop or macro that makes it.
                key = f"{owner.name}()" if isinstance(owner, nodes.Name) else owner.attr
                self.store(key, gated(joined(arguments), self.gate))
            if not subject.is_namespace:
                return self._apply(callee.attr, subject, arguments, node)
        function = self.value(callee)
        if function.macro:
            return self.call_macro(function.macro, positional, named)
        if name == "namespace":
            for field, value in named.items():
                self.store(field, gated(value, self.gate))
            return either([Value(is_namespace=True), *positional])
        if name == "raise_exception":  # its argument never reaches the model
            while len(self.prose) > known:
                self.prose.popitem()
            return NOTHING
        return self._apply(name, function, arguments, node)

    def _apply(self, name: str, subject: Value, arguments: list[Value], node: nodes.Node) -> Value:
        """Give the result of a filter, test or method."""
        given = either(arguments)
        if name in ("get", "attr", "pop") and arguments:
            if name == "attr" and not arguments[0].text.isidentifier():
                self._escape(node, "the attr filter, with a name that is computed")
            return either([self._member(subject, arguments[0], node), *arguments[1:]])
        if name in ("format", "format_map"):
            if _CHARACTER_CODE.search(subject.text):
                self._escape(node, f"characters made from their codes by {quote(subject.text)}")
            if _FORMAT_FIELD.search(subject.internal):
                self._escape(node, f"the format string {quote(subject.internal)}")
            return _as_text(formatted(subject, arguments))
        if name == "join":
            pair = (subject, given) if isinstance(node, nodes.Filter) else (given, subject)
            return _as_text(glued(*pair))
        if name == "reverse":
            return backwards(subject)
        if name in _BY_ATTRIBUTE and arguments:
            member = self._member(subject, arguments[0], node)
            if given.internal:
                self._escape(node, f"the attribute {quote(given.internal)}")
            if name == "map" and arguments[0].text in _TEXT_KEYS | _PLAIN_KEYS:
                return member
            trigger = self._test([member, *arguments[2 - (name == "map") :]], node)
            return (member if name == "map" else subject)._replace(trigger=trigger)
        if name == "replace" and len(arguments) > 1:
            old, new = arguments[:2]
            trigger = self._test([subject, old], node)
            subject = replaced(subject, old, new)
            return either([subject, gated(new._replace(text="", phrase=""), trigger)])
        if name in _TO_TEXT:
            subject = _as_text(subject)
        if name in _NO_TEST:
            return either([subject, given]) if name in ("default", "d") else subject
        if name in ("select", "reject"):
            arguments = arguments[1:]  # after the test's name
        trigger = self._test([subject, *arguments], node)
        return (subject if subject.taint else either([subject, given]))._replace(trigger=trigger)

    def _member(self, owner: Value, key: Value, node: nodes.Node) -> Value:
        if key.internal:
            self._escape(node, f"the attribute {quote(key.internal)}")
        if owner.is_namespace:
            return either([self._fields.get(key.text, NOTHING), owner._replace(is_namespace=False)])
        if key.text in _PLAIN_KEYS or (key.text in _LOOP_COUNTERS and owner.taint):
            disguised = self._fields.get(f"[{key.text}]", NOTHING)
            return either([Value(trigger=owner.trigger), disguised]) if owner.taint else owner
        if owner.taint:
            return _as_text(owner) if key.text in _TEXT_KEYS else item_of(owner)
        return gated(owner, self._test([owner._replace(trigger=None), key], node))  # a lookup table

    def _slice(self, owner: Value, bounds: nodes.Slice) -> Value:
        trigger = either(map(self.value, bounds.iter_child_nodes())).trigger
        return gated(backwards(owner) if isinstance(bounds.step, nodes.Neg) else owner, trigger)

    def _test(self, sides: list[Value], node: nodes.Node) -> Trigger | None:
        """Give what decides a test: message text against a literal, here or in its operands."""
        inherited = either(sides).trigger
        needle = either(side for side in sides if not side.taint)
        taint, phrase = max(side.taint for side in sides), needle.phrase
        if not (needle.text or phrase) or taint < Taint.PART:
            return inherited
        if not phrase and taint is Taint.TEXT:  # "document" is a key of a part, but a word in text
            phrase = next(filter(wording.SCHEMA_WORD.fullmatch, needle.text.lower().split(GAP)), "")
        if phrase:
            self.phrases.setdefault(phrase, node.lineno)
        found = Trigger(bool(phrase), phrase or needle.text, node.lineno)
        return stronger(found, inherited)

    def _escape(self, node: nodes.Node, evidence: str) -> None:
        self.escapes[node.lineno, evidence] = None


def _as_text(value: Value) -> Value:
    return value._replace(taint=Taint.TEXT) if value.taint else value

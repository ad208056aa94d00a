"""Follow message text and literals through a template's statements, to what it writes.

Both sides of each branch are walked, loops are walked twice, and macros at each call.
"""

from collections import ChainMap
from collections.abc import Iterable

from jinja2 import nodes

from inert.jobs.auditing.templates.expressions import Expressions
from inert.jobs.auditing.templates.values import (
    NOTHING,
    Taint,
    Trigger,
    Value,
    either,
    gated,
    item_of,
    joined,
    stronger,
)


class Flow(Expressions):
    def __init__(self, tree: nodes.Template, max_steps: int) -> None:
        super().__init__(max_steps)
        self._macros: dict[str, dict[int, nodes.Macro]] = {}
        self._active: set[str] = set()
        self._looping = False
        self._exit: Trigger | None = None  # what decided a `break` or `continue` in this loop
        for block in tree.find_all(nodes.Block):  # `self.NAME()` writes one again, from anywhere
            self.store("self()", self._block(block.body))
        self.output = self._block(tree.body)

    def _block(self, body: Iterable[nodes.Node]) -> Value:
        outer, written = self.gate, []
        for node in body:
            written.append(self._statement(node))
            self.gate = stronger(self.gate, self._exit)
        self.gate = outer
        return joined(written)

    def _statement(self, node: nodes.Node) -> Value:
        self.step()
        match node:
            case nodes.Output():
                return gated(joined([self.value(part) for part in node.nodes]), self.gate)
            case nodes.If():
                return self._if(node)
            case nodes.For():
                return self._for(node)
            case nodes.Assign():
                self._bind(node.target, self._assigned(node.target, node.node))
            case nodes.AssignBlock():
                self._assign(node.target, self._filtered(node.body, node.filter))
            case nodes.FilterBlock():
                return gated(self._filtered(node.body, node.filter), self.gate)
            case nodes.With():
                for target, value in zip(node.targets, node.values, strict=True):
                    self._assign(target, self.value(value))
                return self._branches([(node.body, None), ([], None)])
            case nodes.Macro():
                self._macros.setdefault(node.name, {})[id(node)] = node
                self.scope[node.name] = Value(macro=node.name)
            case nodes.CallBlock():
                for parameter in node.args:  # what the macro hands back is not followed
                    self.scope[parameter.name] = Value(taint=Taint.TEXT)
                self.scope["caller"] = self._block(node.body)
                return gated(either([self.value(node.call), self.scope["caller"]]), self.gate)
            case nodes.Break() | nodes.Continue():
                self._exit = stronger(self._exit, self.gate)
            case nodes.Expr():
                self.value(node)
            case _:
                return self._block(node.iter_child_nodes())
        return NOTHING

    def _filtered(self, body: list[nodes.Node], node: nodes.Filter | None) -> Value:
        self.piped = self._block(body)
        return self.value(node) if node else self.piped

    def _if(self, node: nodes.If) -> Value:
        branches, trigger = [], None
        for case in (node, *node.elif_):
            trigger = stronger(self.value(case.test).trigger, trigger)
            branches.append((case.body, trigger))
        return self._branches([*branches, (node.else_, trigger)])

    def _branches(self, branches: list[tuple[list[nodes.Node], Trigger | None]]) -> Value:
        """Walk each branch from the same variables, then merge what they assigned."""
        scope, gate, written = self.scope, self.gate, []
        assigned: dict[str, list[Value]] = {}
        for body, trigger in branches:
            self.scope, self.gate = scope.new_child(), stronger(trigger, gate)
            written.append(self._block(body))
            for name, value in self.scope.maps[0].items():
                self.step()
                assigned.setdefault(name, []).append(value)
        self.scope, self.gate = scope, gate
        for name, values in assigned.items():
            kept = [scope.get(name, NOTHING)] if len(values) < len(branches) else []
            scope[name] = either(values + kept)
        return either(written)

    def _for(self, node: nodes.For) -> Value:
        items, written = self.value(node.iter), []
        looping, leaving, self._looping = self._looping, self._exit, True
        # Jinja drops what a loop assigns, except in namespaces, which the second round sees.
        scope = self.scope
        for _ in range(1 if looping else 2):
            self.scope = scope.new_child({"loop": Value(taint=items.taint)})
            self._assign(node.target, item_of(items))
            trigger = stronger(items.trigger, self.value(node.test).trigger if node.test else None)
            written.append(self._branches([(node.body, trigger), (node.else_, trigger)]))
        self.scope, self._looping, self._exit = scope, looping, leaving
        return either(written)

    def _assigned(self, target: nodes.Node, node: nodes.Node) -> Value:
        """In `x = x + more`, the gate decides only about `more`."""
        first, *rest = _terms(node)
        if _is(first, target):
            return joined([self.value(first), gated(joined([*map(self.value, rest)]), self.gate)])
        return gated(self.value(node), self.gate)

    def _assign(self, target: nodes.Node, value: Value) -> None:
        self._bind(target, gated(value, self.gate))

    def _bind(self, target: nodes.Node, value: Value) -> None:
        if isinstance(target, nodes.NSRef):
            self.store(target.attr, value)
        elif isinstance(target, nodes.Name):
            self.scope[target.name] = value
        else:
            for part in target.iter_child_nodes():
                self._bind(part, value)

    def call_macro(self, name: str, positional: list[Value], named: dict[str, Value]) -> Value:
        passed = either([*positional, *named.values()])
        if name in self._active:
            return passed
        self._active.add(name)
        scope, written = self.scope, []
        for macro in tuple(self._macros[name].values()):
            self.step(1 + len(macro.args))
            names = [parameter.name for parameter in macro.args]
            defaults = zip(reversed(names), map(self.value, reversed(macro.defaults)), strict=False)
            local = dict.fromkeys(names, NOTHING) | dict(defaults)
            local |= dict(zip(names, positional, strict=False)) | named
            self.scope = ChainMap(local | {"varargs": passed, "kwargs": passed}, *scope.maps)
            written.append(self._block(macro.body))
            self.scope = scope
        self._active.remove(name)
        return either(written)


def _terms(node: nodes.Node) -> list[nodes.Node]:
    if not isinstance(node, nodes.Add | nodes.Concat):
        return [node]
    return [term for part in node.iter_child_nodes() for term in _terms(part)]


def _is(node: nodes.Node, target: nodes.Node) -> bool:
    if isinstance(target, nodes.NSRef):
        return isinstance(node, nodes.Getattr) and node.attr == target.attr
    return isinstance(node, nodes.Name) and node.name == getattr(target, "name", None)

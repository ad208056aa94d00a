"""Fold dotted tensor names into a short tree, showing each kind of repeated layer once."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

_MAX_DEPTH = 32  # deeper parts stay joined, which bounds the recursion
_NUMBER = re.compile(r"(\d+)")


class Row(NamedTuple):
    label: str  # indented
    leaf: Hashable | None  # what the caller gave for a tensor; None for a branch


class _Node:
    def __init__(self) -> None:
        self.leaf: Hashable | None = None
        self.children: defaultdict[str, _Node] = defaultdict(_Node)
        self.kind = 0  # equal for nodes with the same names and leaves below them


def fold(leaves: Mapping[str, Hashable]) -> list[Row]:
    root = _Node()
    for name, leaf in leaves.items():
        node = root
        for part in name.split(".", _MAX_DEPTH):
            node = node.children[part]
        node.leaf = leaf
    _classify(root, {})
    return list(_rows(root, ""))


def natural(name: str) -> list[Any]:
    """A sort key that puts layer 2 before layer 10: text, a number's length, its digits, ..."""
    first, *rest = _NUMBER.split(name)
    key: list[Any] = [first]
    for at in range(0, len(rest), 2):
        key += len(rest[at]), rest[at], rest[at + 1]
    return key


def _classify(node: _Node, kinds: dict[Hashable, int]) -> int:
    below = frozenset((part, _classify(child, kinds)) for part, child in node.children.items())
    node.kind = kinds.setdefault((node.leaf, below), len(kinds))
    return node.kind


def _rows(node: _Node, indent: str) -> Iterator[Row]:
    for label, child in _groups(node):
        while child.leaf is None and len(only := _groups(child)) == 1:  # one path is one row
            label, child = f"{label}.{only[0][0]}", only[0][1]
        yield Row(indent + label, child.leaf)
        yield from _rows(child, indent + "  ")


def _groups(node: _Node) -> list[tuple[str, _Node]]:
    """Merge children that are alike and whose names differ only in a final number."""
    groups: dict[Hashable, tuple[str, _Node, list[str]]] = {}
    for part, child in node.children.items():
        stem = part.rstrip("0123456789")
        number = part[len(stem) :]
        key = (stem, child.kind) if 0 < len(number) < 19 else part
        groups.setdefault(key, (stem, child, []))[2].append(number)
    found = [
        (stem, sorted(numbers, key=natural), child) for stem, child, numbers in groups.values()
    ]
    found.sort(key=lambda group: natural(group[0] + group[1][0]))
    return [(stem + _ranges(numbers), child) for stem, numbers, child in found]


def _ranges(numbers: list[str]) -> str:
    if len(numbers) == 1:
        return numbers[0]
    runs = [
        [n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: int(p[1]) - p[0])
    ]
    parts = [run[0] if len(run) == 1 else f"{run[0]}..{run[-1]}" for run in runs]
    if len(parts) > 5:
        parts = [*parts[:2], "...", f"{parts[-1]} ({len(numbers)} in all)"]
    return f"{{{','.join(parts)}}}"

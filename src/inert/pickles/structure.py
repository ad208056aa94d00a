"""Name every tensor that a pickle's value holds, by the path that leads to it.

A tensor that several paths lead to gets each name, as tied weights do in a state dict. What only
an attribute leads to is named once. Objects may point back to their owners, as hooks and
omegaconf's nodes do; dicts and lists that hold themselves are refused.
"""

from collections import defaultdict, deque
from typing import Any

from msgspec import Struct

from inert.errors import FormatError
from inert.pickles.context import Context
from inert.pickles.data import Pickle
from inert.pickles.nodes import HOLDERS, Node, look_inside
from inert.pickles.rebuilding import Rebuilder
from inert.pickles.views import Tensor

MAX_DEPTH = 200
MAX_HOLDERS = 4_000_000  # tensors, dicts, lists and objects
MAX_REPEATS = 500_000  # visits to shared values, beyond one for each opcode
MAX_UNFOLDED = 100_000_000  # the values in plain data, counting shared ones each time
MAX_NAMES = 200_000_000  # characters

Path = tuple[str, ...]


class Leaf(Struct, gc=False):
    """A tensor, or with None a value that holds no tensor."""

    path: Path
    tensor: Tensor | None
    module: int | None  # the length of the path to the outermost module that holds it
    is_attribute: bool  # whether `state_dict()` would pass it over


def leaves(pickle: Pickle, context: Context) -> list[Leaf]:
    return _Walk(pickle, context).leaves


def _refusal(cause: str) -> FormatError:
    return FormatError(f"{cause}; no real checkpoint does, so do not trust this file")


class _Walk:
    def __init__(self, pickle: Pickle, context: Context) -> None:
        self.leaves: list[Leaf] = []
        self._nodes: dict[int, Node] = {}  # by the id of a value, which its parent keeps alive
        self._spare = self._allowance = MAX_REPEATS + pickle.opcodes
        self._names = 0
        self._sizes: dict[int, int | None] = {}
        self._live = self._survey(pickle.value, Rebuilder(context))
        self._spare = MAX_REPEATS + self._allowance - self._spare
        self._open: dict[int, int] = {}  # the path's values -> how many objects lie above each
        self._seen: set[int] = set()
        self._later: deque[tuple[Any, Path, int, int | None]] = deque()
        self._visit(pickle.value, (), 0, None, 0)
        self._attributes()

    def _spend(self, count: int) -> None:
        self._spare -= count
        if self._spare < 0:
            raise _refusal(
                f"it shares values so heavily that they repeat past the limit of {MAX_REPEATS}"
            )

    def _survey(self, root: Any, rebuilder: Rebuilder) -> set[int]:
        """Open each value once, and find those that lead to a tensor."""
        nodes, parents, found = self._nodes, defaultdict(list), []
        pending = deque([(root, 0)] if type(root) in HOLDERS else [])
        while pending:
            value, depth = pending.popleft()
            if (key := id(value)) in nodes:
                continue
            self._check_depth(depth)
            if len(nodes) + len(pending) >= MAX_HOLDERS:
                raise FormatError(
                    f"it has more than the limit of {MAX_HOLDERS} tensors, dicts, lists and "
                    "objects; save the weights alone, in several files if need be"
                )
            node = nodes[key] = look_inside(value, rebuilder)
            if node.tensor is not None:
                found.append(key)
            edges = node.children + node.attributes
            self._spend(len(edges) + node.work)
            for _, child in edges:
                if type(child) in HOLDERS:
                    parents[id(child)].append(key)
                    pending.append((child, depth + 1))
        live = set(found)
        while found:
            fresh = [key for key in parents.pop(found.pop(), ()) if key not in live]
            live.update(fresh)
            found += fresh
        return live

    def _visit(self, value: Any, path: Path, length: int, module: int | None, objects: int) -> None:
        key = id(value)
        if key not in self._live:
            self._unfolded(value, len(self._open))
            self._add(Leaf(path, None, module, False), length)
            return
        node = self._nodes[key]
        if key in self._open:
            if self._open[key] == objects:
                raise _refusal("it has a cyclic dict or list, which holds itself")
            return
        self._check_depth(len(self._open))
        if module is None and node.kind == "module":
            module = len(path)
        if node.tensor is not None:
            self._add(Leaf(path, node.tensor, module, False), length)
        if key not in self._seen:
            self._seen.add(key)
            self._defer(node.attributes, path, length, module)
        self._open[key] = objects
        self._spend(len(node.children))
        objects += node.kind != "plain"
        for name, child in node.children:
            # A layer with no weights, or an empty `bias`, is nothing to report.
            if id(child) in self._live or (name is not None and node.kind != "module"):
                below = path if name is None else (*path, name)
                self._visit(child, below, length + len(name or "") + 1, module, objects)
        del self._open[key]

    def _attributes(self) -> None:
        """Name the tensors that no path of state led to, each by its shortest path."""
        while self._later:
            value, path, length, module = self._later.popleft()
            if id(value) in self._seen:
                continue
            self._seen.add(id(value))
            self._check_depth(len(path))
            node = self._nodes[id(value)]
            if node.tensor is not None:
                self._add(Leaf(path, node.tensor, module, True), length)
            self._defer(node.children + node.attributes, path, length, module)

    def _defer(self, edges: list[Any], path: Path, length: int, module: int | None) -> None:
        for name, child in edges:
            if id(child) in self._live:
                below = path if name is None else (*path, name)
                self._later.append((child, below, length + len(name or "") + 1, module))

    def _add(self, leaf: Leaf, length: int) -> None:
        self._names += length
        if self._names > MAX_NAMES:
            raise _refusal(f"its names pass the limit of {MAX_NAMES} characters in all")
        self.leaves.append(leaf)

    def _unfolded(self, value: Any, depth: int) -> int:
        """Count plain data as a reader that copies it would, holding it to the same limits."""
        key = id(value)
        if (node := self._nodes.get(key)) is None or node.kind != "plain":
            return 1
        if key not in self._sizes:
            self._check_depth(depth)
            self._sizes[key] = None
            self._sizes[key] = 1 + sum(self._unfolded(c, depth + 1) for _, c in node.children)
        if (size := self._sizes[key]) is None:
            raise _refusal("it has a cyclic dict or list, which holds itself")
        if size > MAX_UNFOLDED:
            raise _refusal(f"its shared values unfold past the limit of {MAX_UNFOLDED}")
        return size

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _refusal(f"it nests deeper than the limit of {MAX_DEPTH}")

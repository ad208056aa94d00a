"""Look inside one value of a pickle: what it holds, under which keys, and whether that is state."""

from collections.abc import Iterable
from math import prod
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from inert.pickles import arrays
from inert.pickles.data import (
    Global,
    Persistent,
    Record,
    as_bytes,
    entries,
    fields,
    maker_of,
    padded,
)
from inert.pickles.machine import LONG_TEXT
from inert.pickles.rebuilding import Rebuilder
from inert.pickles.views import Joined, Tensor, Unstorable, View, checked_shape, malformed

# A key of None adds nothing to the name.
Edge: TypeAlias = tuple[str | None, Any]

HOLDERS = frozenset({tuple, list, Record, Persistent, View, Joined, Unstorable})

_DICTS = ("builtins.dict", "collections.OrderedDict", "collections.defaultdict")
_FIRST_ARGUMENT = (  # calls that stand for their first argument
    "builtins.set",
    "builtins.frozenset",
    "builtins.tuple",
    "collections.deque",
    "torch.jit._pickle.restore_type_tag",
    "torch.jit._pickle.build_tensorlist",
)
_MODULE_STATE = ("_parameters", "_buffers", "_modules")
_COMPILED = "torch._dynamo.eval_frame.OptimizedModule"  # what torch.compile wraps a module in
_QUANTIZED_MODULES = ("torch.ao.nn.", "torch.nn.quantized.", "torch.nn.intrinsic.quantized.")
_MAX_SPELLED = 256  # spelling copies a key, and one key may be used any number of times
_PADDLE_PIECES = "UnpackBigParamInfor@@"
_PADDLE_NAMES = "StructuredToParameterName@@"


class Node(Struct, gc=False):
    kind: Literal["plain", "object", "module"]
    children: list[Edge]
    attributes: list[Edge]  # what `state_dict()` would not give
    tensor: Tensor | None = None
    work: int = 0  # values that were read to open it, besides those above


def look_inside(value: Any, rebuilder: Rebuilder) -> Node:
    """Open a value of one of the `HOLDERS` types."""
    if type(value) in (tuple, list):
        # A long list of numbers or words needs no key for each.
        return Node("plain", [] if HOLDERS.isdisjoint(map(type, value)) else _numbered(value), [])
    if isinstance(value, View | Joined | Unstorable):
        return Node("object", [], [], value)
    if found := rebuilder.rebuild(value):
        node = Node("object", list(found.parts), [], found.tensor)
        if found.attributes is not None:
            node.attributes.append((None, _unslotted(found.attributes)))
        return node
    if type(value) is Persistent:
        return Node("object", [], [])
    return _module(value, rebuilder) or _record(value, rebuilder)


def _record(record: Record, rebuilder: Rebuilder) -> Node:
    maker, pairs = maker_of(record), record.pairs or ()
    is_dict = record.maker is None or maker in _DICTS
    is_bare = is_dict and not (record.args or record.state or record.items)
    if is_bare and HOLDERS.isdisjoint(map(type, pairs)):  # a vocabulary needs no key for each word
        return Node("plain", [], [], None, len(pairs) // 2)
    children = _numbered(record.items or ())
    hidden: list[Edge] = [("maker", record.maker)] if type(record.maker) is Record else []
    for position, (key, value) in enumerate(entries(record)):
        text = _text(key, position)
        (hidden if text == _PADDLE_NAMES else children).append((text, value))
        if type(key) in HOLDERS:
            hidden.append((f"{text}.key", key))
    if _PADDLE_PIECES in fields(record):
        children = _rejoined(children, fields(record), rebuilder)
    if is_dict:
        hidden += [(None, part) for part in (record.state, record.args) if part]
        return Node("plain", children, hidden)
    if maker in _FIRST_ARGUMENT:
        children.append((None, padded(record.args, 1)[0]))
    elif maker == "copyreg._reconstructor":  # protocols 0 and 1: class, base, the base's value
        children.append((None, padded(record.args, 3)[2]))
    elif record.args:
        children.append((None, record.args))
    if record.state is not None:
        children.append((None, _unslotted(record.state)))
    return Node("object", children, hidden)


def _module(record: Record, rebuilder: Rebuilder) -> Node | None:
    """Open a torch module as its `state_dict()` would."""
    maker = maker_of(record)
    if maker == _COMPILED:
        return Node("module", [("_orig_mod", padded(record.args, 1)[0])], [(None, record.args)])
    is_graph = maker == "torch.fx.graph_module.reduce_graph_module"
    state = fields(padded(record.args, 1)[0] if is_graph else _unslotted(record.state))
    transient: list[Any] = []
    children: list[Edge] = []
    attributes: list[Edge] = []
    declared = rebuilder.context.declared
    if state and type(record.maker) is Global and (names := declared(record.maker)) is not None:
        for key, value in state.items():
            is_module = bool(maker_of(value)) and declared(value.maker) is not None
            (children if key in names or is_module else attributes).append((_text(key), value))
    elif all(type(state.get(key)) is Record for key in _MODULE_STATE):
        transient = _members(state.get("_non_persistent_buffers_set"))
        unsaved = {name for name in transient if type(name) is str}
        for group in _MODULE_STATE:
            for key, value in fields(state[group]).items():
                is_state = group != "_buffers" or key not in unsaved
                (children if is_state else attributes).append((_text(key), value))
        attributes += [(_text(k), v) for k, v in state.items() if k not in _MODULE_STATE]
    else:
        return None
    if maker.startswith(_QUANTIZED_MODULES):  # these keep their weights in plain attributes
        children += [edge for edge in attributes if maker_of(edge[1]) == "torch.ScriptObject"]
    attributes += [(None, part) for part in (record.args, record.items, record.pairs) if part]
    return Node("module", children, attributes, None, len(transient))


def _rejoined(children: list[Edge], values: dict[str, Any], rebuilder: Rebuilder) -> list[Edge]:
    """Before protocol 4, Paddle cuts an array of over 1 GiB into flat pieces."""
    joined: list[Edge] = []
    used = {_PADDLE_PIECES}
    for name, plan in fields(values[_PADDLE_PIECES]).items():
        keys, shape = fields(plan).get("slices"), checked_shape(fields(plan).get("OriginShape"))
        if type(keys) is not list or not all(type(k) is str and k not in used for k in keys):
            raise malformed("a split Paddle parameter does not list its pieces")
        pieces = tuple(rebuilder.dense(values.get(key)) for key in keys)
        if len({p.dtype for p in pieces}) != 1 or sum(prod(p.shape) for p in pieces) != prod(shape):
            raise malformed("a split Paddle parameter's pieces do not fit its shape")
        used.update(keys)
        joined.append((_text(name), Joined(pieces, shape)))
    return [edge for edge in children if edge[0] not in used] + joined


def _numbered(values: Iterable[Any]) -> list[Edge]:
    return [(str(n), value) for n, value in enumerate(values)]


def _unslotted(state: Any) -> Any:
    """Merge the state of an object with slots, which is a pair of dicts or of None and a dict."""
    if type(state) is not tuple or len(state) != 2:
        return state
    if not all(part is None or (type(part) is Record and part.maker is None) for part in state):
        return state
    return Record(pairs=[value for part in state if part for value in part.pairs or ()])


def _members(names: Any) -> list[Any]:
    if maker_of(names) == "builtins.set":
        (names,) = padded(names.args, 1)
    return names if type(names) is list else []


def _unwrapped(key: Any) -> Any:
    """Give the plain value of a key that is a NumPy scalar, an enum, or of a subclass of str."""
    if type(key) is not Record or not key.args or as_bytes(key) is not None:
        return key
    if maker_of(key) == arrays.SCALAR:
        value = arrays.label(key)
    else:  # the value comes last, after any classes
        *classes, value = key.args[:4]
        value = value if all(type(part) is Global for part in classes) else None
    return value if type(value) in (str, int) else key


def _text(key: Any, position: int = 0) -> str:
    """Spell a key for a tensor's name. One that has no spelling goes by its position."""
    key = _unwrapped(key)
    kind = type(key)
    if kind is str and len(key) < LONG_TEXT and (key.isascii() or key.isprintable()):
        return str(key)
    if kind is str and len(key) <= _MAX_SPELLED:
        return str(key).encode(errors="backslashreplace").decode()  # a surrogate is not UTF-8
    if kind in (bytes, Record) and type(raw := as_bytes(key)) is bytes and len(raw) <= _MAX_SPELLED:
        return raw.decode(errors="backslashreplace")
    if key is None or kind in (bool, float) or (kind is int and key.bit_length() < 128):
        return str(key)
    if kind is tuple and len(key) <= 8 and all(type(part) is not tuple for part in key):
        return ".".join(_text(part, position)[:_MAX_SPELLED] for part in key)
    return f"#{position}"

"""The values that a pickle is read into, besides None, numbers, text, bytes, tuples and lists.

They may be cyclic, very deep or heavily shared, so never hash, compare or print a container.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct


class Global(Struct, frozen=True):
    """A name that unpickling would import, spelled as in the file."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


class Span(Struct, frozen=True):
    """A long string that was left in the file: `size` bytes at `offset`, UTF-8 if `text`."""

    offset: int
    size: int
    text: bool


@dataclass(slots=True, eq=False, repr=False)
class Record:
    """A call that was not made, and what the pickle then did to its result.

    A plain dict is a record with no `maker`. Its keys stay in a list, since hashing them would
    let a file choose the cost.
    """

    maker: Any = None
    args: tuple[Any, ...] = ()
    state: Any = None
    items: list[Any] | None = None  # what was appended
    pairs: list[Any] | None = None  # what was set: key, value, key, value...
    named: dict[str, Any] | None = None  # kept by `fields`, as many objects may share one dict


@dataclass(slots=True, eq=False, repr=False)
class Persistent:
    """A reference to something that the container keeps outside the pickle."""

    id: Any


@dataclass(eq=False, repr=False)
class Pickle:
    """One stream. If it is broken, `error` says how, and the rest is what was seen until then."""

    value: Any = None
    imports: list[Global] = field(default_factory=list)  # each once, in order
    calls: list[Record] = field(default_factory=list)
    references: list[Persistent] = field(default_factory=list)
    error: str | None = None
    too_large: bool = False  # the error is a limit, and the stream may be sound
    opcodes: int = 0


_RENAMED = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
    "torch.tensor": "torch._tensor",
}


def name_of(value: Any) -> str:
    """Give a global's dotted name as it is spelled today, or "" for any other value."""
    if type(value) is not Global:
        return ""
    return f"{_RENAMED.get(value.module, value.module)}.{value.name}"


def maker_of(value: Any) -> str:
    """Give the dotted name of what a record would have called, or ""."""
    return name_of(value.maker) if type(value) is Record else ""


def fields(value: Any) -> dict[str, Any]:
    """Give the entries of a dict that have text keys; nothing for any other value."""
    if type(value) is not Record or not value.pairs:
        return {}
    if value.named is None:
        value.named = {key: item for key, item in entries(value) if type(key) is str}
    return value.named


def entries(record: Record) -> Iterator[tuple[Any, Any]]:
    pairs = iter(record.pairs or ())
    return zip(pairs, pairs, strict=True)


def padded(values: Any, count: int) -> tuple[Any, ...]:
    """Give exactly `count` items of a tuple or list, with None for those that it lacks."""
    given = values[:count] if type(values) in (tuple, list) else ()
    return (*given, *(None,) * (count - len(given)))


def as_bytes(value: Any) -> bytes | Span | None:
    """Give the bytes that a value stands for in any protocol, if it stands for bytes."""
    if maker_of(value) == "builtins.bytearray" and len(value.args) == 1:
        value = value.args[0]
    if type(value) is bytes or (type(value) is Span and not value.text):
        return value
    if type(value) is str:  # from Python 2, where it was bytes
        return _encoded(value, "utf-8")
    maker = maker_of(value)
    if maker in ("builtins.bytes", "builtins.bytearray") and not value.args:
        return b""
    if maker == "_codecs.encode" and value.args[1:3] == ("latin1",):  # before protocol 3
        text = value.args[0]
        if type(text) is Span and text.text:
            return text
        return _encoded(text, "latin1") if type(text) is str else None
    return None


def _encoded(text: str, encoding: str) -> bytes | None:
    try:
        return text.encode(encoding, "surrogateescape")
    except UnicodeError:
        return None

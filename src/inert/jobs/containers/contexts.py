"""Resolve what a pickle refers to, in each of the containers that torch has used."""

import re
from typing import Any

from inert.errors import FormatError, quote
from inert.jobs.containers import tars
from inert.jobs.containers.detection import is_legacy
from inert.jobs.containers.parts import Region, damaged, file_of, string_at
from inert.jobs.containers.zips import Member
from inert.pickles.data import Global, Persistent, Pickle, as_bytes, padded
from inert.pickles.machine import interpret
from inert.pickles.views import ELEMENT_BYTES, Storage, View, is_count, storage_dtype, view
from inert.storage.source import Source

_LEGACY_VERSION = 1001
_COUNT_BYTES = 8
_SCRIPT_MODULE = re.compile(
    r"^class (\w+)\(Module\):\n  __parameters__ = \[(.*)\]\n(?:  __buffers__ = \[(.*)\]\n)?",
    re.MULTILINE,
)


def intact(pickle: Pickle) -> Pickle:
    if pickle.too_large:
        raise FormatError(
            f"its pickle is too large: {pickle.error}; save the weights alone, with torch.save "
            "or with pickle's protocol 4, and in several files if need be"
        )
    if pickle.error:
        raise damaged(f"its pickle is broken: {pickle.error}")
    return pickle


class Plain:
    """A pickle on its own, which holds its values as strings. The others build on it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.imports: list[Global] = []  # those of pickles other than the main one
        # By the id of a string, which is kept so that the id stays its own.
        self._data: dict[int, tuple[Any, Source]] = {}
        self._embedded: dict[int, Storage] = {}

    def referenced(self, key: Any) -> Storage | View | None:
        raise FormatError(
            "the pickle refers to data outside itself; if it is the data.pkl of an unpacked "
            "checkpoint, convert the whole zip file"
        )

    def data(self, string: Any) -> Source:
        inner = string.args[0] if getattr(string, "args", None) else string
        if id(inner) not in self._data:
            if (found := as_bytes(string)) is None:
                raise damaged("an array's values are not bytes")
            self._data[id(inner)] = inner, string_at(self.source, found)
        return self._data[id(inner)][1]

    def embedded(self, string: Any) -> Storage:
        source = self.data(string)
        if id(source) not in self._embedded:
            pickle, context = read_stream(source)
            found = (
                context.referenced(pickle.value.id) if type(pickle.value) is Persistent else None
            )
            if not isinstance(found, Storage):
                raise damaged("a tensor's bytes hold no storage")
            self.imports += [*pickle.imports, *context.imports]
            self._embedded[id(source)] = found
        return self._embedded[id(source)]

    def declared(self, kind: Global) -> frozenset[str] | None:
        return None


class Zipped(Plain):
    """torch's zip: `data.pkl`, with each storage as the member `data/KEY`."""

    def __init__(self, source: Source, members: dict[str, Member], folder: str, part: str) -> None:
        super().__init__(source)
        self._members, self._folder, self._part = members, folder, part
        self._storages: dict[str, Storage] = {}
        self._classes: dict[str, dict[str, frozenset[str]]] = {}
        order = members.get(f"{folder}byteorder")
        self._order = b"little" if order is None else order.read(0, 16)
        if self._order not in (b"little", b"big"):
            raise damaged(f"the archive has the unknown byte order {quote(self._order)}")

    def referenced(self, key: Any) -> Storage:
        tag, kind, name, _, count = padded(key, 5)
        if tag != "storage" or type(name) is not str or not is_count(count):
            raise damaged("the pickle refers to something that is no storage")
        dtype, path = storage_dtype(kind), f"{self._folder}{self._part}/{name}"
        if (member := self._members.get(path)) is None:
            raise damaged(f"the archive lacks the member {quote(path)}")
        if (size := count * ELEMENT_BYTES[dtype]) != member.size:
            raise damaged(f"the member {quote(path)} should have {size} bytes, not {member.size}")
        storage = self._storages.setdefault(name, Storage(member, dtype, self._order == b"big"))
        if storage.dtype != dtype and size:
            raise damaged(f"the member {quote(path)} is used as {storage.dtype} and as {dtype}")
        return storage if size else Storage(member, dtype)

    def declared(self, kind: Global) -> frozenset[str] | None:
        """Read the lists at the top of a class in the archive's code, as text."""
        if kind.module not in self._classes:
            member = self._members.get(f"{self._folder}code/{kind.module.replace('.', '/')}.py")
            code = member.as_pickle().read(0, member.size) if member else b""
            self._classes[kind.module] = {
                name: frozenset(re.findall(r'"([^"]*)"', parameters + buffers))
                for name, parameters, buffers in _SCRIPT_MODULE.findall(
                    code.decode(errors="replace")
                )
            }
        return self._classes[kind.module].get(kind.name)


class Legacy(Plain):
    """torch's stream: five pickles, then each storage as a count and little-endian values."""

    def __init__(self, source: Source, pickle: Pickle, keys: Any, at: int) -> None:
        super().__init__(source)
        claims: dict[str, tuple[str, int]] = {}
        for reference in pickle.references:
            tag, kind, key, _, count = padded(reference.id, 5)
            if tag != "module":
                if tag != "storage" or type(key) is not str or not is_count(count):
                    raise damaged("the pickle refers to something that is no storage")
                claim = (storage_dtype(kind), count)
                if claims.setdefault(key, claim) != claim and (count or claims[key][1]):
                    raise damaged(f"the storage {quote(key)} has two types or sizes")
        if type(keys) is not list or not all(type(key) is str for key in keys):
            raise damaged("the list of storages is malformed")
        if sorted(keys) != sorted(claims):
            raise damaged("the list of storages contradicts the pickle")
        self._regions: dict[str, Source] = {}
        for key in keys:
            dtype, count = claims[key]
            self._regions[key] = Region(source, at + _COUNT_BYTES, count * ELEMENT_BYTES[dtype])
            if (stored := int.from_bytes(source.read(at, _COUNT_BYTES), "little")) != count:
                raise damaged(f"the storage {quote(key)} should have {count} values, not {stored}")
            at += _COUNT_BYTES + self._regions[key].size
        self.end = at

    def referenced(self, key: Any) -> Storage | None:
        tag, kind, name, _, _, window = padded(key, 6)
        if tag == "module":  # a class, with its source code
            return None
        storage = Storage(self._regions[name], storage_dtype(kind))
        return storage if window is None else _window(storage, *padded(window, 3)[1:])


class Tarred(Plain):
    """torch's tar, where tensors are listed outside the pickle too."""

    def __init__(self, members: dict[str, Source]) -> None:
        super().__init__(members["pickle"])
        self._objects: dict[str, Storage | View] = {}
        for pickle, data in tars.table("storages", members["storages"]):
            if data is None:
                self.imports += intact(pickle).imports
            else:
                self._add(pickle.value[0], Storage(data, storage_dtype(pickle.value[2])))
        if type(pickle.value) is not list:
            raise damaged("the list of storage views is malformed")
        for key, root, offset, count in (padded(entry, 4) for entry in pickle.value):
            self._add(key, _window(self._storage(root), offset, count))
        for pickle, data in tars.table("tensors", members["tensors"]):
            if data is None:
                self.imports += intact(pickle).imports
            else:
                storage = self._storage(pickle.value[1])
                # Old torch gave an empty tensor no dimensions; it had no scalars.
                geometry = data if data[1] or storage.data.size else (0, (0,), (1,))
                self._add(pickle.value[0], view(storage, storage.dtype, *geometry))

    def referenced(self, key: Any) -> Storage | View | None:
        if type(key) is tuple:  # a class, with its source code
            return None
        if (found := self._objects.get(_tar_key(key))) is None:
            raise damaged("the archive lacks a tensor or storage that it refers to")
        return found

    def _storage(self, key: Any) -> Storage:
        if not isinstance(found := self.referenced(key), Storage):
            raise damaged("a tensor has no storage")
        return found

    def _add(self, key: Any, value: Storage | View) -> None:
        if self._objects.setdefault(_tar_key(key), value) is not value:
            raise damaged("the archive lists one tensor or storage twice")


def read_stream(source: Source) -> tuple[Pickle, Plain]:
    """Read a file that starts with a pickle: torch's legacy stream, or one plain pickle."""
    file = file_of(source)
    first = intact(interpret(file, source.size))
    if is_legacy(first):
        version, system, pickle, keys = (intact(interpret(file, source.size)) for _ in range(4))
        if version.value != _LEGACY_VERSION:
            raise damaged("the stream has an unknown version")
        context = Legacy(source, pickle, keys.value, file.tell())
        context.imports += [name for p in (first, version, system, keys) for name in p.imports]
        _require_end(source, context.end)
        return pickle, context
    _require_end(source, file.tell())
    return first, Plain(source)


def _require_end(source: Source, end: int) -> None:
    if end < source.size:
        raise FormatError(
            f"{source.size - end} bytes follow the checkpoint, which ends at byte {end}, and "
            "they would be lost; save one object to each file, or cut the file there"
        )


def _window(storage: Storage, offset: Any, count: Any) -> Storage:
    if not is_count(offset) or not is_count(count):
        raise damaged("a view of a storage is malformed")
    size = ELEMENT_BYTES[storage.dtype]
    return Storage(Region(storage.data, offset * size, count * size), storage.dtype)


def _tar_key(key: Any) -> str:
    if type(key) is str or (type(key) is int and key.bit_length() <= 64):
        return str(key)
    raise damaged("the archive has a malformed key")

"""List every pickle stream in a file, however it is packed and whether or not it is whole."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from inert.errors import FormatError
from inert.format.identify import HEAD_BYTES
from inert.jobs.containers import npy, tars
from inert.jobs.containers.detection import acts, detect, is_legacy, kind_of
from inert.jobs.containers.parts import Region, file_of, string_at
from inert.jobs.containers.zips import Archive, Member
from inert.pickles.data import Global, Pickle, Record, as_bytes, maker_of
from inert.pickles.machine import interpret
from inert.pickles.rebuilding import FROM_BYTES
from inert.storage.source import Source

MAX_NESTING = 4
MAX_NESTED_BYTES = 1 << 30  # what a file may hold beyond MAX_NESTING times its own size
LEGACY_PICKLES = 5  # magic number, version, system, the object, storage keys; then raw data

_PICKLE_NAMES = (".pkl", ".pickle", "_pkl")


class Stream(NamedTuple):
    """A pickle, or, with `is_pickle` false, a fault in the container that may hide one."""

    place: str  # such as "archive/data.pkl" or "pickle at byte 15"; nested places join with " > "
    imports: list[Global]  # for a broken stream, those seen before the break
    calls: list[Record]
    error: str | None
    is_pickle: bool = True


def pickle_streams(source: Source) -> Iterator[Stream]:
    """Yield nothing for a file that holds no pickle. Damage is yielded, and never raised."""
    return _Search(source.size).guarded("", partial(_Search.file, source=source))


_Look = Callable[["_Search", str], Iterator[Stream]]


class _Search:
    def __init__(self, size: int) -> None:
        self._depth = 0
        self._budget = MAX_NESTED_BYTES + MAX_NESTING * size

    def guarded(self, place: str, look: _Look, size: int = 0) -> Iterator[Stream]:
        self._depth += 1
        self._budget -= size
        try:
            if self._depth > MAX_NESTING + 1 or self._budget < 0:
                raise FormatError(
                    f"it passes the limits on nested files: {MAX_NESTING} levels, and "
                    f"{MAX_NESTED_BYTES} bytes beyond {MAX_NESTING} times the file's size"
                )
            yield from look(self, place)
        except (FormatError, UnicodeError) as error:
            yield Stream(place or "the file", [], [], str(error), is_pickle=False)
        finally:
            self._depth -= 1

    def file(self, place: str, source: Source) -> Iterator[Stream]:
        kind = detect(source)
        if kind == "zip":
            yield from self._zip(place, Archive(source))
        elif kind == "tar":
            for name, member in tars.members(source):
                look = partial(_Search._tar_member, name=name, source=member)
                yield from self.guarded(_within(place, name), look, member.size)
        elif kind == "npy":
            header = npy.read_header(source.read(0, npy.HEAD_BYTES))
            data = Region(source, header.start, source.size - header.start)
            if header.of_objects or (header.pickled and detect(data) == "pickle"):
                yield from self._sequence(place, data)
        elif kind == "pickle":
            yield from self._sequence(place, source)
        if kind in ("safetensors", "tar"):  # the same bytes may be a pickle too
            first = interpret(file_of(source), source.size)
            if acts(first):
                yield from self._found(_within(place, "pickle at byte 0"), first, source)

    def _zip(self, place: str, archive: Archive) -> Iterator[Stream]:
        storages = (f"{archive.folder}data/", f"{archive.folder}constants/")
        for member in archive.members:
            is_storage = archive.is_torch and member.path.startswith(storages)
            if member.path.lower().endswith(_PICKLE_NAMES) or not is_storage:
                look = partial(_Search._zip_member, member=member)
                yield from self.guarded(_within(place, member.path), look, member.size)
        archive.by_name()

    def _zip_member(self, place: str, member: Member) -> Iterator[Stream]:
        head = member.head(npy.HEAD_BYTES)
        kind = kind_of(head[:HEAD_BYTES], member.size)
        if kind == "pickle" or (not kind and member.path.lower().endswith(_PICKLE_NAMES)):
            try:
                source = member.as_pickle()
            except FormatError:  # a loader that skips the CRC check would still run it
                yield from self._sequence(place, member.as_pickle(check=False))
                raise
            yield from self._sequence(place, source)
        elif kind != "npy" or npy.read_header(head).pickled:
            yield from self.file(place, member if kind else member.as_pickle())

    def _tar_member(self, place: str, name: str, source: Source) -> Iterator[Stream]:
        if name in ("storages", "tensors"):
            for pickle, data in tars.table(name, source):
                if data is None:
                    yield from self._found(place, pickle, source)
        elif name in ("pickle", "sys_info"):
            yield from self._sequence(place, source)
        else:
            yield from self.file(place, source)

    def _sequence(self, place: str, source: Source) -> Iterator[Stream]:
        """Read pickles that follow one another, up to the end or to a legacy stream's data."""
        file, count, legacy = file_of(source), 0, False
        while not count or (count < LEGACY_PICKLES if legacy else file.tell() < source.size):
            start = file.tell()
            pickle = interpret(file, source.size)
            here = _within(place, f"pickle at byte {start}") if start or not place else place
            yield from self._found(here, pickle, source)
            if pickle.error:
                return
            legacy, count = legacy or (not count and is_legacy(pickle)), count + 1

    def _found(self, place: str, pickle: Pickle, source: Source) -> Iterator[Stream]:
        yield Stream(place, pickle.imports, pickle.calls, pickle.error)
        # A tensor that plain `pickle` saved carries a whole torch file, which torch would load.
        strings = {id(c.args[0]): c.args[0] for c in pickle.calls if _embeds(c)}
        for number, string in enumerate(map(as_bytes, strings.values())):
            if string is not None:
                inner = string_at(source, string)
                look = partial(_Search.file, source=inner)
                yield from self.guarded(_within(place, f"storage {number}"), look, inner.size)


def _embeds(call: Record) -> bool:
    return bool(call.args) and maker_of(call) == FROM_BYTES


def _within(place: str, part: str) -> str:
    return f"{place} > {part}" if place else part

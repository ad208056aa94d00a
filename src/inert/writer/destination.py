"""Where a save goes: one file, or a folder in the Hub's layout that is replaced as a whole."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from inert.errors import FormatError, UsageError
from inert.format.shard_index import (
    INDEX_NAME,
    MAX_INDEX_BYTES,
    SHARD_NAME,
    SINGLE_NAME,
    decode_index,
    encode_index,
    shard_names,
)
from inert.format.tensors import LazyTensor
from inert.storage.atomic import PendingFile
from inert.storage.folder import Folder
from inert.storage.locate import Options, folder_at, is_url, path_of, sink_at
from inert.storage.sink import Sink
from inert.writer.encoding import EncodedFile

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_OPEN_SHARDS = 64  # later shards get temporary names, so as not to run out of descriptors


class Shard(NamedTuple):
    """A finished file that is not yet published."""

    sink: Sink
    sizes: dict[str, int]  # of its tensors, by name


class Destination:
    def __init__(
        self,
        dest: Any,
        max_shard_size: int | str | None = None,
        durable: bool = True,
        storage_options: Options = None,
    ) -> None:
        self._dest = dest
        self._durable = durable
        self._options = storage_options
        self.limit = None if max_shard_size is None else parse_size(max_shard_size)
        self.folder: Folder | None = None
        self._old: dict[str, None] | None = None  # the files whose access the new ones take
        path = path_of(dest)
        self.is_local = path is not None and not is_url(path)
        if path is not None and (path.endswith(("/", os.sep)) or os.path.isdir(path)):
            self.folder = folder_at(path, storage_options)
        elif path is not None and path.lower().endswith(".index.json"):
            raise UsageError(f"{path} names an index, not a place for tensors; give its folder")
        elif self.limit is not None:
            if path is None or path.lower().endswith(".safetensors") or os.path.isfile(path):
                raise UsageError(
                    f"shards need a folder, and {path or dest!r} is a file; give a folder"
                )
            self.folder = folder_at(path, storage_options)

    def write(
        self, tensors: Mapping[str, LazyTensor], metadata: Mapping[str, str] | None, checksums: bool
    ) -> list[str]:
        """Write and publish a whole checkpoint, and name the files written."""
        files = [EncodedFile(group, metadata, checksums) for group in self.split(tensors)]
        with ExitStack() as stack:
            shards: list[Shard] = []
            for file, name in zip(files, shard_names(len(files)), strict=True):
                sink = self.create(name)
                stack.callback(sink.discard)
                file.write(sink)
                shards.append(self.finish(sink, file.tensors, len(shards)))
            return self.publish(shards)

    def split(self, tensors: Mapping[str, LazyTensor]) -> list[Mapping[str, LazyTensor]]:
        """Group tensors, in the order given, into shards."""
        if self.limit is None:
            return [tensors]
        groups: list[dict[str, LazyTensor]] = [{}]
        size = 0
        for name, tensor in tensors.items():
            if self.overflows(size, tensor):
                groups.append({})
                size = 0
            groups[-1][name] = tensor
            size += tensor.nbytes
        return list(groups)

    def overflows(self, size: int, tensor: LazyTensor) -> bool:
        """Tell whether a shard with `size` bytes of tensors must end before this one."""
        return self.limit is not None and size > 0 and size + tensor.nbytes > self.limit

    def create(self, name: str) -> Sink:
        """Start the file, or one of the folder's files."""
        if self.folder is None:
            return sink_at(self._dest, self._options, durable=self._durable)
        if self._old is None:
            self._old = dict.fromkeys(self.stale() if self.is_local else ())
        like = name if name in self._old else next(reversed(self._old), None)
        return self.folder.create(name, durable=self._durable, like=like)

    def finish(self, sink: Sink, tensors: Mapping[str, LazyTensor], number: int) -> Shard:
        sink.finish()
        if number >= _OPEN_SHARDS and isinstance(sink, PendingFile):
            sink.park()
        sizes = {name: t.nbytes for name, t in tensors.items()} if self.folder else {}
        return Shard(sink, sizes)

    def publish(self, shards: list[Shard]) -> list[str]:
        if self.folder is None:
            shards[0].sink.publish()
            return [shards[0].sink.name]
        names = shard_names(len(shards))
        new = {name: shard.sink for name, shard in zip(names, shards, strict=True)}
        with ExitStack() as stack:
            if len(shards) > 1:
                homes = {t: name for name, s in zip(names, shards, strict=True) for t in s.sizes}
                index = encode_index(homes, sum(sum(s.sizes.values()) for s in shards))
                sink = new[INDEX_NAME] = self.create(INDEX_NAME)
                stack.callback(sink.discard)
                sink.write([memoryview(index)], len(index))
                sink.finish()
            self.folder.swap(new, self.stale, durable=self._durable)
        return [self.folder.path(name) for name in new]

    def stale(self) -> list[str]:
        """List the folder's present checkpoint, in a safe order of removal: the index first."""
        assert self.folder is not None
        try:
            files = self.folder.files()
        except FileNotFoundError:
            return []
        listed: Iterable[str] = ()
        if INDEX_NAME in files:
            with suppress(FormatError, FileNotFoundError):  # a broken index is replaced too
                raw = self.folder.file(INDEX_NAME).read(0, MAX_INDEX_BYTES)
                listed = {
                    name for name in decode_index(raw).values() if name.endswith(".safetensors")
                }
        shards = [name for name in files if SHARD_NAME.fullmatch(name) or name in listed]
        return list(dict.fromkeys([n for n in (INDEX_NAME, SINGLE_NAME) if n in files] + shards))


def parse_size(size: int | str) -> int:
    """Read a size in bytes, or with a decimal ("5GB") or binary ("5GiB") unit."""
    found = _SIZE.fullmatch(str(size))
    if found:
        number, unit, binary = found.groups()
        power = " kmgt".index((unit or " ").lower())
        if (count := int(float(number) * (1024 if binary else 1000) ** power)) > 0:
            return count
    raise UsageError(f"{size!r} is not a size; give a positive count of bytes, or such as '5GB'")

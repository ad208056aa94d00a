"""Where a save goes: one file, or a folder in the Hub's layout that is replaced as a whole."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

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
from inert.storage.folder import Folder
from inert.storage.local.atomic import PendingFile
from inert.storage.locate import Options, folder_at, is_url, occupant_of, path_of, sink_at
from inert.storage.objects import BufferSource
from inert.storage.sink import Sink
from inert.storage.source import Source, chunk_sizes
from inert.writer.encoding import EncodedFile

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_OPEN_SHARDS = 64  # later shards get temporary names, so as not to run out of descriptors

Content: TypeAlias = EncodedFile | Source | Sink  # a sink is a finished file


class Shard(NamedTuple):
    """A finished file that is not yet published."""

    sink: Sink
    sizes: dict[str, int]  # of its tensors, by name


class Layout(NamedTuple):
    """How a checkpoint's files are named in a folder."""

    stem: str = "model"  # with its subfolder
    variant: str = ""  # such as ".fp16"

    @property
    def index_path(self) -> str:
        return f"{self.stem}.safetensors.index{self.variant}.json"

    def shard_paths(self, count: int) -> list[str]:
        return [self.stem + self.variant + n.removeprefix("model") for n in shard_names(count)]

    def owns(self, path: str) -> bool:
        """Tell whether a loader could take the file for part of this checkpoint."""
        number = r"(\.safetensors)?-\d{5,}-of-\d{5,}"  # some publishers spell the suffix twice
        shard = rf"{re.escape(self.stem + self.variant)}({number})?\.safetensors"
        spellings = f".safetensors{self.variant}", f"{self.variant}.safetensors"
        indexes = self.index_path, *(f"{self.stem}{middle}.index.json" for middle in spellings)
        return path in indexes or re.fullmatch(shard, path) is not None

    def arrange(self, shards: list[tuple[Content, dict[str, int]]]) -> dict[str, Content]:
        """Name shards, given with their tensors' sizes, and add the index that several need."""
        named = dict(zip(self.shard_paths(len(shards)), shards, strict=True))
        files = {path: content for path, (content, _) in named.items()}
        if len(shards) > 1:
            homes = {t: p.rpartition("/")[2] for p, (_, sizes) in named.items() for t in sizes}
            total = sum(sum(sizes.values()) for _, sizes in shards)
            files[self.index_path] = BufferSource(encode_index(homes, total))
        return files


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
        path = path_of(dest)
        self.is_local = path is not None and not is_url(path)
        self.folder = None if path is None else self._folder_at(path)
        if self.folder is None and self.limit is not None:
            raise UsageError(f"shards need a folder, and {path or dest!r} is a file; give a folder")

    def _folder_at(self, path: str) -> Folder | None:
        """Give None if the path stands for one file."""
        if not path:
            raise UsageError("the destination is an empty path; give a file or a folder")
        found = occupant_of(path, self._options)
        if found != "folder" and not path.endswith(("/", os.sep)):
            if path.lower().endswith(".index.json"):
                raise UsageError(f"{path} names an index, not a place for tensors; give its folder")
            if self.limit is None or path.lower().endswith(".safetensors"):
                return None
        folder = folder_at(path, self._options)
        if found == "file":  # an object store would keep both, and readers would find the file
            raise UsageError(
                f"{folder.name}: a file has this folder's name; remove it, or give another name"
            )
        return folder

    def write(
        self, tensors: Mapping[str, LazyTensor], metadata: Mapping[str, str] | None, checksums: bool
    ) -> list[str]:
        """Write and publish a whole checkpoint, and name the files written."""
        if self.folder is not None:
            files = [EncodedFile(group, metadata, checksums) for group in self.split(tensors)]
            return self.swap_in(Layout().arrange([(f, sizes_of(f.tensors)) for f in files]))
        file = EncodedFile(tensors, metadata, checksums)
        with self.create(SINGLE_NAME) as sink:
            file.write(sink)
        return [sink.name]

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
        is_new = self.is_local and not os.path.exists(self.folder.path(name))
        return self.folder.create(name, durable=self._durable, like=self._old if is_new else None)

    def finish(self, sink: Sink, tensors: Mapping[str, LazyTensor], number: int) -> Shard:
        sink.finish()
        if number >= _OPEN_SHARDS and isinstance(sink, PendingFile):
            sink.park()
        return Shard(sink, sizes_of(tensors) if self.folder else {})

    def publish(self, shards: list[Shard]) -> list[str]:
        if self.folder is not None:
            return self.swap_in(Layout().arrange(list(shards)))
        shards[0].sink.publish()
        return [shards[0].sink.name]

    def swap_in(self, files: Mapping[str, Content]) -> list[str]:
        """Write a folder's files, then put them all in place of the `stale` ones."""
        assert self.folder is not None
        sinks: dict[str, Sink] = {}
        with ExitStack() as stack:
            for path, content in files.items():
                if isinstance(content, Sink):
                    sinks[path] = content
                    continue
                sink = sinks[path] = self.create(path)
                stack.callback(sink.discard)
                _send(content, sink)
                self.finish(sink, {}, len(sinks) - 1)
            self.folder.swap(sinks, self.stale, durable=self._durable)
        return [self.folder.path(path) for path in sinks]

    def stale(self) -> list[str]:
        """List the folder's present checkpoint, in a safe order of removal: the index first."""
        assert self.folder is not None
        try:
            files = self.folder.files()
        except FileNotFoundError:
            return []
        self.require_no_rival(files, ("diffusion_pytorch_model", "adapter_model"))
        listed: Iterable[str] = ()
        if INDEX_NAME in files:
            with suppress(FormatError, FileNotFoundError):  # a broken index is replaced too
                raw = self.folder.file(INDEX_NAME).read(0, MAX_INDEX_BYTES)
                listed = {
                    name for name in decode_index(raw).values() if name.endswith(".safetensors")
                }
        shards = [name for name in files if SHARD_NAME.fullmatch(name) or name in listed]
        return list(dict.fromkeys([n for n in (INDEX_NAME, SINGLE_NAME) if n in files] + shards))

    def require_no_rival(self, files: list[str], stems: Iterable[str]) -> None:
        """Refuse a first `model` beside weights that their library would go on loading."""
        assert self.folder is not None
        if SINGLE_NAME in files or INDEX_NAME in files:
            return
        for rival in map(Layout, stems):
            if rival.index_path in files or f"{rival.stem}.safetensors" in files:
                raise UsageError(
                    f"{self.folder.name}: its weights are named {rival.stem}, and loaders would "
                    f"take them and not a new {SINGLE_NAME}; give a file's path, or another folder"
                )

    @cached_property
    def _old(self) -> str | None:
        """Name a file that is replaced, whose access a file with a new name takes."""
        return next(reversed(self.stale()), None)


def sizes_of(tensors: Mapping[str, LazyTensor]) -> dict[str, int]:
    return {name: tensor.nbytes for name, tensor in tensors.items()}


def _send(content: EncodedFile | Source, sink: Sink) -> None:
    if isinstance(content, EncodedFile):
        content.write(sink)
        return
    for chunk in content.stream(0, chunk_sizes(content.size)):
        sink.write([chunk], len(chunk))


def parse_size(size: int | str) -> int:
    """Read a size in bytes, or with a decimal ("5GB") or binary ("5GiB") unit."""
    found = _SIZE.fullmatch(str(size))
    if found:
        number, unit, binary = found.groups()
        power = " kmgt".index((unit or " ").lower())
        if (count := int(float(number) * (1024 if binary else 1000) ** power)) > 0:
            return count
    raise UsageError(f"{size!r} is not a size; give a positive count of bytes, or such as '5GB'")

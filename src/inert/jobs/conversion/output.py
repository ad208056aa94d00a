"""Write a conversion's files: all of them or, on any failure, none."""

import errno
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from inert.errors import UsageError, also
from inert.format.shard_index import encode_index, inner_path, shard_names
from inert.format.tensors import LazyTensor
from inert.jobs.containers.folders import require_inside
from inert.jobs.containers.parts import chunk_sizes, naming
from inert.storage.folder import Folder
from inert.storage.locate import Options, folder_around, path_of
from inert.storage.objects import BufferSource
from inert.storage.sink import Sink
from inert.storage.source import Source
from inert.writer.destination import Destination
from inert.writer.encoding import EncodedFile


class Part(NamedTuple):
    """One checkpoint to write. `stem` and `variant` name its files in a folder."""

    tensors: Mapping[str, LazyTensor]
    metadata: Mapping[str, str] | None
    checksums: bool
    stem: str = "model"
    variant: str = ""

    @property
    def index_path(self) -> str:
        return f"{self.stem}.safetensors.index{self.variant}.json"

    def owns(self, path: str) -> bool:
        """Tell whether a loader could take the file for part of this checkpoint."""
        shard = rf"{re.escape(self.stem + self.variant)}(-\d{{5,}}-of-\d{{5,}})?\.safetensors"
        return path == self.index_path or re.fullmatch(shard, path) is not None


class Output:
    def __init__(
        self, dest: Any, max_shard_size: int | str | None, options: Options, *, force: bool
    ) -> None:
        self._path = path_of(dest)
        self._destination = Destination(dest, max_shard_size, True, options)
        self.folder = self._destination.folder
        self._is_local = self._destination.is_local
        if self._path is not None and not force and self._exists(self._path, options):
            name = self.folder.name if self.folder else self._path.partition("?")[0]
            raise also(FileExistsError, errno.EEXIST, "It exists; add --force to replace it", name)

    def write(
        self, parts: list[Part], copies: Mapping[str, Source], sources: list[str]
    ) -> list[str]:
        """Write, unless that would change one of the files or folders named in `sources`."""
        if self.folder is None:
            (part,) = parts
            self._protect(sources, [self._path or ""])
            with self._new_folders([self._path or ""]):
                return self._destination.write(part.tensors, part.metadata, part.checksums)
        folder = self.folder
        planned: dict[str, Source | EncodedFile] = dict(copies)
        for part in parts:
            planned |= self._plan(part)
        old = [path for path in self._present(folder) if any(part.owns(path) for part in parts)]
        old.sort(key=lambda path: not path.endswith(".json"))  # an index goes first
        paths = [folder.path(path) for path in planned]
        self._protect(sources, paths + [folder.path(path) for path in old])
        with naming(folder.name):  # a swap refuses such names only once it has begun
            for path in planned:
                inner_path(path)
        for subfolder in {path.rpartition("/")[0] for path in planned}:
            require_inside(folder, subfolder)
        with self._new_folders(paths), ExitStack() as stack:
            sinks: dict[str, Sink] = {}
            for path, content in planned.items():
                sink = sinks[path] = folder.create(path, durable=True)
                stack.callback(sink.discard)
                _send(content, sink)
                self._destination.finish(sink, {}, len(sinks))
            folder.swap(sinks, lambda: old, durable=True)
        return paths

    def _plan(self, part: Part) -> dict[str, Source | EncodedFile]:
        is_adapter = part.stem.endswith("adapter_model")  # PEFT loads no shards
        groups = [part.tensors] if is_adapter else self._destination.split(part.tensors)
        names = [
            part.stem + part.variant + n.removeprefix("model") for n in shard_names(len(groups))
        ]
        shards = dict(zip(names, groups, strict=True))
        files: dict[str, Source | EncodedFile] = {
            name: EncodedFile(group, part.metadata, part.checksums)
            for name, group in shards.items()
        }
        if len(shards) > 1:
            homes = {t: name.rpartition("/")[2] for name, group in shards.items() for t in group}
            size = sum(tensor.nbytes for tensor in part.tensors.values())
            files[part.index_path] = BufferSource(encode_index(homes, size))
        return files

    def _exists(self, path: str, options: Options) -> bool:
        if self.folder is not None:  # an empty folder has nothing to lose
            return bool(self._present(self.folder))
        if self._is_local:
            return os.path.lexists(path)
        folder, name = folder_around(path, options)
        with suppress(FileNotFoundError):
            return folder.file(name) is not None
        return False

    def _present(self, folder: Folder) -> list[str]:
        try:
            return folder.files(recursive=True)
        except FileNotFoundError:
            return []

    def _protect(self, sources: list[str], targets: list[str]) -> None:
        """Refuse to write over a source file, or into a source folder."""
        spell = _spellings if self._is_local else lambda url: (url.rstrip("/"),)
        protected = {place: source for source in sources for place in spell(source)}
        for target in targets if self._path else ():
            place, above = "", spell(target)[0]
            while above != place:
                place, above = above, os.path.dirname(above)
                if place in protected:
                    raise UsageError(
                        f"writing {target} would change the source {protected[place]}; "
                        "convert to another place"
                    )

    @contextmanager
    def _new_folders(self, paths: list[str]) -> Iterator[None]:
        """Make the folders that `paths` need, and take them away again on failure."""
        missing = set()
        for path in paths if self._is_local else ():
            path = os.path.abspath(path)
            while not os.path.lexists(path := os.path.dirname(path)):
                missing.add(path)
        try:
            for folder in sorted(missing):
                os.makedirs(folder, exist_ok=True)
            yield
        except BaseException:
            for folder in sorted(missing, reverse=True):
                with suppress(OSError):
                    os.rmdir(folder)
            raise


def _spellings(path: str) -> tuple[str, ...]:
    """Give the name that a rename would replace, then what a link there leads to."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name), os.path.realpath(path)


def _send(content: Source | EncodedFile, sink: Sink) -> None:
    if isinstance(content, EncodedFile):
        content.write(sink)
        return
    for chunk in content.stream(0, chunk_sizes(content.size)):
        sink.write([chunk], len(chunk))

"""The files behind a checkpoint: one that is open, or shards that open as they are needed."""

import errno
from collections import defaultdict
from collections.abc import Collection
from functools import partial

from inert.checkpoint.file import TensorFile
from inert.errors import FormatError, also, listing, quote
from inert.format.shard_index import MAX_INDEX_BYTES, decode_index
from inert.storage import parallel
from inert.storage.folder import Folder
from inert.storage.source import Source

_NO_FILE = (errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENOTDIR, errno.ESPIPE)


class OneFile:
    def __init__(self, file: TensorFile) -> None:
        self.name = file.name
        self.names: Collection[str] = file.entries
        self._file = file

    def file_of(self, name: str) -> TensorFile:
        return self._file

    def files(self) -> dict[str, TensorFile]:
        return {self.name: self._file}


class Shards:
    """Notes every shard's version at once, so that a shard opened later is from the same save."""

    def __init__(self, folder: Folder, index_path: str, *, verify: bool, repair: bool) -> None:
        index = folder.file(index_path)
        self.name = index.name
        self._shard_of = read_index(index)
        self.names: Collection[str] = self._shard_of
        self._listed: defaultdict[str, set[str]] = defaultdict(set)
        for name, path in self._shard_of.items():
            self._listed[path].add(name)
        self._sources: dict[str, Source] = {}
        self._opened: dict[str, TensorFile] = {}
        self._open_file = partial(TensorFile, verify=verify, repair=repair)
        self._workers = (
            index.workers if index.workers > parallel.CORES else 1
        )  # only waiting scales
        try:
            parallel.run([partial(self._pin, folder, path) for path in self._listed], self._workers)
        finally:
            if not folder.is_current(index):  # a swap removes the index before any shard
                raise index.changed()

    def file_of(self, name: str) -> TensorFile:
        return self._open(self._shard_of[name])

    def files(self) -> dict[str, TensorFile]:
        paths = sorted(self._listed)
        parallel.run([partial(self._open, path) for path in paths], self._workers)
        return {path: self._opened[path] for path in paths}

    def _pin(self, folder: Folder, path: str) -> None:
        if folder.escapes(path):
            raise FormatError(
                f"{self.name}: the shard {quote(path)} is a link that leaves the folder; "
                "copy it in, or open it by itself"
            )
        self._sources[path] = listed_shard(folder, path, self.name)

    def _open(self, path: str) -> TensorFile:
        if path not in self._opened:
            file = self._open_file(self._sources[path])
            if file.entries.keys() != self._listed[path]:
                raise self._disagreement(path, file)
            self._opened.setdefault(path, file)
        return self._opened[path]

    def _disagreement(self, path: str, file: TensorFile) -> FormatError:
        extra = sorted(file.entries.keys() - self._listed[path])
        fault = f"lacks {listing(sorted(self._listed[path] - file.entries.keys()))}"
        if extra:
            fault = f"holds {listing(extra)}, which the index does not list there"
            other = self._shard_of.get(extra[0])
            if other and extra[0] in self._open_file(self._sources[other]).entries:
                fault = f"holds {quote(extra[0])}, which is in two shards: it and {quote(other)}"
        return FormatError(
            f"{self.name}: the index disagrees with the shard {quote(path)}, which {fault}; "
            "fetch the whole checkpoint again"
        )


def listed_shard(folder: Folder, path: str, index_name: str) -> Source:
    """Give a shard, blaming the index if its path leads to no file."""
    try:
        return folder.file(path)
    except FileNotFoundError:
        cause = f"{index_name} lists a shard that is missing; fetch it"
        raise also(FileNotFoundError, errno.ENOENT, cause, folder.path(path)) from None
    except OSError as error:
        if error.errno not in _NO_FILE:
            raise
        raise FormatError(
            f"{index_name}: the shard {quote(path)} is not a regular file; "
            "fetch the whole checkpoint again"
        ) from None


def read_index(index: Source) -> dict[str, str]:
    """Read which shard holds each tensor."""
    try:
        if index.size > MAX_INDEX_BYTES:
            raise FormatError(
                f"the index has {index.size} bytes and the limit is {MAX_INDEX_BYTES}"
            )
        return decode_index(index.read(0, index.size))
    except FormatError as error:
        raise FormatError(f"{index.name}: {error}") from None

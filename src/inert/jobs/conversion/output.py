"""Write a conversion's files: all of them or, on any failure, none."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from inert.errors import UsageError, also
from inert.format.shard_index import inner_path
from inert.format.tensors import LazyTensor
from inert.jobs.containers.folders import require_inside
from inert.jobs.containers.parts import naming
from inert.storage.folder import Folder
from inert.storage.locate import Options, folder_around, path_of
from inert.storage.source import Source
from inert.writer.destination import Content, Destination, Layout, sizes_of
from inert.writer.encoding import EncodedFile


class Part(NamedTuple):
    """One checkpoint to write."""

    shards: list[Mapping[str, LazyTensor]]
    metadata: Mapping[str, str] | None
    checksums: bool
    layout: Layout


class Output(Destination):
    """A destination for several checkpoints and their companions, which spares the source."""

    def __init__(
        self, dest: Any, max_shard_size: int | str | None, options: Options, *, force: bool
    ) -> None:
        super().__init__(dest, max_shard_size, True, options)
        self._path = path_of(dest)
        self._layouts: list[Layout] = []
        if self._path is not None and not force and self._exists(self._path):
            name = self.folder.name if self.folder else self._path.partition("?")[0]
            raise also(FileExistsError, errno.EEXIST, "It exists; add --force to replace it", name)

    def write_all(
        self, parts: list[Part], copies: Mapping[str, Source], sources: list[str]
    ) -> list[str]:
        """Write, unless that would change one of the files or folders named in `sources`."""
        if (folder := self.folder) is None:
            (part,) = parts
            self._protect(sources, [self._path or ""])
            with self._new_folders([self._path or ""]):
                return self.write(part.shards[0], part.metadata, part.checksums)
        self._layouts = [part.layout for part in parts]
        files: dict[str, Content] = dict(copies)
        for part in parts:
            encoded = [EncodedFile(shard, part.metadata, part.checksums) for shard in part.shards]
            files |= part.layout.arrange([(file, sizes_of(file.tensors)) for file in encoded])
        paths = [folder.path(path) for path in files]
        self._protect(sources, paths + [folder.path(path) for path in self.stale()])
        with naming(folder.name):  # a swap refuses such names only once it has begun
            for path in files:
                inner_path(path)
        for subfolder in {path.rpartition("/")[0] for path in files}:
            require_inside(folder, subfolder)
        with self._new_folders(paths):
            return self.swap_in(files)

    def stale(self) -> list[str]:
        assert self.folder is not None
        old = [p for p in _present(self.folder) if any(one.owns(p) for one in self._layouts)]
        return sorted(old, key=lambda path: not path.endswith(".json"))  # an index goes first

    def _exists(self, path: str) -> bool:
        if self.folder is not None:  # an empty folder has nothing to lose
            return bool(_present(self.folder))
        if self.is_local:
            return os.path.lexists(path)
        folder, name = folder_around(path, self._options)
        with suppress(FileNotFoundError):
            return folder.file(name) is not None
        return False

    def _protect(self, sources: list[str], targets: list[str]) -> None:
        """Refuse to write over a source file, or into a source folder."""
        spell = _spellings if self.is_local else lambda url: (url.rstrip("/"),)
        identify = _identity if self.is_local else str
        protected = {identify(place): source for source in sources for place in spell(source)}
        for target in targets if self._path else ():
            place, above = "", spell(target)[0]
            while above != place:
                place, above = above, os.path.dirname(above)
                if source := protected.get(identify(place)):
                    raise UsageError(
                        f"writing {target} would change the source {source}; "
                        "convert to another place"
                    )

    @contextmanager
    def _new_folders(self, paths: list[str]) -> Iterator[None]:
        """Make the folders that `paths` need, and take them away again on failure."""
        missing: set[str] = set()
        for path in paths if self.is_local else ():
            above = map(str, Path(os.path.abspath(path)).parents)
            missing.update(takewhile(lambda folder: not os.path.lexists(folder), above))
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


def _identity(path: str) -> object:
    """Give one value for a name in any letter case, where the file system ignores that."""
    try:
        return path.casefold(), os.lstat(path).st_ino
    except OSError:
        return path


def _present(folder: Folder) -> list[str]:
    try:
        return folder.files(recursive=True)
    except FileNotFoundError:
        return []

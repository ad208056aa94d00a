"""Write a conversion's files: all of them or, on any failure, none."""

import errno
import os
import stat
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
from inert.storage.locate import Options, folder_around, folder_at, path_of
from inert.storage.source import Source
from inert.storage.system.directory import named_descriptor
from inert.writer.destination import Content, Destination, Layout, sizes_of
from inert.writer.encoding import EncodedFile

_ALIASES = {"s3a": "s3", "gcs": "gs", "az": "abfs"}


class Part(NamedTuple):
    """One checkpoint to write."""

    shards: list[Mapping[str, LazyTensor]]
    metadata: Mapping[str, str] | None
    checksums: bool
    layout: Layout


class Output(Destination):
    """A destination for several checkpoints and their companions, which spares the source."""

    def __init__(self, dest: Any, max_shard_size: int | str | None, options: Options) -> None:
        super().__init__(dest, max_shard_size, True, options)
        self._path = path_of(dest)
        self._layouts: list[Layout] = []

    def require_free(self, source: str) -> None:
        """Refuse a destination that has something to lose."""
        if self._path is None or not self._exists(self._path):
            return
        self._protect([source], [self._path])  # which --force would not cure
        name, cause = self._path.partition("?")[0], "It exists; add --force to replace it"
        if self.folder is not None:
            name, cause = self.folder.name, "The folder is not empty; add --force to write into it"
        raise also(FileExistsError, errno.EEXIST, cause, name)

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
        present = self._near()
        if self._layouts == [Layout()]:  # an adapter beside its base model is no mistake
            self.require_no_rival(present, ["diffusion_pytorch_model"])
        old = [path for path in present if any(one.owns(path) for one in self._layouts)]
        return sorted(old, key=lambda path: not path.endswith(".json"))  # an index goes first

    def _near(self) -> list[str]:
        """List where checkpoints go: the rest of a disk may be vast, or not ours to read."""
        assert self.folder is not None
        if not self.is_local:
            return _present(self.folder, recursive=True)
        parents = sorted({one.stem[: one.stem.rfind("/") + 1] for one in self._layouts})
        return [at + name for at in parents for name in _present(folder_at(self.folder.path(at)))]

    def _exists(self, path: str) -> bool:
        if self.is_local:  # an empty folder has nothing to lose
            return any(files for *_, files in os.walk(path)) if self.folder else _holds_data(path)
        if self.folder is not None:
            return bool(_present(self.folder, recursive=True))
        folder, name = folder_around(path, self._options)
        with suppress(FileNotFoundError):
            return folder.file(name) is not None
        return False

    def _protect(self, sources: list[str], targets: list[str]) -> None:
        """Refuse to write over a source file, or into a source folder."""
        spell = _spellings if self.is_local else _url_spellings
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


def _url_spellings(url: str) -> tuple[str, ...]:
    """Spell a URL without the caches in front of it, and with its scheme's usual name."""
    scheme, separator, rest = url.rstrip("/").partition("://")
    scheme = scheme.rpartition("::")[2]
    return (_ALIASES.get(scheme, scheme) + separator + rest,)


def _identity(path: str) -> object:
    """Give one value for a name in any letter case, where the file system ignores that."""
    try:
        return path.casefold(), os.lstat(path).st_ino
    except OSError:
        return path


def _holds_data(path: str) -> bool:
    """Tell a file from a pipe, a terminal or /dev/stdout, which are written straight through."""
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return os.path.lexists(path)
    return not (stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)) and named_descriptor(path) is None


def _present(folder: Folder, *, recursive: bool = False) -> list[str]:
    try:
        return folder.files(recursive=recursive)
    except FileNotFoundError:
        return []

"""Files in any store that fsspec knows, using only what every fsspec file system offers."""

import errno
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import fsspec

from inert.errors import MissingExtraError, SafetensorError, UsageError
from inert.format.tensors import Buffer, flat
from inert.storage.atomic import temporary_name
from inert.storage.folder import Folder
from inert.storage.remote.faults import PassingFault
from inert.storage.remote.folder import RemoteFolder, not_found
from inert.storage.remote.redaction import redact, scrub
from inert.storage.remote.source import RemoteSource, scatter_bytes
from inert.storage.sink import Sink
from inert.storage.source import Source

Info = Mapping[str, Any]

# The names under which stores report a version, in lower case.
_TAGS = ("etag", "generation", "md5hash", "crc")
_TIMES = ("mtime", "lastmodified", "last_modified", "modified", "modify", "updated", "created")


class Store:
    """A way to a file system that can be pickled and forked: fsspec keeps one for each process."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, dict(options)
        try:
            self.root: str = fsspec.url_to_fs(url, **self._options)[1].rstrip("/")
        except ImportError as error:
            raise MissingExtraError(f"{redact(url)}: {error}") from None
        except (ValueError, TypeError) as error:
            cause = scrub(str(error), options)
            raise UsageError(f"{redact(url)}: {cause}; check the URL and storage_options") from None

    @contextmanager
    def use(self, name: str) -> Iterator[Any]:
        """Give the file system, and turn whatever it raises into an `OSError` about `name`."""
        try:
            yield fsspec.url_to_fs(self._url, **self._options)[0]
        except (SafetensorError, PassingFault, MemoryError):
            raise
        except FileNotFoundError:
            raise not_found(name) from None
        except Exception as error:  # each store's client has its own kinds
            cause = f"{scrub(str(error), self._options)}; check the URL and the credentials"
            if isinstance(error, PermissionError):
                raise PermissionError(errno.EACCES, cause, name) from None
            if isinstance(error, ConnectionError | TimeoutError):
                raise ConnectionError(errno.EIO, cause, name) from None
            raise OSError(errno.EIO, cause, name) from None

    def info(self, path: str, name: str) -> Info:
        with self.use(name) as fs:
            fs.invalidate_cache()
            info: Info = fs.info(path)
        return info


class StoreFile(RemoteSource):
    """Asks for the version again after each read, as fsspec has no conditional one."""

    def __init__(self, store: Store, path: str, name: str, info: Info) -> None:
        self.name, self.size = name, info["size"]
        self._store, self._path, self._version = store, path, _version(info)
        with store.use(name) as fs:
            if not fs.async_impl:  # such as FTP or an archive: one connection, one position
                self.workers = 1

    def fetch(self, offset: int, buffers: list[Buffer], size: int) -> None:
        try:
            with self._store.use(self.name) as fs:
                data = fs.cat_file(self._path, start=offset, end=offset + size)
            current = self.is_current()
        except FileNotFoundError:
            current = False
        except ConnectionError as error:
            raise PassingFault(error.strerror or "") from None
        if not current:
            raise self.changed()
        scatter_bytes(data, buffers)

    def is_current(self) -> bool:
        try:
            return _version(self._store.info(self._path, self.name)) == self._version
        except FileNotFoundError:
            return False


class StoreSink(Sink):
    """Streams to a temporary name beside the target, then moves the file into place."""

    def __init__(self, store: Store, path: str, name: str) -> None:
        self.name, self._store, self._path = name, store, path
        self._temporary: str | None = posixpath.join(posixpath.dirname(path), temporary_name())
        with store.use(name) as fs:
            if not fs.async_impl:  # object stores have no folders, and would make a bucket
                fs.makedirs(posixpath.dirname(path), exist_ok=True)
            self._file = fs.open(self._temporary, "wb")

    def write(self, buffers: list[Buffer], size: int) -> None:
        with self._store.use(self.name):
            for view in map(flat, buffers):
                for at in range(0, len(view), RemoteSource.run_bytes):  # fsspec copies each write
                    self._file.write(view[at : at + RemoteSource.run_bytes])

    def finish(self) -> None:
        with self._store.use(self.name):
            self._file.close()

    def publish(self) -> None:
        with self._store.use(self.name) as fs:
            fs.mv(self._temporary, self._path)
        self._temporary = None

    def discard(self) -> None:
        temporary, self._temporary = self._temporary, None
        if temporary is not None:
            with suppress(OSError):
                self.finish()
            with suppress(OSError), self._store.use(self.name) as fs:
                fs.rm_file(temporary)


class StoreFolder(RemoteFolder):
    file_kind = StoreFile

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self._store = Store(url, options)

    @classmethod
    def locate(cls, url: str, options: Mapping[str, Any]) -> Source | Folder:
        folder = cls(url, options)
        store = folder._store
        info = store.info(store.root, folder.name)
        if info["type"] == "directory":
            return folder
        return cls.file_kind(store, store.root, folder.name, info)

    @staticmethod
    def split(url: str) -> tuple[str, str]:
        """Split the link that has the path, in chains like `simplecache::s3://a/b` too."""
        before, scheme_end, rest = url.partition("://")
        path, link, after = rest.partition("::")
        parent, name = posixpath.split(path)
        return f"{before}{scheme_end}{parent}{link}{after}", name

    def files(self, *, recursive: bool = False) -> list[str]:
        return sorted(self.describe(recursive))

    def file(self, path: str) -> StoreFile:
        return self.file_from(path, self._store.info(self.inner(path), self.path(path)))

    def is_current(self, source: Source) -> bool:
        return isinstance(source, StoreFile) and source.is_current()

    def create(self, path: str, *, durable: bool, like: str | None = None) -> Sink:
        return StoreSink(self._store, self.inner(path), self.path(path))

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError), self._store.use(self.path(path)) as fs:
            fs.rm_file(self.inner(path))

    def inner(self, path: str) -> str:
        return posixpath.join(self._store.root, path)

    def file_from(self, path: str, info: Info) -> StoreFile:
        if info["type"] == "directory":
            raise not_found(self.path(path))
        return self.file_kind(self._store, self.inner(path), self.path(path), info)

    def describe(self, recursive: bool) -> dict[str, Info]:
        """List the files afresh, with what the store says of each."""
        root, infos = self._store.root, []
        with suppress(FileNotFoundError), self._store.use(self.name) as fs:
            fs.invalidate_cache()
            infos = fs.find(root, detail=True).values() if recursive else fs.ls(root, detail=True)
        return {
            info["name"].removeprefix(root).lstrip("/"): info
            for info in infos
            if info["type"] != "directory" and info["name"].rstrip("/") != root
            if not info["name"].endswith("/")  # an object that only marks a folder
        }


def _version(info: Info) -> tuple[object, ...]:
    lower = {key.lower(): value for key, value in info.items()}
    return info["size"], next(filter(None, map(lower.get, _TAGS + _TIMES)), None)
